"""Error responses: the status for each exception, and the one shape of their bodies."""

import logging
from collections.abc import Mapping

from colonnade.contracts.json_spelling import as_json
from colonnade.errors import ColonnadeError, PersistenceError
from colonnade.features import ContractChangeError, KeyNotFoundError, ReadTooLargeError, TableNotFoundError
from colonnade.serving.checking import BadRequestError

logger = logging.getLogger("colonnade.server")

_STATUSES = (
    (TableNotFoundError, 404),
    (KeyNotFoundError, 404),
    (ContractChangeError, 409),
    (ReadTooLargeError, 413),
    (PersistenceError, 503),
    (ColonnadeError, 422),
)


class HttpError(ColonnadeError):
    """An error status and a message. For bad data, `refusal` has the values."""

    refusal: BadRequestError | None = None

    def __init__(self, message: str, status: int = 422, *, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers

    def body(self) -> bytes:
        return as_json({"error": str(self), "errors": self.refusal.values if self.refusal else ()})


def http_error_for(error: Exception) -> HttpError:
    if isinstance(error, HttpError):
        return error
    for kind, status in _STATUSES:
        if isinstance(error, kind):
            known = HttpError(str(error), status)
            if isinstance(error, BadRequestError):
                known.refusal = error
            return known
    logger.error("a request failed", exc_info=error)
    return HttpError(f"the server failed with {type(error).__name__}; its log has the traceback", 500)
