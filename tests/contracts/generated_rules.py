"""Random row rules, as source, with values on which Python and Polars are apt to differ."""

import linecache
import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address
from typing import Annotated

import polars as pl
from pydantic import Field, NaiveDatetime

from colonnade import Contract, rule
from colonnade.contracts.core.markers import Float32, Int8


class Colour(Enum):
    RED = "red"
    GREEN = "green"


INTS = [0, 1, -1, 2, 3, -7, 10, 2**31, 3_037_000_500, 2**53, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, 3.0, -7.0, 0.1, 0.2, 0.3, 0.1 + 0.2, 1 / 3, 2.0**53, 2.0**63, 1e308, -1e308, 5e-324]
DATES = [date.min, date.max, date(1969, 12, 31), date(2024, 2, 28), date(2024, 2, 29), date(2024, 3, 30)]
SPANS = [timedelta(seconds=s) for s in (0, 1e-6, -1e-6, 86_400, -86_400, 129_600, -129_600, 9e12, -9e12)]
INSTANTS = [
    datetime.combine(day, at, UTC) for day in DATES for at in (datetime.min.time(), datetime.max.time())
]
TEXTS = ["", "a", "A", "ab", "red", "é", "\uffff", "\U0001f600", "a\x00"]

#: For each kind of field: its annotation, its column's dtype, and a maker of its cells.
KINDS = {
    "int": (int, pl.Int64, lambda rng: rng.choice([rng.choice(INTS), rng.randrange(-9, 10)])),
    "float": (float, pl.Float64, lambda rng: rng.choice([rng.choice(FLOATS), rng.randrange(-30, 30) / 10])),
    "unbounded": (
        Annotated[float, Field(allow_inf_nan=True)],
        pl.String,
        lambda rng: repr(rng.choice([math.nan, math.inf, -math.inf, rng.choice(FLOATS), 1.0])),
    ),
    "bool": (bool, pl.Boolean, lambda rng: rng.random() < 0.5),
    "text": (str, pl.String, lambda rng: rng.choice(TEXTS)),
    "colour": (Colour, pl.String, lambda rng: rng.choice(["red", "green"])),
    "date": (date, pl.Date, lambda rng: rng.choice(DATES)),
    "instant": (datetime, pl.Datetime("us", "UTC"), lambda rng: rng.choice(INSTANTS)),
    "span": (timedelta, pl.Duration("us"), lambda rng: rng.choice(SPANS)),
    "money": (Decimal, pl.Decimal(10, 2), lambda rng: Decimal(rng.randrange(-3, 4) * 10).scaleb(-2)),
    "list": (list[int], pl.List(pl.Int64), lambda rng: [1] * rng.randrange(3)),
}
#: Other types, which a rule may treat as it does those of a kind.
VARIANTS = {
    "int": [(Int8, pl.Int8, lambda rng: rng.choice([-128, 127, rng.randrange(-9, 10)]))],
    "float": [(Float32, pl.Float64, KINDS["float"][2])],
    "text": [(IPv4Address, pl.String, lambda rng: rng.choice(["9.0.0.1", "10.0.0.1"]))],
    "instant": [(NaiveDatetime, pl.Datetime("us"), lambda rng: rng.choice(INSTANTS).replace(tzinfo=None))],
    "list": [(set[int], *KINDS["list"][1:])],
}
CONSTANTS = {
    "int": [*INTS, 2**64],
    "float": FLOATS,
    "unbounded": ["math.inf", "math.nan", "LIMIT"],
    "bool": [True, False],
    "text": list(map(repr, [*TEXTS, "\ud800"])),
    "colour": ["Colour.RED", "Colour.GREEN"],
    "date": ["date(2024, 2, 29)", "date.max"],
    "instant": ["datetime(2024, 2, 29, tzinfo=UTC)", "datetime(2024, 2, 29)"],
    "span": ["timedelta(days=1)", "timedelta(hours=-36)", "timedelta(0)", "timedelta.max"],
    "money": ["Decimal('0.1')", 0, 0.1, 2**63 - 1],
    "list": ["[]"],
}
NUMBERS = ("int", "float", "unbounded")
FAMILIES = [["int"], ["float"], NUMBERS, NUMBERS, ("date", "span", "int"), ("instant", "span"), list(KINDS)]


