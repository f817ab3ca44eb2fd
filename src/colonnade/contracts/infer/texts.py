"""What a column of text may really be: a few choices, yes and no, an amount with a unit, or a time."""

import re
from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from colonnade.contracts.files.evidence import Ambiguity, DayEvidence, NumberEvidence
from colonnade.contracts.files.spelling import Spelling, caseless, plain_values, respelled, trimmed

MAX_CHOICES = 15
_SAMPLE = 100
# Letters straight after digits are more often a code (860xx, 12A) than a unit.
_AMOUNT = re.compile(
    r"[-+]?(?:([$€£¥₹]) ?[0-9][0-9.,]*"
    r"|[0-9][0-9., ]*?\s?([%$€£¥₹]|°[CF]|k[gm]|[cm]m|ms|(?<=\s)[A-Za-z/]{1,12}))"
)


@dataclass
class TextStats:
    """What has been seen in the text values of a column."""

    #: How often each value comes, until there are more than MAX_CHOICES.
    counts: Counter[str] = field(default_factory=Counter)
    #: Whether the values are cells of a CSV file or a sheet, where spellings are read.
    from_text: bool = True
    may_be: set[str] = field(default_factory=lambda: {"amount", "date", "datetime", "float"})
    #: The decimal mark, if the user gave it.
    decimal: str | None = None
    unit: str | None = None
    whole: bool = True
    missing: bool = False
    zoneless: bool = False
    numbers: NumberEvidence = field(default_factory=NumberEvidence)
    days: DayEvidence = field(default_factory=DayEvidence)

    def add(self, values: pl.Series, *, from_text: bool) -> None:
        self.from_text &= from_text
        counts = values.unique_counts() if len(self.counts) <= MAX_CHOICES else ()
        values = values.unique(maintain_order=True)
        self.counts.update(dict(zip(values.head(MAX_CHOICES + 1), counts, strict=False)))
        cells = trimmed(values) if from_text else values
        self.missing |= cells.has_nulls()
        if (cells := cells.drop_nulls()).is_empty():
            return
        for kind in self.may_be - {"amount"}:
            found = plain_values(cells, kind)
            if found.has_nulls():
                self.may_be.remove(kind)
            self.zoneless |= found.dtype == pl.Datetime("us")
        if "amount" in self.may_be and not self._add_amounts(cells):
            self.may_be.remove("amount")
        if from_text and not self.days.seen:
            sample = cells.head(_SAMPLE)
            self.days.add(sample, None)
        if from_text and not self.unit and cells.head(_SAMPLE).str.contains(r"\A-?[0-9.,]+\z").all():
            self.numbers.add(cells, None)

    def slips(self) -> list[str]:
        """Rare spellings of a common value, in another case or with padding. The reader mends these."""
        spellings: dict[str, list[str]] = {}
        for value, _ in self.counts.most_common() if self.from_text else ():
            spellings.setdefault(caseless(value.strip()), []).append(value)
        return [
            slip
            for usual, *rest in spellings.values()
            if usual == usual.strip() and all(self.counts[slip] * 5 <= self.counts[usual] for slip in rest)
            for slip in rest
        ]

    def amount(self) -> tuple[str, str] | None:
        """The number's type and its unit, if every value is a number with one unit."""
        if "amount" not in self.may_be or not self.unit:
            return None
        if not self.decimal and isinstance(self.numbers.decimal(trust_points=False), Ambiguity):
            return None
        return "int" if self.whole else "float", self.unit

    def ambiguity(self) -> Ambiguity | None:
        """A cell that kept the column from being read as dates or numbers."""
        found = self.days.order(has_field=True), self.numbers.decimal(trust_points=False)
        return next((each for each in found if isinstance(each, Ambiguity)), None)

    def _add_amounts(self, cells: pl.Series) -> bool:
        if self.unit is None:
            if not (match := _AMOUNT.fullmatch(cells[0])):
                return False
            self.unit = match[1] or match[2]
        unit = pl.escape_regex(self.unit)
        bare = cells.str.replace(rf"\A([-+]?){unit} ?|\s?{unit}\z", "$1")
        self.numbers.add(cells, None)
        if self.from_text:
            bare = respelled(bare, "float", Spelling(self.decimal or self.numbers.likelier))
        self.whole &= not plain_values(bare, "int").has_nulls()
        mixed = self.numbers.sure[","] and self.numbers.sure["."]
        return not mixed and not plain_values(bare, "float").has_nulls()
