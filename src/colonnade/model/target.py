"""The column that a model learns: whether it holds classes or amounts, and which classes."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from colonnade.model.errors import TargetError

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from polars import Series

Task = Literal["classification", "regression"]
Label = bool | int | str

# Left to guess, whole numbers with more values than this are amounts, and such text is a mistake.
MAX_GUESSED_NUMBERED_CLASSES = 20
MAX_GUESSED_NAMED_CLASSES = 100
MAX_CLASSES = 1000


class Target(msgspec.Struct, frozen=True):
    """The column that a model predicts, and its classes if it has any."""

    name: str
    classes: tuple[Label, ...] = ()  # in order; none for regression
    chosen: Label | None = None  # the positive class, if one was named

    @classmethod
    def learn(cls, values: Series, task: Task | None) -> Target:
        values = _plain(values)
        distinct = values.unique().sort()
        if len(distinct) == 1:
            raise TargetError(f'the target "{values.name}" is {distinct[0]!r} in every row: nothing to learn')
        if (task or _guess_task(distinct, rows=len(values))) == "regression":
            return cls(values.name)
        if distinct.dtype.is_float() or len(distinct) > MAX_CLASSES:
            raise TargetError(
                f'the target "{values.name}" has {len(distinct):,} values, such as {distinct[-1]!r}, but '
                f"classes are up to {MAX_CLASSES:,} whole numbers, names or bools; else use regression"
            )
        # NumPy drops a text's trailing NULs, so an estimator would take two such classes for one.
        if odd := [label for label in distinct if isinstance(label, str) and label.endswith("\0")]:
            raise TargetError(f'the target "{values.name}" holds {odd[0]!r}; remove the NUL at its end')
        return cls(values.name, tuple(distinct))

    @property
    def task(self) -> Task:
        return "classification" if self.classes else "regression"

    @property
    def positive(self) -> Label | None:
        """Of two classes, the one whose probability a score gives."""
        if len(self.classes) != 2:
            return None
        return self.classes[1] if self.chosen is None else self.chosen

    def choosing(self, positive: Label | None) -> Target:
        """`positive` may be the class's text, as it is on a command line."""
        if positive is None:
            return self
        if len(self.classes) != 2:
            has = f"has {len(self.classes)} classes" if self.classes else "holds amounts"
            raise TargetError(f'positive picks one of two classes, but "{self.name}" {has}; leave it out')
        for label in self.classes:
            if positive in (label, str(label)) or (
                isinstance(label, bool) and positive == str(label).lower()
            ):
                return Target(self.name, self.classes, label)
        raise TargetError(
            f'positive is {positive!r}, which "{self.name}" never holds; choose one of {list(self.classes)}'
        )

    def truths(self, values: Series) -> NDArray[Any]:
        """The values as a predictor gives them: amounts, or each class's place (-1 if unknown)."""
        values = _plain(values)
        if self.classes:
            places = {label: place for place, label in enumerate(self.classes)}
            seen = {label: places.get(label, -1) for label in values.unique()}
            return values.replace_strict(seen).to_numpy()
        amounts = values.cast(float, strict=False)
        if not amounts.is_finite().fill_null(False).all():
            raise TargetError(_not_amounts(values.filter(~amounts.is_finite().fill_null(False))))
        return amounts.to_numpy()


def are_alike(classes: Collection[Label], others: Collection[Label]) -> bool:
    """Whether two models both predict amounts, and so have no classes, or classes that overlap."""
    return not (classes or others) or not set(classes).isdisjoint(others)


def _plain(values: Series) -> Series:
    """As bools, text, whole numbers or fractions. A 1.0 beside a pandas NaN is still the class 1."""
    if values.dtype.is_temporal() or values.dtype.is_nested() or values.dtype.is_object():
        raise TargetError(f'the target "{values.name}" holds {values.dtype}; use numbers, text or bools')
    if values.dtype.is_integer() or values.dtype.to_python() is bool:
        return values
    if not values.dtype.is_numeric():
        return values.cast(str)
    amounts = values.cast(float)
    whole = amounts.cast(int, strict=False)
    return whole if whole.eq_missing(amounts).all() else amounts


def _guess_task(distinct: Series, *, rows: int) -> Task:
    if distinct.dtype.is_numeric():
        few = len(distinct) <= max(2, min(MAX_GUESSED_NUMBERED_CLASSES, rows // 2))
        return "classification" if few and distinct.dtype.is_integer() else "regression"
    words = distinct.filter(distinct.cast(float, strict=False).is_null())
    if len(distinct) - len(words) > MAX_GUESSED_NUMBERED_CLASSES:
        if words.is_empty():
            return "regression"
        raise TargetError(_not_amounts(words))
    if len(distinct) > MAX_GUESSED_NAMED_CLASSES:
        raise TargetError(
            f'the target "{distinct.name}" has {len(distinct):,} different texts, such as {distinct[0]!r}; '
            'if these really are classes, set the task to "classification"'
        )
    return "classification"


def _not_amounts(values: Series) -> str:
    return (
        f'the target "{values.name}" holds {values[0]!r}, which is not a number; correct it or leave it empty'
    )
