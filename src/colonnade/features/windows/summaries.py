"""Exact summaries of a column's values, and the features that are finished from them.

Each function takes some loose `values`, and the `parts` that summarise others. So one rule summarises a leaf,
summarises a branch and answers a window, and none depends on the order of its inputs.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import MAX_PREC, Decimal, localcontext
from functools import partial
from itertools import chain
from math import copysign, fsum, isfinite
from typing import Any

from colonnade.contracts import ValueType
from colonnade.features.declarations.definition import FunctionName, Window
from colonnade.features.windows import exact
from colonnade.features.windows.exact import Exact

Parts = Mapping[str, Collection[Any]]
"""Summaries, by their measure. That of "distinct" is one set of values."""
Rule = Callable[[list[Any], Parts], Any]

MEASURES: dict[FunctionName, tuple[str, ...]] = {
    "count": ("count",),
    "distinct": (),
    "sum": ("sum",),
    "mean": ("count", "sum"),
    "std": ("count", "sum", "squares"),
    "min": ("min",),
    "max": ("max",),
    "last": ("last",),
    "since_last": ("last",),
}
"""What a branch must hold of a column for each function."""
NO_PARTS: Parts = dict.fromkeys(chain(["distinct"], *MEASURES.values()), ())

# A looser writer may store an infinity. That must fail the reads that meet it, and never the write.
_TOO_LARGE: Exact = (1, 4096)


def summary_rule(measure: str, kind: str) -> Rule:
    """What makes one summary. A sum is a few floats that add up to it exactly, or else an `Exact` as text."""
    if measure == "sum":
        return partial(_sum_part, kind)
    if measure == "squares":
        return lambda values, parts: _text(_squares(kind, values, parts))
    return {"count": _count, "min": _least, "max": _greatest, "last": _latest}[measure]


def summary_type(measure: str, key: type, cell: type) -> Any:
    event = tuple[int, key, cell]  # type: ignore[valid-type]
    types = {"count": int, "sum": list[float] | str | None, "squares": str, "last": event | None}
    return types.get(measure, cell | None)


def feature_rule(window: Window, of: ValueType) -> Rule:
    """What gives a window's value. For `since_last`, that is the stored time of the latest row."""
    kind = of.kind
    total = partial(exact.total, of=of, feature=window.name)
    mean = partial(exact.mean, of=of, feature=window.name)
    std = partial(exact.std, of=of, feature=window.name)

    def float_sum(values: list[float], parts: Parts) -> Any:
        try:
            if isfinite(rounded := fsum(chain(values, *parts["sum"]) if parts["sum"] else values)):
                return rounded + 0.0
        except (OverflowError, ValueError, TypeError):
            pass
        return total(_sum(kind, values, parts))

    def float_mean(values: list[float], parts: Parts) -> Any:
        count = len(values) + sum(parts["count"])
        return float_sum(values, parts) / count if count else None

    rules: dict[str, Rule] = {
        "count": _count,
        "distinct": lambda values, parts: (
            len(parts["distinct"]) + len(set(values).difference(parts["distinct"]))
        ),
        "sum": lambda values, parts: total(_sum(kind, values, parts)),
        "mean": lambda values, parts: mean(_count(values, parts), _sum(kind, values, parts)),
        "std": lambda values, parts: std(
            _count(values, parts), _sum(kind, values, parts), _squares(kind, values, parts)
        ),
        "min": _least,
        "max": _greatest,
        "last": lambda _values, parts: max(parts["last"])[2] if parts["last"] else None,
        "since_last": lambda _values, parts: max(parts["last"])[0] if parts["last"] else None,
    }
    if kind == "float":
        rules |= {"sum": float_sum, "mean": float_mean}
    return rules[window.function]


def _count(values: list[Any], parts: Parts) -> int:
    return len(values) + sum(parts["count"])


def _extreme(choose: Callable[..., Any], measure: str) -> Rule:
    def extreme(values: list[Any], parts: Parts) -> Any:
        if parts[measure]:
            values = [*values, *parts[measure]]
        if not values:
            return None
        if not (chosen := choose(values)) and type(chosen) is float:
            # 0.0 equals -0.0, so the first of them would win.
            return choose([value for value in values if not value], key=partial(copysign, 1))
        return chosen

    return extreme


_least, _greatest = _extreme(min, "min"), _extreme(max, "max")


def _latest(_values: list[Any], parts: Parts) -> Any:
    return max(parts["last"], default=None)


def _sum_part(kind: str, values: list[Any], parts: Parts) -> list[float] | str | None:
    """`None` for a sum of zero."""
    if kind == "float":
        return _float_terms(values, parts) or None
    return _text(total) if (total := _sum(kind, values, parts))[0] else None


def _float_terms(values: list[float], parts: Parts) -> list[float] | str:
    """The rounded sum, then the rounded remainder, and so on until nothing remains."""
    rest = [*chain(values, *parts["sum"])]
    terms: list[float] = []
    try:
        while isfinite(term := fsum(rest)):
            if not term:
                return terms
            terms.append(term)
            rest.append(-term)
    except (OverflowError, ValueError, TypeError):  # The last is for a part that is text.
        pass
    floats = chain(values, *(part for part in parts["sum"] if not isinstance(part, str)))
    texts = (part for part in parts["sum"] if isinstance(part, str))
    return _text(_added("float", [*map(_of_float, floats), *map(_parsed, texts)]))


def _sum(kind: str, values: list[Any], parts: Parts) -> Exact:
    if kind != "float":
        return _added(kind, [_exact_sum(kind, values), *map(_parsed, parts["sum"])])
    terms = _float_terms(values, parts)
    return _parsed(terms) if isinstance(terms, str) else _added(kind, list(map(_of_float, terms)))


def _squares(kind: str, values: list[Any], parts: Parts) -> Exact:
    if kind == "float":
        squares = _float_squares(values)
    else:
        squares = [_exact_sum(kind, (value * value for value in values))]
    return _added(kind, [*squares, *map(_parsed, parts["squares"])])


def _float_squares(values: list[float]) -> list[Exact]:
    """One term for each denominator, of which there are few."""
    sums: dict[int, int] = defaultdict(int)
    try:
        for numerator, denominator in map(float.as_integer_ratio, values):
            sums[denominator] += numerator * numerator
    except (OverflowError, ValueError, TypeError):
        return [(integer * integer, 2 * exponent) for integer, exponent in map(_of_float, values)]
    return [(total, 2 - 2 * denominator.bit_length()) for denominator, total in sums.items()]


def _exact_sum(kind: str, values: Iterable[Any]) -> Exact:
    """Of ints, bools or decimals."""
    if kind != "decimal":
        return sum(values), 0
    with localcontext(prec=MAX_PREC):
        total = sum(values, Decimal(0))
        exponent = int(total.as_tuple().exponent)
        return int(total.scaleb(-exponent)), exponent


def _of_float(value: float) -> Exact:
    if not isfinite(value):
        return _TOO_LARGE
    numerator, denominator = value.as_integer_ratio()
    return numerator, 1 - denominator.bit_length()


def _added(kind: str, terms: Sequence[Exact]) -> Exact:
    least = min([exponent for _integer, exponent in terms], default=0)
    if kind == "decimal":
        return sum([integer * 10 ** (exponent - least) for integer, exponent in terms]), least
    return sum([integer << (exponent - least) for integer, exponent in terms]), least


def _text(number: Exact) -> str:
    """MessagePack has no integer of over 64 bits."""
    return "{:x} {}".format(*number)


def _parsed(text: str) -> Exact:
    integer, exponent = text.split()
    return int(integer, 16), int(exponent)
