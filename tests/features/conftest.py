import pytest

from colonnade import FeatureStore


@pytest.fixture
def store(store_arguments, clock):
    """A store on each engine."""
    with FeatureStore(**store_arguments, clock=clock) as store:
        yield store


@pytest.fixture
def memory(clock):
    """A store for tests of what does not depend on the engine."""
    with FeatureStore(clock=clock) as store:
        yield store


@pytest.fixture
def on_file(tmp_path, clock):
    (tmp_path / "store").mkdir()
    with FeatureStore(tmp_path / "store" / "features.db", clock=clock) as store:
        yield store


@pytest.fixture
def tiny(monkeypatch):
    """Shrinks every budget, so that hundreds of rows are cut, spilled, folded and merged as millions are."""
    for name, value in {
        "storage.columns.PAGE_BYTES": 500,
        "storage.history.RANGE_BYTES": 4000,
        "write.staging.SORT_BYTES": 3000,
        "join.run.SPILL_BYTES": 5000,
        "join.plan.CHUNK_BYTES": 8000,
        "storage.runs.BLOCK_ROWS": 16,
        "write.changes.MAX_DELTAS": 8,
    }.items():
        monkeypatch.setattr(f"colonnade.features.{name}", value)


@pytest.fixture
def blobs_read(monkeypatch):
    """Call it with a store, and it returns a list that gathers the position of each blob that is read."""

    def watch(store):
        positions, read_blobs = [], store.engine.read_blobs

        def counting(family, wanted):
            positions.extend(wanted)
            return read_blobs(family, wanted)

        monkeypatch.setattr(store.engine, "read_blobs", counting)
        return positions

    return watch
