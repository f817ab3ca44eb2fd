"""Running an app on Granian, in worker processes that are replaced if they die."""

import gc
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from tempfile import TemporaryDirectory

from granian import Granian
from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels
from starlette.types import ASGIApp

from colonnade.errors import UsageError
from colonnade.server.access import refuse_open_network
from colonnade.server.errors import logger
from colonnade.serving.metrics import SHARED_FOLDER_VARIABLE
from colonnade.settings import Settings

DRAIN_S = 30
REPEAT_SIGNAL_S = 5
# How long a thread that scores or writes may keep a read waiting for the interpreter. Python's own is 5 ms.
SWITCH_INTERVAL_S = 0.0002


class _WakefulEvent(threading.Event):
    """An event whose wait wakes often: Python handles a signal only when the main thread next runs."""

    def wait(self, timeout: float | None = None) -> bool:
        while timeout is None and not super().wait(0.2):
            pass
        return super().wait(timeout or 0)


def claim_address(settings: Settings) -> Settings:
    """The settings with an address that is safe and free. Granian alone would share a port that is in use."""
    refuse_open_network(settings)
    try:
        family, _, _, _, address = min(
            socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        )
        with socket.create_server(address, family=family) as probe:
            host, port, *_ = probe.getsockname()
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise UsageError(
            f"cannot listen on {settings.host}, port {settings.port}: {reason}; change --port or --host"
        ) from None
    return settings.model_copy(update={"host": host, "port": port})


def run(build_app: Callable[[], ASGIApp], settings: Settings, *, announce: Callable[[str], None]) -> None:
    """Serve on a claimed address until SIGTERM. Each worker calls `build_app`, which is pickled for it."""
    address, port = settings.host, settings.port
    server = Granian(
        "colonnade",
        address=address,
        port=port,
        interface=Interfaces.ASGI,
        http=HTTPModes.http1,
        websockets=False,
        workers=settings.workers,
        respawn_failed_workers=True,
        log_level=LogLevels.warning,
        log_dictconfig={
            "handlers": {name: {"class": "logging.StreamHandler"} for name in ("console", "access")}
        },
    )
    # Neither attribute is documented. The tests that stop a real server by signal fail if either changes.
    server.main_loop_interrupt = _WakefulEvent()
    threading.Thread(target=_limit_draining, args=(lambda: server.interrupt_signal,), daemon=True).start()
    threading.Thread(target=_announce_when_listening, args=(address, port, announce), daemon=True).start()
    with _shared_metrics() if settings.workers > 1 else nullcontext():
        server.serve(target_loader=partial(_start_worker, build_app), wrap_loader=False)


def _announce_when_listening(address: str, port: int, announce: Callable[[str], None]) -> None:
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    while threading.main_thread().is_alive():
        try:
            socket.create_connection((reachable, port)).close()
        except OSError:
            threading.main_thread().join(0.05)
        else:
            announce(f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}")
            return


def _limit_draining(is_stopping: Callable[[], bool]) -> None:
    """Granian's own limit, on a busy machine, says that it killed workers that had stopped cleanly."""
    while not is_stopping():
        time.sleep(0.2)
    for _ in range(0, DRAIN_S, REPEAT_SIGNAL_S):
        time.sleep(REPEAT_SIGNAL_S)
        # A worker that was still starting may have lost the signal. One that is draining ignores another.
        for worker in multiprocessing.active_children():
            worker.terminate()
    for worker in multiprocessing.active_children():
        logger.warning("killing a worker that was still busy %s seconds after the signal to stop", DRAIN_S)
        worker.kill()


@contextmanager
def _shared_metrics() -> Iterator[None]:
    with TemporaryDirectory(prefix="colonnade-metrics-") as folder:
        os.environ[SHARED_FOLDER_VARIABLE] = folder
        try:
            yield
        finally:
            del os.environ[SHARED_FOLDER_VARIABLE]


def _start_worker(build_app: Callable[[], ASGIApp]) -> ASGIApp:
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    app = build_app()
    gc.freeze()  # Or each full collection would pause requests to walk all that was imported.
    return app


def _stop_with_parent() -> None:
    """Without this, killing the main process would leave its workers holding the port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
