"""Each case draws trials: a pair of frames, and the one fault that was planted in the second, if any."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from zlib import crc32

import numpy as np
import polars as pl
from numpy.random import Generator

from colonnade import compare
from tests.skew.public_sources import WEATHER_COLUMNS, Source, flights, loans, weather

ROWS = 5_000


@dataclass(frozen=True)
class Trial:
    source: Source
    reference: pl.DataFrame
    current: pl.DataFrame
    field: str | None = None
    kind: str | None = None
    factor: float | None = None


def split(random: Generator, rows: int = ROWS, current_rows: int = ROWS) -> Trial:
    source = (loans, flights)[random.integers(2)]()
    drawn = source.rows[random.choice(source.rows.height, rows + current_rows, replace=False)]
    return Trial(source, drawn.head(rows), drawn.tail(current_rows))


def planted(trial: Trial, column: pl.Series, kind: str | None, factor: float | None = None) -> Trial:
    return Trial(trial.source, trial.reference, trial.current.with_columns(column), column.name, kind, factor)


def changed(
    random: Generator, column: pl.Series, to: pl.Series, share: float, *, among: pl.Series
) -> pl.Series:
    """The column with that share of its rows changed, as far as `among` has enough."""
    candidates = among.arg_true().to_numpy()
    rows = random.choice(candidates, min(round(share * len(column)), len(candidates)), replace=False)
    return to.zip_with(pl.Series(np.isin(np.arange(len(column)), rows)), column).alias(column.name)


def any_of(random: Generator, trial: Trial, names: list[str]) -> pl.Series:
    return trial.current[str(random.choice(names))]


def between(random: Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def scaled(random: Generator, trial: Trial, factor: float, share: float) -> Trial:
    # A whole number has no hundredth, so only a float can be divided.
    floats = [name for name in trial.source.numbers if trial.current[name].dtype.is_float()]
    column = any_of(random, trial, trial.source.numbers if factor > 1 else floats)
    return planted(trial, changed(random, column, column * factor, share, among=column != 0), "unit", factor)


def times_100(random: Generator, share: float) -> Trial:
    return scaled(random, split(random), 100, share)


def any_unit(random: Generator) -> Trial:
    trial = split(random)
    factors = [12, 100, 1000] + ([1 / 12, 1 / 100, 1 / 1000] if trial.source is loans() else [])
    return scaled(random, trial, factors[random.integers(len(factors))], between(random, 0.01, 1))


def nulls(random: Generator, share: float | None = None) -> Trial:
    trial = split(random)
    column = any_of(random, trial, [each.name for each in trial.source.rows if not each.null_count()])
    share = share or between(random, 0.01, 1)
    column = changed(random, column, column.clear(len(column)), share, among=column.is_not_null())
    return planted(trial, column, "missing")


def new_category(random: Generator, share: float | None = None) -> Trial:
    trial = split(random)
    column = any_of(random, trial, trial.source.categories)
    new = pl.repeat("crypto", len(column), eager=True)
    column = changed(random, column, new, share or between(random, 0.005, 0.5), among=column.is_not_null())
    return planted(trial, column, "new_category")


def recased(random: Generator) -> Trial:
    """One value, that of a random row, is written in another case wherever it appears."""
    trial = split(random)
    column = any_of(random, trial, trial.source.categories)
    value = column[int(random.integers(len(column)))]
    other = value.title() if value.title() != value else value.swapcase()
    return planted(trial, column.replace(value, other), "new_category")


def as_text(random: Generator) -> Trial:
    trial = split(random)
    return planted(trial, any_of(random, trial, trial.source.numbers).cast(pl.String), "coercion")


def unchanged(random: Generator) -> Trial:
    return split(random, round(between(random, 200, 20_000)), round(between(random, 200, 20_000)))


def slight_shift(random: Generator) -> Trial:
    """A million rows a side. One column has 2% more of its upper half, and every float is 1% larger."""
    source = (loans, flights)[random.integers(2)]()
    column = source.rows[str(random.choice(source.numbers))]
    upper = (column >= column.median()).arg_true().to_numpy()
    rows = random.integers(source.rows.height, size=(2, 1_000_000))
    rows[1, :20_000] = random.choice(upper, 20_000)
    return Trial(source, source.rows[rows[0]], source.rows[rows[1]].with_columns(pl.col(pl.Float64) * 1.01))


def periods(source: Source, reference: int, current: int) -> Trial:
    return Trial(source, source.during(reference), source.during(current))


def real_shift(random: Generator) -> Trial:
    source = (loans, flights)[random.integers(2)]()
    pairs = list(permutations(source.period.unique().sort(), 2))
    return periods(source, *pairs[random.integers(len(pairs))])


def cents_in_a_real_shift(random: Generator) -> Trial:
    return scaled(random, periods(loans(), 2008, 2011), 100, 0.01)


def window(random: Generator) -> Trial:
    """5,000 requests from between an hour and a week, against 20,000 from the rest of the year."""
    source = weather()
    start = source.period[int(random.integers(len(source.period)))]
    inside = source.period.is_between(start, start + int(between(random, 1, 168)), closed="left")
    rest, served = source.rows.filter(~inside), source.rows.filter(inside)
    return Trial(
        source,
        rest[random.choice(rest.height, 20_000, replace=False)],
        served[random.integers(served.height, size=ROWS)],
    )


def window_times_100(random: Generator) -> Trial:
    """Three values seldom show which factor it is, so any finding in the field counts."""
    trial = window(random)
    column = any_of(random, trial, [name for name in WEATHER_COLUMNS if trial.current[name].sum()])
    return planted(trial, column * 100, None)


@dataclass(frozen=True)
class Case:
    title: str
    draw: Callable[[Generator], Trial]
    trials: int = 200
    # In a real shift there is much to find besides what was planted, so only `unit` findings are scored.
    units_only: bool = False
    # A field that really differs in this case, and so is not scored.
    unscored: str | None = None


CASES = {
    "times-100": Case("A column times 100", partial(times_100, share=1)),
    "cents": Case("1% of a column times 100", partial(times_100, share=0.01)),
    "nulls": Case("Nulls from 0% to 30%", partial(nulls, share=0.3)),
    "new-category": Case("A new category on 1% of rows", partial(new_category, share=0.01)),
    "recased": Case('"Car" for "car"', recased),
    "as-text": Case("Numbers sent as text", as_text),
    "any-unit": Case("1% to 100% of a column times or over 12, 100 or 1,000", any_unit),
    "any-nulls": Case("Nulls from 0% to between 1% and 100%", nulls),
    "any-category": Case("A new category on 0.5% to 50% of rows", new_category),
    "cents-shifted": Case(
        "1% times 100 in the loans of 2011, against 2008", cents_in_a_real_shift, 100, True
    ),
    "window-times-100": Case(
        "A looked-up column times 100, in a short window", window_times_100, unscored="origin"
    ),
    "window": Case("A short window of looked-up weather, unchanged", window, unscored="origin"),
    "unchanged": Case("Unchanged, 200 to 20,000 rows a side", unchanged),
    "slight": Case("A slight shift, a million rows a side", slight_shift, 10),
    "2008-2011": Case("The loans of 2008 against 2011", lambda _: periods(loans(), 2008, 2011), 1, True),
    "real-shift": Case("Two years of loans, or two months of flights", real_shift, 100, True),
}


def trials_of(name: str, seed: int, count: int) -> Iterator[Trial]:
    """Each trial has a seed of its own, so a short run is the start of a long one."""
    for index in range(count):
        yield CASES[name].draw(np.random.default_rng([seed, crc32(name.encode()), index]))


def ours(case: Case, trial: Trial) -> tuple[bool, list[str]]:
    """Whether the planted fault was found with its field, kind and factor, and what else was reported."""
    findings = compare(trial.source.contract, trial.reference, trial.current).findings
    scored = [each for each in findings if each.kind == "unit" or not case.units_only]
    scored = [each for each in scored if each.field != case.unscored]
    planted = (trial.field, trial.kind, trial.factor) if trial.kind else (trial.field,)
    others = [
        each.message for each in scored if (each.field, each.kind, each.factor)[: len(planted)] != planted
    ]
    return len(others) < len(scored), others
