"""Tools for your own tests: a fake clock, and Hypothesis strategies for the valid data of any contract."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from colonnade.errors import MissingExtraError
from colonnade.testing.clock import FakeClock

__all__ = ["FakeClock", "frames", "instances", "records"]

if TYPE_CHECKING:
    from colonnade.testing.strategies import frames, instances, records
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'colonnade.testing' has no attribute {name!r}")
        if find_spec("hypothesis") is None:
            raise MissingExtraError.needed_for(f"colonnade.testing.{name}", extra="testing")
        from colonnade.testing import strategies

        return getattr(strategies, name)
