"""A summary of errors that is kept up batch by batch."""

from dataclasses import replace

import polars as pl

from colonnade.contracts.frames.summary import EXAMPLES, MOST_WORDINGS, Problem, summarise


class RunningSummary:
    """Counts and first examples, so that data with nothing but errors takes no more memory than clean data.

    An example names its file unless that is `source`, the path that the user gave.
    """

    def __init__(self, source: str | None = None) -> None:
        self._source = source
        self._found: dict[tuple[str | None, str, str], Problem] = {}

    @property
    def problems(self) -> list[Problem]:
        return sorted(self._found.values(), key=lambda problem: -problem.count)

    def add(self, errors: pl.DataFrame) -> None:
        """Take in one batch's errors."""
        if errors.is_empty():
            return
        file = errors["file"][0] if "file" in errors.columns else self._source
        prefix = "" if file == self._source else f"{file}, "
        for problem in summarise(errors):
            key = problem.field, problem.type, problem.message
            # Messages that quote their value would make a new problem in every batch.
            alike = [known for known in self._found if known[:2] == key[:2]]
            if key not in alike and len(alike) >= MOST_WORDINGS:
                key = alike[0]
            before = self._found.get(key) or replace(problem, count=0, examples=[])
            examples = before.examples + [(prefix + place, value) for place, value in problem.examples]
            self._found[key] = replace(
                before, count=before.count + problem.count, examples=examples[:EXAMPLES]
            )
