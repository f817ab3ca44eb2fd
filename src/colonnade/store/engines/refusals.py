"""The errors that all engines raise, in the same words."""

import os
import threading
from collections.abc import Hashable

from colonnade.errors import PersistenceError, UsageError
from colonnade.store.errors import ColumnFamilyNotFoundError, StoreNotFoundError


def no_store(where: object) -> StoreNotFoundError:
    return StoreNotFoundError(f"there is no store at {where}; check the location, or write to it first")


def dropped() -> ColumnFamilyNotFoundError:
    return ColumnFamilyNotFoundError("this column family has been dropped; create it again")


def closed(where: object) -> UsageError:
    return UsageError(f"{where} is closed; open it again")


def write_in_snapshot() -> UsageError:
    return UsageError("a snapshot only reads; write after it, or use transaction() instead")


def inside_block(action: str) -> UsageError:
    return UsageError(f"cannot {action} inside a transaction or snapshot; leave its block first")


def backup_in_transaction() -> UsageError:
    return UsageError("a backup cannot be made inside a transaction; make it afterwards")


def stamp_outside_transaction() -> UsageError:
    return UsageError("only a transaction has a commit; call stamp() inside transaction()")


def overwriting(path: object) -> UsageError:
    return UsageError(f"{path} exists, and a backup or copy never overwrites; name a new file")


def check_format(where: object, version: int, *, newest: int) -> None:
    if version > newest:
        raise PersistenceError(
            f"{where} has format {version}, and this Colonnade reads up to {newest}; upgrade Colonnade"
        )


class DeadlockCheck:
    """Entered before a store's write lock is taken. It refuses a thread that holds that lock already."""

    def __init__(self, store: Hashable, where: object) -> None:
        self._store, self._where = store, where

    def __enter__(self) -> None:
        writer = os.getpid(), threading.get_ident(), self._store
        if writer in _writers:
            raise UsageError(
                f"this thread is in a transaction on {self._where} through another object, "
                "so this write would wait for ever; use the same object, or end that transaction"
            )
        _writers.add(writer)

    def __exit__(self, *_: object) -> None:
        _writers.discard((os.getpid(), threading.get_ident(), self._store))


_writers: set[tuple[int, int, Hashable]] = set()
