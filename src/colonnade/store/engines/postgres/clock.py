"""The database's clock, read with no round trip."""

from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from time import monotonic

from colonnade.errors import ColonnadeError

SET_EVERY_S = 60.0
SAMPLES = 3


class ServerClock:
    """This machine's steady clock, set by the server's now and then. Its wall clock is never used."""

    def __init__(self, ask_server: Callable[[], float], *, steady: Callable[[], float] = monotonic) -> None:
        self._steady = steady
        self._ask_server = ask_server
        self._offset_s, self._due_s = 0.0, steady() + SET_EVERY_S
        self.setting: Thread | None = None
        """Asks the server, so that reads from an online copy go on while that is away."""
        self._set()

    def __call__(self) -> float:
        if self._steady() > self._due_s:
            self._due_s = self._steady() + SET_EVERY_S
            self.setting = Thread(target=self._try_to_set, name="colonnade-clock", daemon=True)
            self.setting.start()
        return self._steady() + self._offset_s

    def has_passed(self, server_time_s: float) -> None:
        """Never show a time before one that the server has already given."""
        self._offset_s = max(self._offset_s, server_time_s - self._steady())

    def _try_to_set(self) -> None:
        with suppress(ColonnadeError):
            self._set()

    def _set(self) -> None:
        _, self._offset_s = min(self._sample() for _ in range(SAMPLES))

    def _sample(self) -> tuple[float, float]:
        """A round trip's length, and the offset if the server answered halfway through it."""
        asked_s = self._steady()
        server_s = self._ask_server()
        answered_s = self._steady()
        return answered_s - asked_s, server_s - (asked_s + answered_s) / 2
