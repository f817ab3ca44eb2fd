from contextlib import closing

import pytest

from colonnade.store.engines import open_engine


@pytest.fixture
def engine(location):
    with closing(open_engine(location)) as opened:
        yield opened


@pytest.fixture
def family(engine):
    return engine.create_family("rows")
