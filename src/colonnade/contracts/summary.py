"""Many errors as a few lines that a person can act on."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from textwrap import wrap
from typing import Any, NamedTuple

import polars as pl

from colonnade.contracts.messages import EXAMPLES, LONGEST_SHOWN, place_of, shown
from colonnade.phrases import aligned, counted, printable

MOST_PROBLEMS_SHOWN = 12
_PROBLEM_WIDTH = 40
_PROBLEM_LINES = 5
_MOST_WORDINGS = 3
_NOT_TEXT = r"-?[0-9.]+(e[+-]?[0-9]+)?|True|False|nan|-?inf"

#: Says where an error is, from its row and its line.
Placer = Callable[[int, int | None], str]


class Example(NamedTuple):
    """One error, as shown: "line 212", '"forty-five"', and why."""

    place: str
    value: str
    message: str


@dataclass(frozen=True)
class ErrorGroup:
    """The errors of one type in one field, with the first one's message."""

    field: str | None
    type: str
    message: str
    count: int
    examples: list[Example]

    @property
    def reasons(self) -> dict[str, list[Example]]:
        """The examples by their message, so that none is shown under another's."""
        reasons: dict[str, list[Example]] = {}
        for example in self.examples:
            reasons.setdefault(example.message, []).append(example)
        return reasons or {self.message: []}

    @property
    def more(self) -> int:
        """How many errors the examples leave out."""
        return self.count - len(self.examples) if self.examples else 0


def summarise(errors: pl.DataFrame, *, place: Placer = place_of) -> list[ErrorGroup]:
    """The most frequent first. The items of a list count together, as `embedding[]`."""
    field, message = pl.col("field"), pl.col("message")
    is_row = pl.col("row").is_not_null()
    errors = errors.with_columns(
        pl.when(is_row).then(field.str.replace_all(r"\.\d+\b", "[]")).otherwise(field)
    )
    # Messages that quote their value would each make a problem of their own.
    wording = pl.when(message.n_unique().over("field", "type") <= _MOST_WORDINGS).then(message)
    places = [name for name in ("row", "line", "file") if name in errors.columns]
    is_example = is_row & (pl.col("wording").is_not_null() | message.is_first_distinct())
    groups = (
        errors.with_columns(wording=wording)
        .group_by("field", "type", "wording", maintain_order=True)
        .agg(
            message.first(),
            pl.len(),
            examples=pl.struct("value", "message", *places).filter(is_example).head(EXAMPLES),
        )
    )
    several_files = "file" in places and errors["file"].n_unique() > 1
    return [
        ErrorGroup(name, kind, text, count, [_example(name, first, several_files, place) for first in firsts])
        for name, kind, _, text, count, firsts in groups.sort(
            "len", descending=True, maintain_order=True
        ).rows()
    ]


def _example(field: str | None, error: dict[str, Any], several_files: bool, placer: Placer) -> Example:
    place = placer(error["row"], error.get("line"))
    value = error["value"]
    if value is None:
        text = "null" if field else ""
    elif field is None and re.match(r"\w+=", value):
        # The values that a rule read.
        text = printable(value if len(value) <= 2 * LONGEST_SHOWN else f"{value[: 2 * LONGEST_SHOWN - 3]}...")
    else:
        text = shown(value).strip('"') if re.fullmatch(_NOT_TEXT, value) else shown(value)
    return Example(f"{printable(error['file'])}, {place}" if several_files else place, text, error["message"])


def table(problems: Sequence[ErrorGroup]) -> str:
    """The groups as aligned text, with their counts and examples."""
    rows = [("field", "problem", "count", "first rows and values")]
    for problem in problems[:MOST_PROBLEMS_SHOWN]:
        messages: list[str] = []
        examples: list[str] = []
        for reason, alike in problem.reasons.items():
            messages += [""] * (len(examples) - len(messages))
            examples += [""] * (len(messages) - len(examples))
            messages += _wrapped(printable(reason))
            examples += [f"{place}: {value}" if value else place for place, value, _ in alike]
        if problem.more:
            examples.append(f"and {problem.more:,} more")
        cells = [printable(problem.field or "(whole row)")[:40]], messages, [f"{problem.count:,}"], examples
        rows += zip_longest(*cells, fillvalue="")
    return aligned(rows) + _and_more(problems)


def report(contract: str, errors: pl.DataFrame) -> str:
    """What a `ContractError` prints."""
    problems = summarise(errors)
    files = errors["file"].unique().to_list() if "file" in errors.columns else []
    subject = files[0] if len(files) == 1 else "the data"
    if errors["row"].has_nulls():
        lines = [f"  {shown(problem.field)}: {problem.message}" for problem in problems[:MOST_PROBLEMS_SHOWN]]
        return "\n".join([f"the columns of {subject} do not fit {contract}", *lines]) + _and_more(problems)
    count = errors["row"].n_unique()
    return f"{counted(count, 'row')} of {subject} failed {contract}\n{table(problems)}"


def _and_more(problems: Sequence[ErrorGroup]) -> str:
    more = len(problems) - MOST_PROBLEMS_SHOWN
    return f"\n  and {counted(more, 'more problem')}" if more > 0 else ""


def _wrapped(text: str) -> list[str]:
    return wrap(text, _PROBLEM_WIDTH, max_lines=_PROBLEM_LINES, placeholder=" ...", break_on_hyphens=False)


class RunningSummary:
    """Counts and first examples, so that data with nothing but errors takes no more memory than clean data.

    An example names its file unless that is `source`, the path that the user gave.
    """

    def __init__(self, source: str | None = None) -> None:
        self._source = source
        self._found: dict[tuple[str | None, str, str], ErrorGroup] = {}

    @property
    def problems(self) -> list[ErrorGroup]:
        return sorted(self._found.values(), key=lambda problem: -problem.count)

    def add(self, errors: pl.DataFrame, *, place: Placer = place_of) -> None:
        """Take in one batch's errors."""
        if errors.is_empty():
            return
        file = errors["file"][0] if "file" in errors.columns else self._source
        prefix = "" if file == self._source else f"{file}, "
        for problem in summarise(errors, place=place):
            key = problem.field, problem.type, problem.message
            # Messages that quote their value would make a new problem in every batch.
            alike = [known for known in self._found if known[:2] == key[:2]]
            if key not in alike and len(alike) >= _MOST_WORDINGS:
                key = alike[0]
            before = self._found.get(key) or replace(problem, count=0, examples=[])
            examples = before.examples + [e._replace(place=prefix + e.place) for e in problem.examples]
            firsts = {each.message: each for each in reversed(examples)}.values()
            examples.sort(key=lambda each: each not in firsts)
            self._found[key] = replace(
                before, count=before.count + problem.count, examples=examples[:EXAMPLES]
            )
