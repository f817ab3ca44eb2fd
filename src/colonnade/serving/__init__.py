"""Serving without HTTP: check a request, look it up, score it, log the answer, and audit the log."""

from colonnade.serving.auditing import AuditReport, Difference, audit
from colonnade.serving.traffic import logged_rows

__all__ = ["AuditReport", "Difference", "audit", "logged_rows"]
