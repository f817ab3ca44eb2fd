"""Text that a spreadsheet would run as a formula gets an apostrophe in a CSV file, and loses it when read."""

import polars as pl

# Text that already starts with apostrophes gets one more, so that taking one off is always right.
_FORMULA = r"'*[=+\-@\t\r]"
_NEGATIVE_NUMBER = r"\A-[0-9]+(\.[0-9]+)?\z"


def guarded(texts: pl.Series) -> pl.Series:
    runs = texts.str.contains(rf"\A{_FORMULA}")
    if not runs.any():
        return texts
    runs &= ~texts.str.contains(_NEGATIVE_NUMBER)
    return ("'" + texts).zip_with(runs, texts).alias(texts.name)


def unguarded(texts: pl.Series) -> pl.Series:
    return texts.str.replace(rf"\A'({_FORMULA})", "$1") if texts.str.starts_with("'").any() else texts
