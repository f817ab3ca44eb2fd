"""Catches changed code by what it does: made-up inputs, and the answers that the code gave to them.

`record` asks each `Code` and keeps its answers. `changes` asks again, later, and names what differs. The
inputs come from types, rules and the constants in the code, and never from anyone's data.
"""

import dis
import hashlib
import math
import sysconfig
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from itertools import pairwise
from operator import attrgetter
from random import Random
from types import CodeType, FunctionType, ModuleType
from typing import Any, Self
from uuid import UUID

import msgspec
from pydantic import BaseModel
from pydantic_core import SchemaValidator

from colonnade.contracts.column_types import BOUNDS, COLUMN_TYPES
from colonnade.contracts.contract import Contract
from colonnade.contracts.core.safe_defaults import type_checker
from colonnade.contracts.core.user_code import default_functions, field_probe, record_probe, users_functions
from colonnade.contracts.fields import FieldSpec, ValueType

Row = dict[str, Any]

TOLERANCE = 1e-9
ROWS = 200
_MAX_CONSTANTS = 100
_MAX_TEXT_CHARS = 200
_MAX_BASES = 3
# A function may count up to its argument, or raise something to that power.
_MAX_COUNT = 40_000
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_CLOCKS = {"now", "utcnow", "today", "time_ns", "localtime", "gmtime"}

_MOMENTS = [
    datetime(2021, 3, 14, 15, 9, 26, 535897, UTC),
    datetime(2024, 2, 29, 23, 45, tzinfo=UTC),
    datetime(2010, 7, 4, 0, 30, tzinfo=UTC),
    datetime(1999, 12, 31, 12, tzinfo=UTC),
    datetime(1965, 10, 2, 6, 5, tzinfo=UTC),
    datetime(2041, 1, 7, 18, tzinfo=UTC),
]
_NUMBERS = [37, 0, 1, -1, 2, 5, 12, 64, 99, 250, -480, 1987, 36_500, 720_000, 8_100_000, 1_600_000_000]
_FRACTIONS = [0.00731, 0.25, 0.5, 0.86, 2.5, 13.579, -0.4, 4321.98]
_TEXTS = [
    *("Quartz", "jumpy vow", " Mixed Case-Text_7 ", "ZQ", "zqx", "", "Émile Zoë", "a,b;c|d/e", "n/a", "yes"),
    *("No", "42", "00501", "-3.75", "12.5%", "$1,234.50", "1.234,5", " 36 months", "10+ years", "ZQ-1234"),
    *("Someone@Example.com", "https://example.com/a?b=1", "+1 (555) 010-0199", "2021-03-14", "03/04/2021"),
]
_MADE_UP: dict[str, Sequence[Any]] = {
    "bool": [True, False],
    "bytes": [b"Quartz", b"", b"\x00\xff 7"],
    "date": [moment.date() for moment in _MOMENTS],
    "datetime": _MOMENTS,
    "time": [moment.time() for moment in _MOMENTS],
    "timedelta": [timedelta(seconds=seconds) for seconds in (90, 0, 1.5, 7200, 200_000, 4e7, -600)],
    "uuid": [UUID(int=n * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128, version=4) for n in (1, 2, 3)],
}
# Reversed, so that a datetime is not taken for the date that it also is.
_TAGGED = {each.python.__name__: each.python for each in reversed(COLUMN_TYPES.values()) if not each.in_json}


@dataclass(frozen=True)
class Code:
    """User code to probe: a field's validators, or a plain function. `call` raises to refuse a row."""

    call: Callable[[Row], Any]
    #: The type of each value in a row.
    takes: Mapping[str, ValueType]
    #: The user's functions that `call` runs.
    functions: Sequence[Any]
    #: For some values, a check of their own. Rows are made of values that pass it.
    checks: Mapping[str, Callable[[Row], Any]] = field(default_factory=dict)
    #: Whether it computes a value from checked ones. Raising is then no answer, but a bug that may be fixed.
    is_function: bool = False

    @classmethod
    def of_function(cls, function: Any, call: Callable[[Row], Any], takes: Mapping[str, ValueType]) -> Self:
        def check_of(name: str) -> Callable[[Row], Any]:
            check = type_checker(takes[name])
            return lambda row: check(row[name])

        ruled = (name for name, value_type in takes.items() if value_type.rules.keys() & set(BOUNDS))
        return cls(call, takes, [function], {name: check_of(name) for name in ruled}, is_function=True)

    @cached_property
    def source(self) -> "_Source":
        return _Source(self.functions)


