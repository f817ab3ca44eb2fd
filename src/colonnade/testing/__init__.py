"""Tools for your own tests."""

from colonnade.testing.clock import FakeClock

__all__ = ["FakeClock"]
