import pytest

from colonnade.contracts.files import inputs, json_records


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """A few lines make a batch, so that small files cross every boundary that large ones do."""
    monkeypatch.setattr(inputs, "BLOCK_BYTES", 32)
    monkeypatch.setattr(json_records, "BATCH_BYTES", 150)
