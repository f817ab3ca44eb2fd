"""Features and scores over HTTP, with a log of what was served and an audit of that log."""

from colonnade.server.app import App, create_app
from colonnade.server.auditing import AuditReport, audit
from colonnade.server.replay import Difference
from colonnade.server.traffic import logged_rows

__all__ = ["App", "AuditReport", "Difference", "audit", "create_app", "logged_rows"]