class Behaviour(msgspec.Struct, frozen=True):
    """What some code did: rows, each with its answer in a list, or an empty list if it was refused.

    Code that reads the clock, answers at random or refuses every row has a `fingerprint` in their place.
    """

    probes: list[tuple[Any, list[Any]]] = []
    fingerprint: str | None = None
    #: For a function, the digest of each text in its code that it treats unlike others.
    special: list[str] = []


def code_of(contract: type[Contract]) -> dict[str, Code]:
    """A contract's Python, by the field that it gives. The model validators are `model_validators`.

    A feature set's contract runs none itself, so this is its request's, each table's as `table.field`, and
    its derived features'.
    """
    if sources := contract.__sources__:
        checking = {prefix + name: code for prefix, each in sources for name, code in code_of(each).items()}
        return checking | dict(contract.__derived__)
    description = contract.describe()
    if not description.has_validators:
        return {}
    given = {spec.name: spec.type for spec in description.fields if not spec.computed}
    checks = {name: field_probe(contract, name, patterns=True) for name in given}
    # A pattern that no made-up text fits would keep every row from the code behind it.
    for name, value_type in given.items():
        if value_type.kind != "str" or not any(_answer(checks[name], {name: text}) for text in _TEXTS):
            checks[name] = field_probe(contract, name, patterns=False)
    validate = record_probe(contract)

    def of_rows(answer: Callable[[Any], Any]) -> Code:
        alone = {name: check for name, check in checks.items() if not description[name].reads_row}
        return Code(lambda row: answer(validate(row)), given, users_functions(contract), alone)

    codes = {}
    for spec in description.fields:
        name = spec.name
        if spec.computed or spec.reads_row:
            codes[name] = of_rows(attrgetter(name))
        elif spec.has_validators:
            codes[name] = Code(checks[name], {name: spec.type}, users_functions(contract, name))
        if spec.default_factory and not spec.reads_row:
            codes[f"{name}.default"] = Code(checks[name], {}, default_functions(contract, name))
    if description.model_validators:
        codes["model_validators"] = of_rows(lambda row: {name: getattr(row, name) for name in given})
    return codes


def record(codes: Mapping[str, Code]) -> dict[str, Behaviour]:
    return {name: _recorded(code) for name, code in codes.items()}


def changes(recorded: Mapping[str, Behaviour], codes: Mapping[str, Code]) -> dict[str, str]:
    """For each name whose code answers otherwise than it did, how."""
    found = {name: "its Python code is gone" for name in recorded if name not in codes}
    for name, code in codes.items():
        if change := _change(recorded[name], code) if name in recorded else "its Python code is new":
            found[name] = change
    return found


def changes_values(contract: type[Contract], name: str, code: Code) -> bool:
    """Whether this entry of `code_of(contract)` gives values that types alone would not, or only judges."""
    description = contract.describe()
    if name in description and description[name].computed:
        return True
    if not code.takes:
        return False
    rows = [_plain(row) for row in _rows(code)]
    passed = [(row, answer[0]) for row in rows if (answer := _answer(code.call, _typed(row)))]
    plain = description.without_validators().build()
    typed = {part: field_probe(plain, part, patterns=False) for part in code.takes}
    for row, answer in passed:
        for part, value in ({name: answer} if name in description else answer).items():
            given = {part: _typed(row[part])}
            if not _same(value, row[part]) and not _same([value], _answer(typed[part], given)):
                return True
    is_reached = any(answer not in (None, [], "") for _, answer in passed)
    return not is_reached and not all(map(_returns_an_argument, code.functions))


