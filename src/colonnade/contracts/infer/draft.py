"""The source of a contract, written from the statistics of a file's columns."""

import keyword
import math
import re
from dataclasses import dataclass, field
from textwrap import wrap

from colonnade.contracts.infer.naming import IMPORTED, class_name, field_name, literal
from colonnade.contracts.infer.stats import ColumnStats
from colonnade.contracts.infer.texts import MAX_CHOICES, TextStats
from colonnade.errors import DataError, UsageError, did_you_mean

LINE_WIDTH = 100
#: With fewer values than this, a bound or a list of choices would be chance.
ENOUGH_ROWS = 30
_TIMES = ("date", "datetime", "time", "timedelta")
_PLAIN = {"bool", "bytes", "float", "int", "UUID", *_TIMES}
_ROW_NUMBER = re.compile(
    r"(?i)unnamed: ?0|column_?1|_*index(_level_0__)?|row_?(n[or]|num|number)?|rownames|#|"
)
_ID = re.compile(r"(^|[_. ])(?i:id|uuid|key)$|[a-z]I[dD]$")
_YES_NO = ({"yes", "no"}, {"y", "n"})


@dataclass
class _Type:
    text: str
    #: Keywords for `Field`.
    options: list[str] = field(default_factory=list)
    note: str = ""
    nullable: bool = False


@dataclass
class Draft:
    """The classes written so far, and the names that they need imported."""

    classes: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=lambda: {"Contract"})
    #: Whether to write `dt.date`, because a field is itself called `date`.
    qualified: bool = False

    def for_model(self, rows: ColumnStats, target: str) -> list[str]:
        """Take the target and row numbers out of `rows`, and mark what identifies a row. Returns notes."""
        if target not in rows.fields:
            raise UsageError(f"the data has no column {literal(target)}{did_you_mean(target, rows.fields)}")
        del rows.fields[target]
        left_out = [f"the target {literal(target)}"]
        for column, stats in list(rows.fields.items()):
            spare = stats.high - stats.low + 1 - rows.count if stats.kinds == {"int"} and stats.count else -1
            if spare >= 0 and _ROW_NUMBER.fullmatch(column):
                del rows.fields[column]
                left_out.append(f"the row numbers {literal(column)}")
            elif _ID.search(column):
                stats.identifies = spare >= 0 or set(stats.texts.counts.values()) == {1}
            else:
                stats.identifies = spare == 0 and stats.ascends and rows.count >= ENOUGH_ROWS
        return [
            f"Left out: {', '.join(left_out)}.",
            "Take out each field that is known only after the prediction.",
        ]

    def module(self, rows: ColumnStats, *, name: str | None, stem: str, notes: list[str]) -> str:
        if name is not None and (not name.isidentifier() or keyword.iskeyword(name) or name in IMPORTED):
            raise UsageError(f"{literal(name)} cannot be the name of a class; choose one such as Loan")
        self.qualified = not _field_names(rows).isdisjoint(_TIMES)
        self._class(rows, name or class_name(stem, ()), notes)
        return "\n\n\n".join([self._imports(), *self.classes]) + "\n"

    def _class(self, stats: ColumnStats, name: str, notes: list[str]) -> str:
        self.names.add(name)
        lines, taken = [], set(stats.fields)
        for column, found in stats.fields.items():
            attribute = field_name(column, ())
            if attribute != column:
                attribute = field_name(column, taken)
            taken.add(attribute)
            lines.append(
                self._field(attribute, column, found, absent=found.count + found.nulls < stats.count)
            )
        head = f"class {name}(Contract):"
        if _has_zoneless(stats):
            head = f'class {name}(Contract, timezone="UTC"):  # The times have no zone: is it UTC?'
        body = [f"    # {note}" for note in notes] + [""] * bool(notes) + (lines or ["    pass"])
        self.classes.append("\n".join([head, *body]))
        return name

    def _field(self, name: str, column: str, stats: ColumnStats, *, absent: bool) -> str:
        found = self._type(stats, column)
        if stats.identifies:
            found = _Type(
                f"{self._use('Annotated')}[{found.text}, {self._use('Id')}()]",
                note="No model learns from it.",
            )
        options = ["default=None"] * absent + found.options + [f"alias={literal(column)}"] * (name != column)
        line = f"    {name}: {found.text}{' | None' * (found.nullable or absent or bool(stats.nulls))}"
        if options == ["default=None"]:
            line += " = None"
        elif options:
            line += f" = {self._use('Field')}({', '.join(options)})"
        if not found.note:
            return line
        beside = f"{line}  # {found.note}"
        return beside if len(beside) <= LINE_WIDTH else "\n".join([*_comment(found.note), line])

    def _type(self, stats: ColumnStats, column: str) -> _Type:
        kinds = stats.kinds
        if not kinds or (kinds == {"str"} and not stats.count):
            return _Type("str", note="No values were seen.", nullable=True)
        if kinds == {"str"}:
            return self._text(stats)
        if kinds == {"struct"}:
            return _Type(self._class(stats, class_name(column, self.names), []))
        if kinds == {"list"} and stats.item:
            return self._list(stats, stats.item, column)
        if kinds == {"dict"} and stats.item:
            keys, values = stats.item.fields.values()
            return _Type(f"dict[{self._use(*keys.kinds)}, {self._item(values, column)}]")
        if kinds <= {"int", "float"}:
            return _number(stats)
        if kinds <= {"int", "Decimal"}:
            return _Type(self._use("Decimal"), [f"decimal_places={stats.decimal_places}"])
        if kinds <= {"int", "float", "Decimal", "str"}:
            if "float" in stats.texts.may_be:
                return _Type("float", note="Some values are numbers in quotes." * ("str" in kinds))
            return _Type("str", ["coerce_numbers_to_str=True"], "Some values are numbers.")
        if len(kinds) == 1 and kinds <= _PLAIN:
            return _Type(self._use(*kinds))
        mix = " and ".join(sorted(kinds))
        raise DataError(f"{literal(column)} holds {mix} values, and no one field can; give it one type")

    def _text(self, stats: ColumnStats) -> _Type:
        texts = stats.texts
        if amount := texts.amount():
            annotated = f"{self._use('Annotated')}[{amount[0]}, {self._use('Unit')}({literal(amount[1])})]"
            return _Type(annotated, nullable=texts.missing)
        if not texts.from_text and (times := texts.may_be.intersection(_TIMES)):
            return _Type(self._use(*times))
        if ambiguity := texts.ambiguity():
            readings = " or ".join(literal(reading)[1:-1] for reading in ambiguity.readings)
            fix = ambiguity.fix if ambiguity.fix.isprintable() else ""
            return _Type("str", note=f"{literal(ambiguity.cell)} could be {readings}: {fix}.")
        found = self._choices(texts, stats.count)
        if found.text == "str" and texts.missing:
            found.note = "Some cells are blank or say NA or the like, which a str field keeps as text."
        return found

    def _choices(self, texts: TextStats, count: int) -> _Type:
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

    def _item(self, items: ColumnStats, column: str) -> str:
        """The annotation of a list's items or a dict's values."""
        item = self._type(items, column)
        text = item.text + " | None" * bool(items.nulls)
        # The items' bounds would only be clutter.
        if options := [option for option in item.options if option != "ge=0"]:
            return f"{self._use('Annotated')}[{text}, {self._use('Field')}({', '.join(options)})]"
        return text

    def _list(self, stats: ColumnStats, items: ColumnStats, column: str) -> _Type:
        same_length = len(stats.lengths) == 1 and stats.count >= ENOUGH_ROWS and max(stats.lengths) > 1
        lengths = [f"{end}_length={max(stats.lengths)}" for end in ("min", "max")] if same_length else []
        return _Type(f"list[{self._item(items, column)}]", lengths)

    def _use(self, name: str) -> str:
        self.used.add(name)
        return f"dt.{name}" if self.qualified and name in _TIMES else name

    def _imports(self) -> str:
        def line(module: str, *names: str) -> str:
            used = [name for name in names if name in self.used]
            return f"from {module} import {', '.join(used)}\n" if used else ""

        times = line("datetime", *_TIMES)
        standard = "import datetime as dt\n" if times and self.qualified else times
        standard += line("decimal", "Decimal") + line("typing", "Annotated", "Literal") + line("uuid", "UUID")
        groups = standard, line("pydantic", "Field"), line("colonnade", "Contract", "Id", "Unit")
        return "\n".join(filter(None, groups)).rstrip()


