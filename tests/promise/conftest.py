import pytest

from colonnade.features.windows.group import Sizes


@pytest.fixture
def tiny_storage():
    """A few writes are enough to fold the log, and a few rows to fill a block or split a group's tree."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("colonnade.features.write.changes.MAX_DELTAS", 3)
        patch.setattr("colonnade.features.storage.runs.BLOCK_ROWS", 4)
        patch.setattr("colonnade.features.windows.group.SIZES", Sizes(tail=1, leaf=2, branch=2))
        patch.setattr("colonnade.features.windows.keeping.MAX_WAITING_EVENTS", 5)
        patch.setattr("colonnade.features.windows.keeping.GROUPS_PER_WRITE", 2)
        yield
