"""Copying a whole store from one location to another."""

import os
from contextlib import closing

from colonnade.errors import UsageError
from colonnade.paths import FilePath
from colonnade.store.engines import open_engine
from colonnade.store.engines.transfer import Copied, copy_to_engine, copy_to_new_file
from colonnade.store.engines.url import is_url, is_valkey


def copy_store(source: FilePath, target: FilePath) -> Copied:
    """Copy a whole store, with its history and commit times, to a new file or PostgreSQL keyspace."""
    if is_valkey(os.fspath(source)):
        raise UsageError(
            "Valkey has no snapshot to copy; copy the store that it serves, or use `colonnade cells save`"
        )
    with closing(open_engine(source, create=False)) as engine:
        if not is_url(os.fspath(target)):
            return copy_to_new_file(engine, os.fspath(target))
        with closing(open_engine(target)) as other:
            return copy_to_engine(engine, other)