def digest_of(codes: Mapping[str, Code]) -> str:
    """A short name for what the code does, the same in every process."""

    def rounded(value: Any) -> Any:
        if isinstance(value, dict):
            return sorted((key, rounded(each)) for key, each in value.items())
        if isinstance(value, list | tuple):
            return [rounded(each) for each in value]
        return f"{value:.9g}" if isinstance(value, float) else value

    found = {name: [each.probes, each.fingerprint] for name, each in record(codes).items()}
    return hashlib.sha256(repr(rounded(found)).encode()).hexdigest()[:10]


def _returns_an_argument(function: Any) -> bool:
    """Whether a function that no made-up input gets through can be seen to give back what it was given."""
    if (code := getattr(function, "__code__", None)) is None:
        # Pydantic's own check of a type is in the schema as a function too.
        return isinstance(getattr(function, "__self__", None), SchemaValidator)
    arguments = set(code.co_varnames[: code.co_argcount])

    def names(step: dis.Instruction) -> tuple[Any, ...]:
        # One instruction may do two things, each to its own name.
        return step.argval if isinstance(step.argval, tuple) else (step.argval,)

    for last, step in pairwise(dis.get_instructions(code)):
        if step.opname in ("STORE_ATTR", "STORE_SUBSCR", "RETURN_CONST"):
            return False
        if step.opname.startswith("STORE_") and arguments.intersection(names(step)):
            return False
        if step.opname == "RETURN_VALUE" and not (
            last.opname.startswith("LOAD_") and last.argval in arguments
        ):
            return False
    return True


def _recorded(code: Code) -> Behaviour:
    source = code.source
    if source.names.isdisjoint(_CLOCKS):
        rows = [_plain(row) for row in _rows(code)]
        answers = [_answer(code.call, _typed(row)) for row in rows]
        again = [_answer(code.call, _typed(row)) for row in reversed(rows)]
        reached = any(answer not in ([], [None], [[]], [""]) for answer in answers)
        if reached and _same(answers, again[::-1]):
            probes = [each for each in zip(rows, answers, strict=True) if each[1] or not code.is_function]
            hidden = [source.hidden(*probe) for probe in probes]
            return Behaviour(hidden, special=_special_texts(code, hidden))
    return Behaviour(fingerprint=source.fingerprint())


def _change(old: Behaviour, code: Code) -> str | None:
    source = code.source
    if old.fingerprint not in (None, source.fingerprint()):
        return "its code was edited, and its answers cannot be compared"
    for kept, row, answer in source.revealed(old.probes):
        if code.is_function and (added := code.takes.keys() - row.keys()):
            return f"it now reads {', '.join(sorted(added))}"
        new = _answer(code.call, _typed(row))
        if not _same(answer, new if row == kept else _with_texts(new, _digest)):
            given = _typed(row)
            given = next(iter(given.values())) if len(given) == 1 else given
            was = "something else" if row != kept and answer else _in_words(answer)
            return f"{given!r} gave {was}, and now gives {_in_words(new)}"
    if old.special != _special_texts(code, old.probes):
        return "the texts that it treats specially are not the same ones"
    return None


def _special_texts(code: Code, probes: Sequence[tuple[Any, list[Any]]]) -> list[str]:
    """The function's own texts that change its answer to a probe, where ordinary texts do not.

    No recorded probe can hold a text that the code has since gained, or be read once the code has lost it.
    """
    special = set()
    names = [name for name, each in code.takes.items() if each.kind == "str" and code.is_function]
    for _kept, row, _answer_then in code.source.revealed(probes if names else ()):
        for name in (name for name in names if row[name] == (code.takes[name].choices or _TEXTS)[0]):
            usual, *others = (_answer(code.call, _typed(row | {name: text})) for text in _TEXTS[:4])
            if all(_same(usual, other) for other in others):
                special |= {
                    _digest(text.casefold())
                    for text in code.source.texts
                    if not _same(usual, _answer(code.call, _typed(row | {name: text})))
                }
    return sorted(special)


