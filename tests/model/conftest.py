import pytest
from threadpoolctl import threadpool_limits

from colonnade import fit
from tests.model.loans import Loan, loans


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    """On a few hundred rows, OpenMP's threads spend their time waiting for each other."""
    import lightgbm  # noqa: F401
    import sklearn.ensemble  # noqa: F401

    with threadpool_limits(1):
        yield


@pytest.fixture(scope="package")
def model():
    return fit(loans(), contract=Loan, target="default")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "loans.model"
