"""Features and scores over HTTP. The endpoints are in `routes`, and their work is in `colonnade.serving`."""

from colonnade.server.app import App, create_app
from colonnade.serving import AuditReport, Difference, audit, logged_rows

__all__ = ["App", "AuditReport", "Difference", "audit", "create_app", "logged_rows"]
