"""A progress line for long work, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_FOR_S = 1.0


@contextmanager
def progress(
    doing: str, *, total: int | None = None, unit: str = "rows"
) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with each amount of work that is done."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda _amount: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=doing, total=total, unit=f" {unit}", unit_scale=True, delay=QUIET_FOR_S, leave=False
    ) as bar:
        yield bar.update
