import pytest


@pytest.fixture(scope="module")
def tiny_storage():
    """A few writes are enough to fold the log, and a few rows to fill a block of history."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("colonnade.features.write.changes.MAX_DELTAS", 3)
        patch.setattr("colonnade.features.storage.runs.BLOCK_ROWS", 4)
        yield
