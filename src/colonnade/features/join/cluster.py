"""An executor on a Dask cluster, for `join(executor=)`."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager

from colonnade.errors import ColonnadeError, MissingExtraError
from colonnade.store.engines.url import redacted

CONNECT_TIMEOUT_S = 10
WORKERS_TIMEOUT_S = 60


class ClusterError(ColonnadeError):
    """The cluster could not be reached, or could not finish the work."""


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    """Yield an executor on the scheduler at `address`. Dask runs a lost worker's tasks again elsewhere."""
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise MissingExtraError.needed_for("--scheduler", extra="dask") from error

    where = f"the Dask scheduler at {redacted(address)}"
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"cannot reach {where}; give the address that it printed: tcp://HOST:8786"
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKERS_TIMEOUT_S)
        except TimeoutError as error:
            raise ClusterError(f"{where} has no workers; start some: dask worker ADDRESS") from error
        try:
            # A task reads the store and writes files, so the same call must not be answered from memory.
            yield client.get_executor(pure=False)  # type: ignore[no-untyped-call]
        except KilledWorker as error:
            raise ClusterError(
                f"one task killed several workers of {where}; give them more memory"
            ) from error
        except CancelledError as error:
            raise ClusterError(f"{where} went away or cancelled the work; run it again") from error
