"""Serving without HTTP: check a request, look it up, score it, log the answer, and audit the log."""

from colonnade.serving.auditing import AuditReport, Difference, audit
from colonnade.serving.checking import BadRequestError
from colonnade.serving.scoring import Scored, Scorer
from colonnade.serving.traffic import logged_rows

__all__ = ["AuditReport", "BadRequestError", "Difference", "Scored", "Scorer", "audit", "logged_rows"]
