"""Shapes as the source of a contract that a person would be glad to edit."""

import keyword
import math
import re
from dataclasses import dataclass, field
from textwrap import wrap

from colonnade.contracts.infer.naming import IMPORTED, class_name, field_name, literal
from colonnade.contracts.infer.shapes import Shape
from colonnade.contracts.infer.texts import MAX_CHOICES, Texts
from colonnade.errors import DataError, UsageError

LINE_WIDTH = 100
ENOUGH_ROWS = 30
"""With fewer values than this, a bound or a list of choices would be chance."""
_TIMES = ("date", "datetime", "time", "timedelta")
_PLAIN = {"bool", "bytes", "float", "int", *_TIMES}
_YES_NO = ({"yes", "no"}, {"y", "n"})


@dataclass
class _Type:
    text: str
    options: list[str] = field(default_factory=list)
    """Keywords for `Field`."""
    note: str = ""
    nullable: bool = False


@dataclass
class Draft:
    """The classes written so far, and the names that they need imported."""

    classes: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=lambda: {"Contract"})
    qualified: bool = False
    """Whether to write `dt.date`, because a field is itself called `date`."""

    def module(self, rows: Shape, *, name: str | None, stem: str, notes: list[str]) -> str:
        if name is not None and (not name.isidentifier() or keyword.iskeyword(name) or name in IMPORTED):
            raise UsageError(f"{literal(name)} cannot be the name of a class; choose one such as Loan")
        self.qualified = not _field_names(rows).isdisjoint(_TIMES)
        self._class(rows, name or class_name(stem, ()), notes)
        return "\n\n\n".join([self._imports(), *self.classes]) + "\n"

    def _class(self, shape: Shape, name: str, notes: list[str]) -> str:
        self.names.add(name)
        lines, taken = [], set(shape.fields)
        for column, found in shape.fields.items():
            attribute = field_name(column, ())
            if attribute != column:
                attribute = field_name(column, taken)
            taken.add(attribute)
            lines.append(
                self._field(attribute, column, found, absent=found.count + found.nulls < shape.count)
            )
        head = f"class {name}(Contract):"
        if _has_zoneless(shape):
            head = f'class {name}(Contract, timezone="UTC"):  # The times have no zone: is it UTC?'
        body = [f"    # {note}" for note in notes] + [""] * bool(notes) + (lines or ["    pass"])
        self.classes.append("\n".join([head, *body]))
        return name

    def _field(self, name: str, column: str, shape: Shape, *, absent: bool) -> str:
        found = self._type(shape, column)
        options = ["default=None"] * absent + found.options + [f"alias={literal(column)}"] * (name != column)
        line = f"    {name}: {found.text}{' | None' * (found.nullable or absent or bool(shape.nulls))}"
        if options == ["default=None"]:
            line += " = None"
        elif options:
            line += f" = {self._use('Field')}({', '.join(options)})"
        if not found.note:
            return line
        beside = f"{line}  # {found.note}"
        return beside if len(beside) <= LINE_WIDTH else "\n".join([*_comment(found.note), line])

    def _type(self, shape: Shape, column: str) -> _Type:
        kinds = shape.kinds
        if not kinds or (kinds == {"str"} and not shape.count):
            return _Type("str", note="No values were seen.", nullable=True)
        if kinds == {"str"}:
            return self._text(shape)
        if kinds == {"struct"}:
            return _Type(self._class(shape, class_name(column, self.names), []))
        if kinds == {"list"} and shape.item:
            return self._list(shape, shape.item, column)
        if kinds <= {"int", "float"}:
            return _number(shape)
        if kinds <= {"int", "Decimal"}:
            return _Type(self._use("Decimal"), [f"decimal_places={shape.decimal_places}"])
        if kinds <= {"int", "float", "Decimal", "str"}:
            if "float" in shape.texts.may_be:
                return _Type("float", note="Some values are numbers in quotes." * ("str" in kinds))
            return _Type("str", ["coerce_numbers_to_str=True"], "Some values are numbers.")
        if len(kinds) == 1 and kinds <= _PLAIN:
            return _Type(self._use(*kinds))
        mix = " and ".join(sorted(kinds))
        raise DataError(f"{literal(column)} holds {mix} values, and no one field can; give it one type")

    def _text(self, shape: Shape) -> _Type:
        texts = shape.texts
        if amount := texts.amount():
            annotated = f"{self._use('Annotated')}[{amount[0]}, {self._use('Unit')}({literal(amount[1])})]"
            return _Type(annotated, nullable=texts.missing)
        if not texts.from_text and (times := texts.may_be.intersection(_TIMES)):
            return _Type(self._use(*times))
        if doubt := texts.doubt():
            first, second = (literal(reading)[1:-1] for reading in doubt.readings)
            fix = doubt.fix if doubt.fix.isprintable() else ""
            return _Type("str", note=f"{literal(doubt.cell)} could be {first} or {second}: {fix}.")
        found = self._choices(texts, shape.count)
        if found.text == "str" and texts.missing:
            found.note = "Some cells are blank or say NA or the like, which a str field keeps as text."
        return found

    def _choices(self, texts: Texts, count: int) -> _Type:
        slips = texts.slips()
        choices = sorted(texts.counts.keys() - slips)
        if len(texts.counts) > MAX_CHOICES:
            return _Type("str")
        if texts.from_text and {choice.lower() for choice in choices} in _YES_NO:
            return _Type("bool")
        is_few = len(choices) > 1 and count >= max(ENOUGH_ROWS, 5 * len(choices))
        if not is_few or max(map(len, choices)) > 60 or "float" in texts.may_be:
            return _Type("str")
        listed = ", ".join(map(literal, choices))
        if len(listed) > LINE_WIDTH - 40:
            listed = "".join(f"\n        {literal(choice)}," for choice in choices) + "\n    "
        note = f"Also written as {', '.join(map(literal, slips))}." if slips else ""
        return _Type(f"{self._use('Literal')}[{listed}]", note=note)

    def _list(self, shape: Shape, items: Shape, column: str) -> _Type:
        item = self._type(items, column)
        text = item.text + " | None" * bool(items.nulls)
        # The items' bounds would only be clutter.
        if options := [option for option in item.options if option != "ge=0"]:
            text = f"{self._use('Annotated')}[{text}, {self._use('Field')}({', '.join(options)})]"
        same_length = len(shape.lengths) == 1 and shape.count >= ENOUGH_ROWS and max(shape.lengths) > 1
        lengths = [f"{end}_length={max(shape.lengths)}" for end in ("min", "max")] if same_length else []
        return _Type(f"list[{text}]", lengths)

    def _use(self, name: str) -> str:
        self.used.add(name)
        return f"dt.{name}" if self.qualified and name in _TIMES else name

    def _imports(self) -> str:
        def line(module: str, *names: str) -> str:
            used = [name for name in names if name in self.used]
            return f"from {module} import {', '.join(used)}\n" if used else ""

        times = line("datetime", *_TIMES)
        standard = "import datetime as dt\n" if times and self.qualified else times
        standard += line("decimal", "Decimal") + line("typing", "Annotated", "Literal")
        groups = standard, line("pydantic", "Field"), line("colonnade", "Contract", "Unit")
        return "\n".join(filter(None, groups)).rstrip()