def _comment(note: str) -> list[str]:
    return wrap(note, LINE_WIDTH, initial_indent="    # ", subsequent_indent="    # ", break_on_hyphens=False)


def _number(stats: ColumnStats) -> _Type:
    kind = "float" if "float" in stats.kinds else "int"
    if stats.low is None:
        return _Type(kind, note="No values were seen.")
    if not (math.isfinite(stats.low) and math.isfinite(stats.high)):
        return _Type(kind, ["allow_inf_nan=True"], "Some values are infinite.")
    low, high = (
        re.sub(r"\.0\Z", "", f"{round(end, 4):{',' * (abs(end) >= 10_000)}}")
        for end in (stats.low, stats.high)
    )
    options = ["ge=0"] if stats.low >= 0 and stats.count >= ENOUGH_ROWS else []
    return _Type(kind, options, f"always {low}" if low == high else f"{low} to {high}")


def _field_names(stats: ColumnStats) -> set[str]:
    inside = [*stats.fields.values(), *filter(None, [stats.item])]
    return {field_name(column, ()) for column in stats.fields}.union(*map(_field_names, inside))


def _has_zoneless(stats: ColumnStats) -> bool:
    as_times = not stats.texts.from_text and "datetime" in stats.texts.may_be and stats.texts.zoneless
    inside = [*stats.fields.values(), *filter(None, [stats.item])]
    return stats.zoneless or as_times or any(map(_has_zoneless, inside))
