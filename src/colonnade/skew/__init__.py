"""Finds what a contract lets through: a changed sender, unit, category, null rate or distribution.

`compare` summarises both sides (profile/), looks for each cause (detectors/), and shows the result (report/).
A new finding goes in detectors/.
"""

from colonnade.skew.comparison import compare
from colonnade.skew.detectors.finding import Finding
from colonnade.skew.profile.profiler import Profiler
from colonnade.skew.profile.profiles import Profile
from colonnade.skew.report.result import SkewReport

__all__ = ["Finding", "Profile", "Profiler", "SkewReport", "compare"]