class Writer:
    """Writes rules over some fields. Most are well typed, and a few are not."""

    def __init__(self, rng, fields):
        self.rng, self.fields, self.variables = rng, fields, {}

    def kind(self):
        return self.rng.choice(list(self.fields.values()))

    def leaf(self, kind):
        rng = self.rng
        named = {f"self.{name}": each for name, each in self.fields.items()} | self.variables
        names = [name for name, each in named.items() if each == kind]
        return rng.choice(names) if names and rng.random() < 0.75 else f"({rng.choice(CONSTANTS[kind])})"

    def value(self, kind, depth):
        rng = self.rng
        kind = self.kind() if rng.random() < 0.02 else kind
        if not depth or rng.random() < 0.4:
            return self.leaf(kind)
        number, moment = rng.choice([kind, kind, *NUMBERS]), rng.choice(["date", "instant"])
        forms = {
            "date": [("({} + {})", kind, "span"), ("({} - {})", kind, "span")],
            "instant": [("({} + {})", kind, "span"), ("({} - {})", kind, "span")],
            "span": [("({} - {})", moment, moment), ("({} + {})", kind, kind), ("({} - {})", kind, kind)],
        }.get(kind, [("{}", kind)])
        if kind in NUMBERS:
            forms = [(f"({{}} {sign} {{}})", kind, number) for sign in "+-*/"]
            forms += [("abs({})", kind), ("(-{})", kind)]
        if kind == "int":
            forms += [("({} // {})", kind, kind), ("({} % {})", kind, kind)]
            sized = {"span": "{}.days", "text": "len({})", "list": "len({})"}
            forms += [(form, of) for of, form in sized.items() if of in self.fields.values()]
        form, *parts = rng.choice(forms)
        return form.format(*(self.value(part, depth - 1) for part in parts))

    def test(self, depth):
        rng, kind = self.rng, self.kind()
        if depth and rng.random() < 0.5:
            form = rng.choice(
                ["({} and {})", "({} or {})", "({} or {} or {})", "(not {})", "({} if {} else {})"]
            )
            return form.format(*(self.test(depth - 1) for _ in range(3)))
        left, sign = self.value(kind, 2), rng.choice(["<", "<=", ">", ">=", "==", "!="])
        right = self.value(rng.choice([kind, rng.choice(NUMBERS)]) if kind in NUMBERS else kind, 1)
        listed = ", ".join(str(rng.choice([*CONSTANTS[kind], None])) for _ in range(2))
        field = f"self.{rng.choice(list(self.fields))}"
        return rng.choice(
            [
                *[f"({left} {sign} {right})"] * 6,
                f"({left} {sign} {right} <= {self.leaf(kind)})",
                f"({left} {rng.choice(['in', 'not in'])} ({listed}))",
                f"({field} is {rng.choice(['None', 'not None'])})",
                rng.choice(
                    [f"({field} is True)", f"({field} is not Colour.RED)", field, f"({left} == None)"]
                ),
            ]
        )

    def method(self, name):
        rng, self.variables = self.rng, {}
        lines = ["@rule", f"def {name}(self):"]
        if rng.random() < 0.2:
            lines += [f"    if {self.test(0)}:", f"        return {rng.choice([True, False, self.test(0)])}"]
        if rng.random() < 0.2:
            lines.append(f"    held = {self.value(kind := self.kind(), 1)}")
            self.variables["held"] = kind
        return [*lines, f"    return {self.test(2)}"]


def declared(source, **names):
    """The names that some source declares. As with a notebook's cell, its lines can be looked up."""
    file = f"<rules {hash(source)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    scope = {**globals(), "Contract": Contract, "rule": rule, "LIMIT": 2.5, **names}
    exec(compile(source, file, "exec"), scope)
    return scope


def a_case_of_rules(rng, rows):
    """As `generated.a_case`. The contract has its source as its docstring."""
    family = rng.choice(FAMILIES)
    fields = {name: rng.choice(family) for name in "abcd"[: rng.randint(2, 4)]}
    annotations, columns = {}, {}
    for name, kind in fields.items():
        annotation, dtype, make = rng.choice([KINDS[kind]] * 3 + VARIANTS.get(kind, []))
        annotations[name] = annotation | None if rng.random() < 0.5 else annotation
        share = rng.choice([0, 0.02, 0.2])
        columns[name] = ([None if rng.random() < share else make(rng) for _ in range(rows)], dtype)
    writer = Writer(rng, fields)
    lines = [f"{name}: annotations[{name!r}]" for name in fields]
    lines += [line for name in ("first", "second")[: rng.randint(1, 2)] for line in writer.method(name)]
    source = "class Generated(Contract):\n" + "".join(f"    {line}\n" for line in lines)
    contract = declared(source, annotations=annotations)["Generated"]
    contract.__doc__ = source
    return contract, columns
