from tests.contracts.files.conftest import save

__all__ = ["save"]
