"""The detectors, each of which looks for one cause of skew in one field.

To add a finding, write a function from a `FieldComparison` to its `Finding`s, and list it in `DETECTORS`.
Rule out chance with `field.test`. A new kind also goes in `Kind` and `_HARM`, in finding.py. The text, the
JSON and the page need no change.
"""

from collections.abc import Callable, Iterator

from colonnade.skew.detectors.arrivals import changed_defaults, changed_nulls, changed_type
from colonnade.skew.detectors.categories import changed_categories
from colonnade.skew.detectors.finding import FieldComparison, Finding
from colonnade.skew.detectors.numbers import changed_numbers
from colonnade.skew.detectors.shifts import changed_sizes, changed_times

# They run in this order, and each sees what the earlier ones left unexplained.
DETECTORS: tuple[Callable[[FieldComparison], Iterator[Finding]], ...] = (
    changed_type,
    changed_nulls,
    changed_defaults,
    changed_categories,
    changed_numbers,
    changed_times,
    changed_sizes,
)
