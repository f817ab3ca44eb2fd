"""The one step that puts a request beside its features, for a lookup, a join and Feast's endpoints alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from colonnade.features.declarations.table import View

Stage = tuple[int, ...]
"""The positions of the views that can be read together, since the rows already hold their keys."""
Found = Iterable[Mapping[str, Any]]
"""What one view has for each row, by its source's names. A field that is left out is null."""


@dataclass(frozen=True)
class Assembly:
    """The order in which views are read, and the names that their fields take in the row.

    It holds plain values, so a worker needs none of the user's code.
    """

    stages: tuple[Stage, ...]
    columns: tuple[tuple[tuple[str, str], ...], ...]
    """For each view, its fields, each with its name in the row."""

    @classmethod
    def of(cls, views: Sequence[View]) -> Self:
        # A request holds every key, so one stage reads them all.
        return cls((tuple(range(len(views))),), tuple(tuple(view.columns.items()) for view in views))

    def fill(self, rows: Sequence[dict[str, Any]], read: Callable[[Stage], Iterable[Found]]) -> None:
        """Add the features to `rows`. `read` answers each view of a stage, by the keys in the rows so far.

        A caller that works by column passes one row, whose values are whole columns.
        """
        for stage in self.stages:
            for place, found in enumerate(read(stage)):
                columns = self.columns[stage[place]]
                for position, cells in enumerate(found):
                    row = rows[position]
                    for field, column in columns:
                        row[column] = cells.get(field)