def _answer(call: Callable[[Row], Any], row: Row) -> list[Any]:
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        return [_plain(call(row))]
    return []


def _in_words(answer: list[Any]) -> str:
    return repr(_typed(answer[0])) if answer else "an error"


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_same(old[key], new[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_same, old, new))
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=TOLERANCE, abs_tol=TOLERANCE**2) or (old != old and new != new)
    return bool(old == new)


def _rows(code: Code) -> list[Row]:
    values = {name: _values(value_type, code.source) for name, value_type in code.takes.items()}
    if code.is_function:
        values = {name: _arguments(code.takes[name], each, code.source) for name, each in values.items()}
    for name, check in code.checks.items():
        values[name] = [each for each in values[name] if _answer(check, {name: each})] or values[name]
    if len(values) == 1:
        return [{name: each} for name in values for each in values[name]]
    return _swept(code, values) if code.is_function and values else _mixed(values, ROWS if values else 1)


def _arguments(value_type: ValueType, values: list[Any], source: "_Source") -> list[Any]:
    """`values` for a function's parameter. Times lie apart by its constants, since it will subtract them."""
    if value_type.kind == "int":
        return [each for each in values if each not in _NUMBERS or each < _MAX_COUNT]
    if value_type.kind not in ("datetime", "date", "timedelta"):
        return values
    # Steps of 16 days and an hour reach every hour, weekday and month.
    spans_s = [step * 385 * 3600.0 for step in range(24)]
    edges = [edge + step for edge in sorted(source.numbers)[: _MAX_CONSTANTS // 4] for step in (-0.5, 0.5)]
    spans_s += [edge * unit_s for edge in edges for unit_s in (1, 60, 3600, 86_400)]
    spans = [timedelta(seconds=span_s) for span_s in spans_s if abs(span_s) < 1e10]
    moments = [_MOMENTS[0] - span for span in spans]
    days = [moment.date() for moment in moments]
    more: dict[str, Sequence[Any]] = {"timedelta": spans, "datetime": moments, "date": days}
    return list(dict.fromkeys([*values, *more[value_type.kind]]))


def _swept(code: Code, values: Mapping[str, Sequence[Any]]) -> list[Row]:
    """Mixed rows, and then each value in turn: among ones, and in a few rows whose answers differ."""
    # A test of a text may guard the rest of the code, so its own texts are drawn more often.
    texts = code.source.texts
    likely = {
        name: [*each, *[text for text in each if isinstance(text, str) and text in texts] * 5]
        for name, each in values.items()
    }
    mixed = _mixed(likely, ROWS)
    answers = ((_answer(code.call, _typed(_plain(row))), row) for row in mixed)
    by_answer = {repr(answer): row for answer, row in answers if answer not in ([], [None])}
    ones = {name: next((one for one in each if one == 1), each[0]) for name, each in values.items()}
    bases = [ones, *list(by_answer.values())[:_MAX_BASES]]
    swept = [base | {name: one} for base in bases for name, each in values.items() for one in each]
    return list({repr(row): row for row in (*swept, *mixed)}.values())


def _mixed(values: Mapping[str, Sequence[Any]], rows: int) -> list[Row]:
    random = Random(0)
    return [{name: random.choice(each) for name, each in values.items()} for _ in range(rows)]


def _values(value_type: ValueType, source: "_Source") -> list[Any]:
    """Values of the type, in and around its rules, and text too if a validator sees the raw input."""
    kind, rules = value_type.kind, value_type.rules
    bounds = [rules[name] for name in BOUNDS if name in rules]
    values: list[Any]
    if value_type.choices:
        values = list(map(value_type.cls, value_type.choices) if value_type.cls else value_type.choices)
    elif value_type.item:
        items, random = _values(value_type.item, source), Random(0)
        lengths = [0, 1, 2, 3, 5] if "min_length" not in rules else [rules["min_length"]]
        values = [random.choices(items, k=length) for length in lengths for _ in range(12 if length else 1)]
    elif kind == "struct":
        given: Iterable[FieldSpec] = (spec for spec in value_type.fields if not spec.computed)
        values = _mixed({spec.column: _values(spec.type, source) for spec in given}, ROWS)
    elif kind in ("int", "float", "decimal"):
        values = _numbers(value_type, [float(bound) for bound in bounds], source)
    elif kind == "str":
        sized = [("Qz7" * rules["min_length"])[: rules["min_length"]]] if "min_length" in rules else []
        values = [*_TEXTS, *sized, *source.words]
    else:
        values = [*_MADE_UP.get(kind, [COLUMN_TYPES[kind].example]), *bounds]
    if value_type.reads_raw:
        values += [*_TEXTS, *source.words, *_NUMBERS] if kind != "str" else _NUMBERS
    return values + [None] * (value_type.nullable or value_type.reads_raw)


def _numbers(value_type: ValueType, bounds: list[float], source: "_Source") -> list[Any]:
    edges = [*bounds, *sorted(source.numbers)[:_MAX_CONSTANTS]]
    numbers = [*_NUMBERS, *_FRACTIONS, *(edge + step for edge in edges for step in (0, -1, 1, -0.001, 0.001))]
    numbers += [edge * times for edge in edges for times in (0.9, 1.1)]
    if len(bounds) == 2:
        numbers += [bounds[0] + (bounds[1] - bounds[0]) * share for share in (0.03, 0.31, 0.5, 0.77, 0.98)]
    numbers = [number for number in numbers if abs(number) < 2**62]
    if step := value_type.rules.get("multiple_of"):
        numbers = [round(number / float(step)) * float(step) for number in numbers]
    places = min(value_type.decimal_places, 3)
    make: Any = {"int": round, "float": float, "decimal": lambda n: Decimal(f"{n:.{places}f}")}
    return list(dict.fromkeys(map(make[value_type.kind], numbers)))


class _Source:
    """The constants and names in some functions, and in those of the user's that they call."""

    def __init__(self, functions: Iterable[Any]) -> None:
        self.numbers: set[float] = set()
        self.names: set[str] = set()
        self._texts: set[str] = set()
        self._steps: set[str] = set()
        self._seen: dict[int, Any] = {}
        for function in functions:
            self._read(function, own=True)

    @cached_property
    def texts(self) -> dict[str, None]:
        return dict.fromkeys(sorted(self._texts)[: 10 * _MAX_CONSTANTS])

    @cached_property
    def words(self) -> dict[str, None]:
        """Texts that the code may treat specially. One may be a secret, so only their digests are kept."""
        return dict.fromkeys(word for text in self.texts for word in _uses_of(text))

    @cached_property
    def _by_digest(self) -> dict[str, str]:
        return {_digest(word): word for text in self._texts for word in _uses_of(text)}

    def hidden(self, row: Any, answer: list[Any]) -> tuple[Any, list[Any]]:
        kept = _with_texts(row, lambda text: _digest(text) if self._is_its_own(text) else text)
        return (row, answer) if kept == row else (kept, _with_texts(answer, _digest))

    def _is_its_own(self, text: str) -> bool:
        return text in self.words and text not in _TEXTS

    def revealed(self, probes: Iterable[tuple[Any, list[Any]]]) -> Iterator[tuple[Any, Any, list[Any]]]:
        """Each probe whose hidden texts are still in the code: its row as kept and as asked, its answer."""
        for kept, answer in probes:
            try:
                row = _with_texts(kept, lambda text: self._by_digest[text] if text[:1] == "\0" else text)
            except KeyError:
                continue
            yield kept, row, answer

    def fingerprint(self) -> str:
        return hashlib.sha256(repr(sorted(self._steps | self.names)).encode()).hexdigest()

    def _read(self, value: Any, *, own: bool = False) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, str | int | float):
            self._steps.add(repr(value))
            if isinstance(value, str):
                self._read_texts([value])
            elif abs(value) < 2**62:
                self.numbers.add(float(value))
        elif isinstance(value, timedelta):
            self.numbers.add(value.total_seconds())
        elif isinstance(value, dict | set | list):
            # These may fill up as the program runs, so they are no part of the fingerprint.
            self._read_texts(value)
        elif isinstance(value, tuple | frozenset):
            self._read_all(value)
        elif isinstance(value, partial):
            self._read(value.func, own=own)
            self._read_all([*value.args, *value.keywords.values()])
        elif callable(value) and not isinstance(value, type):
            self._read_function(value, own=own)

    def _read_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self._read(value)

    def _read_texts(self, values: Collection[Any]) -> None:
        self._texts.update(each for each in values if isinstance(each, str) and len(each) <= _MAX_TEXT_CHARS)

    def _read_function(self, given: Any, *, own: bool) -> None:
        function = getattr(given, "__func__", given)
        function = getattr(function, "__wrapped__", function)
        is_python = isinstance(function, FunctionType)
        if not is_python or (not own and function.__code__.co_filename.startswith(_INSTALLED)):
            name = getattr(function, "__name__", type(function).__name__)
            self.names.add("time_ns" if name == "time" else name)
            return
        names = set(self._read_code(function.__code__))
        self.names |= names
        owners = getattr(getattr(given, "__self__", None), "__mro__", ())
        scopes = [function.__globals__, *(vars(cls) for cls in owners if cls not in BaseModel.__mro__)]
        modules = [scopes[0][name] for name in names if isinstance(scopes[0].get(name), ModuleType)]
        scopes += [vars(module) for module in modules if module.__name__ == "time" or _is_users(module)]
        self._read_all(scope[name] for scope in scopes for name in names & scope.keys())
        self._read_all(function.__defaults__ or ())
        with suppress(ValueError):  # A cell may be empty.
            self._read_all(cell.cell_contents for cell in function.__closure__ or ())

    def _read_code(self, code: CodeType) -> Iterator[str]:
        yield from code.co_names
        for step in dis.get_instructions(code):
            if isinstance(step.argval, CodeType):
                yield from self._read_code(step.argval)
            elif step.opname in ("BINARY_OP", "COMPARE_OP"):
                self._steps.add(step.argrepr)
            elif step.opcode in dis.hasconst or step.opname == "LOAD_SMALL_INT":
                self._read(step.argval)


def _is_users(module: Any) -> bool:
    return not (getattr(module, "__file__", None) or _INSTALLED[0]).startswith(_INSTALLED)


def _uses_of(text: str) -> Iterator[str]:
    """The text itself, as a number's suffix or prefix, and as the format of a date."""
    yield from (text, f"12{text}", f"{text}12")
    if "%y" in text.lower():
        with suppress(ValueError):
            yield from (moment.strftime(text) for moment in _MOMENTS)


def _digest(text: str) -> str:
    return "\0" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return value if "" in value else {key: _with_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def _plain(value: Any) -> Any:
    """As MessagePack holds it. A value of another type is `{"": [its type's name, its text]}`."""
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, BaseModel):
        names = [*type(value).model_fields, *type(value).model_computed_fields]
        return {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    for name, cls in _TAGGED.items():
        if isinstance(value, cls):
            plain: Any = value.normalize() if isinstance(value, Decimal) else value
            return {"": [name, msgspec.to_builtins(plain)]}
    if isinstance(value, float) or (isinstance(value, int) and abs(value) >= 2**63):
        return float(value)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if value is None or isinstance(value, int):
        return value
    return _plain(value.item()) if hasattr(value, "item") else type(value).__name__


def _typed(value: Any) -> Any:
    if isinstance(value, list):
        return [_typed(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "" in value:
        return msgspec.convert(value[""][1], _TAGGED[value[""][0]])
    return {key: _typed(each) for key, each in value.items()}
