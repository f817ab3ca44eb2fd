from tests.contracts.files.conftest import save, small_blocks

__all__ = ["save", "small_blocks"]
