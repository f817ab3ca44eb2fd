"""Numbers with thousands separators or a decimal comma."""

from dataclasses import dataclass

import polars as pl

from colonnade.contracts.files.votes import Doubt, majority

_GAP = "[ '’\xa0\u202f\u2009]"
_SPACED = rf"(?:{_GAP}[0-9]{{3}})+"
_WITH_POINT = rf"\A(?:[1-9][0-9]{{0,2}}(?:(?:,[0-9]{{2,3}})*,[0-9]{{3}}|{_SPACED})|[0-9]*)(?:\.[0-9]+)?\z"
_WITH_COMMA = rf"\A(?:[1-9][0-9]{{0,2}}(?:(?:\.[0-9]{{3}})+|{_SPACED})|[0-9]*)(?:,[0-9]+)?\z"
# A sign or a unit may come before or after the digits. Whether the unit is right is the contract's to say.
_PARTS = rf"\A(?<before>[^0-9.,]*)(?<digits>[.,]?[0-9](?:(?:[.,]|{_GAP})?[0-9])*)(?<after>(?:[^0-9.,].*)?)\z"
_PLAIN_DECIMAL = r"\A-?(?:[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})|0\.[0-9]{3})\z"
_TWO_WAYS = r"\A[1-9][0-9]{0,2}[.,][0-9]{3}\z"


@dataclass
class NumberVotes:
    """What the cells of one column say about its decimal mark."""

    whole: bool = False
    points: int = 0
    commas: int = 0
    doubtful_point: Doubt | None = None
    doubtful_comma: Doubt | None = None
    bare: bool = False
    padded: bool = False

    def add(self, cells: pl.Series, lines: pl.Series) -> None:
        point, comma = (
            cells.str.contains(pattern) for pattern in (_PLAIN_DECIMAL, _PLAIN_DECIMAL.replace(r"\.", ","))
        )
        self.points, self.commas = self.points + int(point.sum()), self.commas + int(comma.sum())
        self.bare = self.bare or bool(cells.str.contains(r"\A[^0-9.,]*[1-9][0-9]{0,2}[^0-9.,]*\z").any())
        rest = cells.filter(~point & ~comma & cells.str.contains("[.,]"))
        if not rest.is_empty():
            self._add_unusual(rest.unique(maintain_order=True), cells, lines)

    def _add_unusual(self, texts: pl.Series, cells: pl.Series, lines: pl.Series) -> None:
        parts = texts.str.extract_groups(_PARTS).struct.unnest().with_columns(text=texts)
        digits = pl.col("digits")
        point, comma = digits.str.contains(_WITH_POINT), digits.str.contains(_WITH_COMMA)
        # Neither dollars nor pounds are written with a decimal comma, and no mantissa has thousands.
        comma &= ~pl.col("before").str.contains(r"\A[-+( ]*(US)?[$£]") | ~point
        two_ways = digits.str.contains(_TWO_WAYS) & comma
        has_comma = digits.str.contains(",", literal=True)
        exponent = two_ways & pl.col("after").str.contains(r"\A[eE][-+]?[0-9]")
        two_ways &= ~exponent
        points, commas, padded, doubtful_point, doubtful_comma = parts.select(
            points=((point & ~comma & digits.str.contains("[.,]")) | (exponent & ~has_comma)).sum(),
            commas=((comma & ~point) | (exponent & has_comma)).sum(),
            padded=(two_ways & digits.str.ends_with("0")).any(),
            doubtful_point=pl.col("text").filter(two_ways & ~has_comma).first(),
            doubtful_comma=pl.col("text").filter(two_ways & has_comma).first(),
        ).row(0)
        self.points, self.commas = self.points + points, self.commas + commas
        self.padded = self.padded or padded
        self.doubtful_point = self.doubtful_point or _doubt(doubtful_point, cells, lines)
        self.doubtful_comma = self.doubtful_comma or _doubt(doubtful_comma, cells, lines)

    def decimal_comma(self, *, trust_points: bool) -> bool | Doubt:
        """Whether the comma is the decimal mark. With `trust_points`, `1.234` needs no other evidence."""
        if self.points or self.commas:
            in_doubt = self.doubtful_point if self.commas > self.points else self.doubtful_comma
            return majority(self.points, self.commas, in_doubt)
        if self.doubtful_comma and self.doubtful_point:
            return self.doubtful_comma
        doubt = self.doubtful_comma or (None if trust_points and not self.whole else self.doubtful_point)
        if doubt is None:
            return False
        # Beside "950", "5,000" is no decimal: a program pads every number to three places, or none.
        return doubt is self.doubtful_point if self.bare and (self.padded or self.whole) else doubt


