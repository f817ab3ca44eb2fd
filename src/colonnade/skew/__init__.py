"""Finds what a contract lets through: a changed sender, unit, category, null rate or distribution."""

from colonnade.skew.comparison import compare
from colonnade.skew.finding import Finding
from colonnade.skew.profile import Profile
from colonnade.skew.profiler import Profiler
from colonnade.skew.report import SkewReport

__all__ = ["Finding", "Profile", "Profiler", "SkewReport", "compare"]