def _comment(note: str) -> list[str]:
    return wrap(note, LINE_WIDTH, initial_indent="    # ", subsequent_indent="    # ", break_on_hyphens=False)


def _number(shape: Shape) -> _Type:
    kind = "float" if "float" in shape.kinds else "int"
    if shape.low is None:
        return _Type(kind, note="No values were seen.")
    if not (math.isfinite(shape.low) and math.isfinite(shape.high)):
        return _Type(kind, ["allow_inf_nan=True"], "Some values are infinite.")
    low, high = (
        re.sub(r"\.0\Z", "", f"{round(end, 4):{',' * (abs(end) >= 10_000)}}")
        for end in (shape.low, shape.high)
    )
    options = ["ge=0"] if shape.low >= 0 and shape.count >= ENOUGH_ROWS else []
    return _Type(kind, options, f"always {low}" if low == high else f"{low} to {high}")


def _field_names(shape: Shape) -> set[str]:
    inside = [*shape.fields.values(), *filter(None, [shape.item])]
    return {field_name(column, ()) for column in shape.fields}.union(*map(_field_names, inside))


def _has_zoneless(shape: Shape) -> bool:
    as_times = not shape.texts.from_text and "datetime" in shape.texts.may_be and shape.texts.zoneless
    inside = [*shape.fields.values(), *filter(None, [shape.item])]
    return shape.zoneless or as_times or any(map(_has_zoneless, inside))
