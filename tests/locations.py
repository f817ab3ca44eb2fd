"""Fixtures that run one test on each engine. A server starts when a test first needs it."""

import shutil
from itertools import count

import pytest

from tests.servers import Postgres, Valkey

_serial = count()


def needs(server):
    """Skip the test unless this kind of server can be started."""
    if absent := [program for program in server.programs if not shutil.which(program)]:
        pytest.skip(f'{absent[0]} is not on PATH; run: export PATH="$(.ci/services):$PATH"')
    return server


def new_keyspace_on(server):
    return f"{server.url}?keyspace=test_{next(_serial)}"


@pytest.fixture(scope="session")
def postgres():
    with needs(Postgres)() as server:
        yield server


@pytest.fixture(scope="session")
def valkey():
    with needs(Valkey)() as cluster:
        yield cluster


class Locations:
    """Gives empty locations on one engine: as many as a property or a state machine asks for."""

    def __init__(self, request):
        self.engine = request.param
        self.is_service = self.engine != "file"
        self._folder = request.getfixturevalue("tmp_path_factory").mktemp(self.engine)
        self._server = request.getfixturevalue(self.engine) if self.engine in ("postgres", "valkey") else None
        self._online = request.getfixturevalue("valkey") if self.engine == "online" else None

    def new(self):
        return new_keyspace_on(self._server) if self._server else str(self._folder / f"{next(_serial)}.db")

    def new_store(self):
        """The arguments of a `FeatureStore`."""
        return {"location": self.new(), "online": self._online and new_keyspace_on(self._online)}


def _engines(*services):
    return ["file", *(pytest.param(name, marks=pytest.mark.service) for name in services)]


@pytest.fixture(scope="session", params=_engines("postgres", "valkey"))
def keyspace_locations(request):
    return Locations(request)


@pytest.fixture(scope="session", params=_engines("postgres", "online"))
def store_locations(request):
    """A file, PostgreSQL, and a file with an online copy in Valkey."""
    return Locations(request)


@pytest.fixture
def location(keyspace_locations):
    return keyspace_locations.new()


@pytest.fixture
def store_arguments(store_locations):
    return store_locations.new_store()
