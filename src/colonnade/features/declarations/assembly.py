"""The one step that puts a request beside its features, for a lookup, a join and Feast's endpoints alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, Self

from colonnade.features.declarations.derived import END, NOW, Derived
from colonnade.features.declarations.table import View

Stage = tuple[int, ...]
"""The positions of the views that can be read together, since the rows already hold their keys."""
Found = Iterable[Mapping[str, Any]]
"""What one view has for each row, by its source's names. A field that is left out is null."""


@dataclass(frozen=True)
class Assembly:
    """The order in which views are read and features derived, and the names that they take in the row."""

    stages: tuple[Stage, ...]
    columns: tuple[tuple[tuple[str, str], ...], ...]
    """For each view, its fields, each with its name in the row."""
    derived: tuple[tuple[Derived, ...], ...]
    """What is derived before each stage, for its keys, and then what is derived after the last."""

    @classmethod
    def of(cls, views: Sequence[View]) -> Self:
        """For rows that hold every key, so that one stage reads all the views."""
        return cls((tuple(range(len(views))),), _columns_of(views), ((), ()))

    @classmethod
    def ordered(cls, views: Sequence[View], derived: Sequence[Derived]) -> Self:
        """For views whose keys may be features. It raises `graphlib.CycleError` if no order will do."""
        looked_up = {column: view.key for view in views for column in view.features}
        functions = {each.name: each for each in derived}
        needs = {**looked_up, **{each.name: tuple(each.reads) for each in derived}}
        order = list(TopologicalSorter(needs).static_order())
        # For each name, how many stages must have been read before a row has it.
        depths: dict[str, int] = {}
        for name in order:
            depths[name] = max(map(depths.__getitem__, needs.get(name, ())), default=0) + (name in looked_up)
        places = [max(depths.get(column, 0) for column in view.key) for view in views]
        count = max(places, default=0) + 1
        for_keys = {column for view in views for column in view.key}
        for name in reversed(order):
            for_keys.update(needs.get(name, ()) if name in for_keys else ())
        steps = {name: depths[name] if name in for_keys else count for name in order if name in functions}
        return cls(
            tuple(tuple(view for view, at in enumerate(places) if at == stage) for stage in range(count)),
            _columns_of(views),
            tuple(tuple(functions[name] for name in steps if steps[name] == at) for at in range(count + 1)),
        )

    @cached_property
    def reads_now(self) -> bool:
        return any(NOW in each.takes for step in self.derived for each in step)

    def of_stage(self, number: int) -> Self:
        """What reads one stage and derives nothing. It holds plain values, so a worker can run it."""
        return replace(self, stages=(self.stages[number],), derived=((), ()))

    def fill(
        self,
        rows: Sequence[dict[str, Any]],
        read: Callable[[Stage], Iterable[Found]],
        ends_us: Callable[[], Sequence[int]] = list,
    ) -> None:
        """Add the features to `rows`. `read` answers each view of a stage, by the keys in the rows so far.

        `ends_us` gives the time at which each row's windows end. A caller that derives nothing may work by
        column: it passes one row, whose values are whole columns.
        """
        derived = self.derived
        for number, stage in enumerate(self.stages):
            if derived[number]:
                self._derive(derived[number], rows, ends_us)
            for place, found in enumerate(read(stage)):
                columns = self.columns[stage[place]]
                for position, cells in enumerate(found):
                    row = rows[position]
                    for field, column in columns:
                        row[column] = cells.get(field)
        if derived[-1]:
            self._derive(derived[-1], rows, ends_us)

    def _derive(
        self, derived: Sequence[Derived], rows: Sequence[dict[str, Any]], ends_us: Callable[[], Sequence[int]]
    ) -> None:
        ends = ends_us() if self.reads_now else ()
        for position, row in enumerate(rows):
            if ends:
                row[END] = ends[position]
            for each in derived:
                row[each.name] = each.cell_in(row, position)
            row.pop(END, None)


def _columns_of(views: Sequence[View]) -> tuple[tuple[tuple[str, str], ...], ...]:
    return tuple(tuple(view.columns.items()) for view in views)