def has_marks(cells: pl.Series) -> bool:
    """Whether some cell has a comma or a second point among its digits, which only its column can explain."""
    return bool(cells.str.contains(r",[0-9]|\.[0-9]+\.[0-9]").any())


def shows_decimal_point(cells: pl.Series) -> bool:
    return bool(cells.head(1000).str.contains(_PLAIN_DECIMAL).any())


def has_doubtful_points(cells: pl.Series) -> bool:
    """Whether some cell is like `1.234`, and none near the top shows that the point is a decimal point."""
    return not shows_decimal_point(cells) and bool(cells.str.contains(r"[0-9]\.[0-9]{3}").any())


def respell_numbers(cells: pl.Series, *, decimal_comma: bool) -> pl.Series:
    """Each number with a decimal point and no separators. Other cells are left as they are."""
    if cells.str.contains("−", literal=True).any():
        cells = cells.str.replace("−", "-", literal=True)
    if not cells.str.contains(f"[0-9]{_GAP}[0-9]|[,{'.' if decimal_comma else ''}][0-9]").any():
        return cells
    if decimal_comma and cells.str.contains(r"\A-?[0-9]+(?:,[0-9]+)?\z").all():
        return cells.str.replace(",", ".", literal=True)
    digits = pl.col("digits")
    mark, pattern = (",", _WITH_COMMA) if decimal_comma else (".", _WITH_POINT)
    plain = digits.str.replace_all(f"[^0-9{mark}]", "").str.replace(",", ".", literal=True)
    respelled = pl.when(digits.str.contains(pattern)).then(pl.concat_str("before", plain, "after"))
    parts = cells.str.extract_groups(_PARTS).struct.unnest()
    return parts.select(respelled.otherwise(cells).alias(cells.name)).to_series()


def whole_numbers(cells: pl.Series) -> pl.Series:
    """`5.0` and `1.200e3` as integers. `1.2E+11` is left: it is what a spreadsheet makes of a long id."""
    cells = cells.str.replace(r"\A([-+]?[0-9]+)\.0+\z", "$1")
    parts = cells.str.extract_groups(r"\A[-+]?[0-9]\.?(?<decimals>[0-9]*)[eE]\+?(?<exponent>[0-9]{1,2})\z")
    exponent, value = pl.col("exponent").cast(pl.Int64), pl.lit(cells).cast(pl.Float64, strict=False)
    exact = (pl.col("decimals").str.len_bytes() >= exponent) & (exponent < 15) & (value == value.round())
    whole = pl.when(exact).then(value.cast(pl.Int64, strict=False).cast(pl.String)).otherwise(cells)
    return parts.struct.unnest().select(whole.alias(cells.name)).to_series()


def _doubt(cell: str | None, cells: pl.Series, lines: pl.Series) -> Doubt | None:
    if cell is None:
        return None
    point, comma = (respell_numbers(pl.Series([cell]), decimal_comma=comma)[0] for comma in (False, True))
    fix = "save the column without thousands separators, with more or fewer than three decimals if it has any"
    return Doubt(lines.filter(cells == cell)[0], cell, (point, comma), fix)
