"""A disk that takes no more."""

from contextlib import contextmanager

import pytest


@contextmanager
def no_room():
    """A limit on file size fails this process's writes as a full disk does, and needs no privileges."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
