"""What every engine refuses, in the same words."""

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


def own_deadlock(where: object) -> UsageError:
    return UsageError(
        f"this thread is in a transaction on {where} through another object, "
        "so this write would wait for ever; use the same object, or end that transaction"
    )


def check_format(where: object, version: int, *, newest: int) -> None:
    if version > newest:
        raise PersistenceError(
            f"{where} has format {version}, and this Colonnade reads up to {newest}; upgrade Colonnade"
        )
