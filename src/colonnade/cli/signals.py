"""Ctrl-C, SIGTERM and SIGHUP: a command unwinds, so that its drafts go, and then ends by that signal."""

import atexit
import gc
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

# Until then a second signal is taken for an echo of the first, and does not cut the unwinding short.
UNWIND_S = 5
REMIND_EVERY_S = 0.2


class Signals:
    """Turns the first signal to stop into a `SystemExit` in the main thread."""

    def __init__(self) -> None:
        self._number: int | None = None
        self._since_s = 0.0
        self._ending = False

    def listen(self) -> None:
        """Take over the process's signals, apart from any that its parent has it ignore."""
        atexit.register(self._end)  # The first to be registered runs last.
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._handle)
        if hasattr(signal, "pthread_kill"):
            heard, told = socket.socketpair()
            told.setblocking(False)
            signal.set_wakeup_fd(told.detach(), warn_on_full_buffer=False)
            threading.Thread(target=self._remind, args=[heard], name="colonnade-signals", daemon=True).start()

    def exit_if_stopped(self) -> None:
        """Call it as a command ends: a library may have turned the `SystemExit` into an error of its own."""
        self._ending = True
        if self._number is not None:
            raise SystemExit(128 + self._number)

    def _handle(self, number: int, _frame: object) -> None:
        first = self._note(number)
        # Polars raises a KeyboardInterrupt of its own, and this is called while that one unwinds.
        if self._ending or _is_unwinding():
            if number == signal.SIGINT and time.monotonic() - self._since_s > UNWIND_S:
                self._die()
        else:
            raise SystemExit(128 + first)

    def _note(self, number: int) -> int:
        if self._number is None:
            self._number, self._since_s = number, time.monotonic()
        return self._number

    def _remind(self, heard: socket.socket) -> None:
        """Wake the main thread: a signal may reach another, and Polars has waits resume after Ctrl-C."""
        while (number := heard.recv(1)[0]) not in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            pass
        # A server has taken the signals over, to finish its requests first.
        while not self._ending and signal.getsignal(signal.SIGTERM) == self._handle:
            self._note(number)
            time.sleep(REMIND_EVERY_S)
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        heard.detach()  # If it were closed, Python would report a broken pipe at the next signal.

    def _end(self) -> None:
        if self._number is not None:
            gc.unfreeze()
            gc.collect()  # A suspended generator removes its draft when it is collected.
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            self._die()

    def _die(self) -> None:
        """A shell leaves its loop only if the signal itself ended the command. It shows 128 + the number."""
        if self._number is not None and sys.platform != "win32":
            signal.signal(self._number, signal.SIG_DFL)
            signal.raise_signal(self._number)


def _is_unwinding() -> bool:
    error = sys.exception()
    while isinstance(error, Exception):
        error = error.__context__
    return error is not None
