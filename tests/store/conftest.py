import pytest

from colonnade.store import Keyspace
from tests.locations import Locations


class Memory:
    engine = "memory"
    is_service = False

    def new(self):
        return None


@pytest.fixture(
    scope="session",
    params=[
        "memory",
        "file",
        *(pytest.param(name, marks=pytest.mark.service) for name in ("postgres", "valkey")),
    ],
)
def places(request):
    """Gives empty locations in memory, and on each engine."""
    return Memory() if request.param == "memory" else Locations(request)


@pytest.fixture
def school(places, clock):
    with Keyspace(places.new(), clock=clock) as keyspace:
        yield keyspace


@pytest.fixture
def grades(school):
    return school.create_column_family("grades")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "school.db"


@pytest.fixture
def in_memory(clock):
    """A family, for tests of what happens before any engine is reached."""
    with Keyspace(clock=clock) as keyspace:
        yield keyspace.create_column_family("grades")
