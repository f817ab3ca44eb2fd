"""SQLite's failures, as errors that tell a user the cause and the fix."""

import shlex

import apsw

from colonnade.errors import PersistenceError

RESTORE = "restore it from a backup"

# apsw decodes text from the file as it reads, so damage can also surface as bad UTF-8.
FAILURES = (apsw.Error, UnicodeDecodeError)


def damaged(where: object, how: object) -> PersistenceError:
    return PersistenceError(f"{where} is damaged ({how}); {RESTORE}")


def bad_checksum(where: object) -> PersistenceError:
    return PersistenceError(
        f"{damaged(where, 'a page fails its checksum')}. If another SQLite tool made this file, or "
        f"was the last to close it, run {repair_command(where)}"
    )


def repair_command(where: object) -> str:
    return f"`colonnade repair --store {shlex.quote(str(where))}`"


def mixed(where: object) -> PersistenceError:
    return PersistenceError(
        f"{where} is a mix of two stores, as when a backup is copied beside an old log; "
        "use `colonnade restore BACKUP`"
    )


def unusable(where: object, why: object) -> PersistenceError:
    return PersistenceError(f"cannot use {where} ({why}); both it and its folder must be writable")


def busy(where: object) -> PersistenceError:
    return PersistenceError(f"another program has held {where} for too long; close it and retry")


def explained(error: Exception, where: object) -> PersistenceError:
    """What a failure of SQLite means to a user."""
    if isinstance(error, apsw.FullError):
        return PersistenceError(f"cannot write {where}: the disk is full; free some space and try again")
    if isinstance(error, apsw.ReadOnlyError | apsw.CantOpenError | apsw.PermissionsError):
        return unusable(where, error)
    if isinstance(error, apsw.BusyError):
        return busy(where)
    if isinstance(error, apsw.TooBigError):
        return PersistenceError(f"cannot write {where}: a blob is larger than 1 GB; write it in parts")
    if isinstance(error, apsw.IOError):
        if getattr(error, "extendedresult", None) == apsw.SQLITE_IOERR_DATA:
            return bad_checksum(where)
        return PersistenceError(f"cannot read or write {where} ({error}); check the disk and its free space")
    return damaged(where, error)
