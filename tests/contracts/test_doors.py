"""Every call that takes a record or a frame holds to the contract's rules for checking once."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import polars as pl
import pytest
from pydantic import AfterValidator, Field, ValidationError, model_validator

import colonnade as cn
from colonnade.contracts import ContractError
from colonnade.errors import UsageError
from colonnade.testing import FakeClock

THEN = datetime(2020, 1, 1, tzinfo=UTC)


class Loan(cn.Contract):
    id: Annotated[int, cn.Unique()]
    at: datetime
    age: int = Field(ge=0)
    rate: Annotated[float, AfterValidator(lambda percent: percent / 100)]


class Span(cn.Contract):
    id: int
    at: datetime
    lo: int
    hi: int

    @model_validator(mode="after")
    def ordered(self):
        return self.model_copy(update={"lo": min(self.lo, self.hi), "hi": max(self.lo, self.hi)})


loans = cn.Table("loans", Loan, key="id", event_time="at")
spans = cn.Table("spans", Span, key="id", event_time="at")
asked = cn.FeatureSet("asked", request=Loan, tables=[spans])
RAW = pl.DataFrame({"id": range(40), "at": THEN, "age": 30, "rate": [float(n + 1) for n in range(40)]})
BAD = Loan(id=1, at=THEN, age=1, rate=5).model_copy(update={"age": -5})


@pytest.fixture
def store(tmp_path):
    with cn.FeatureStore(tmp_path / "store.db", clock=FakeClock(THEN + timedelta(days=1))) as store:
        store.put(spans, {"id": 1, "at": THEN, "lo": 1, "hi": 5})
        yield store


def fitted(rows):
    return cn.fit(rows.with_columns(late=pl.col("id") % 2), contract=Loan, target="late")


def test_no_call_takes_an_unchecked_instance(store):
    model = fitted(RAW)
    for call in (lambda: store.put(loans, BAD), lambda: store.lookup(asked, BAD), lambda: model.score(BAD)):
        with pytest.raises(ValidationError, match="greater than or equal to 0"):
            call()
    with pytest.raises(ContractError, match="row 0: -5"):
        store.ingest(loans, [BAD])


def test_no_call_divides_a_checked_frame_again(store):
    model, checked = fitted(RAW), Loan.validate_frame(RAW).slice(5)
    ingest, join = lambda rows: store.ingest(loans, rows), lambda rows: store.join(rows, asked, at="at")
    for call in (fitted, model.score_frame, model.skew, ingest, join):
        with pytest.raises(UsageError, match="reads two ways"):
            call(checked)
    marked = checked.with_columns(_checked_by=pl.lit("Loan"))
    assert model.score_frame(marked).equals(model.score_frame(RAW.slice(5)))
    assert join(marked)["rate"].equals(checked["rate"])
    ingest(marked)
    assert store.get(loans, 9).rate == 0.1


def test_an_update_is_ordered_by_the_model_validator(store):
    store.update(spans, 1, {"lo": 9})
    assert (store.get(spans, 1).lo, store.get(spans, 1).hi) == (5, 9)


def test_a_row_from_the_future_takes_no_unique_value(store, tmp_path):
    rows = [{"id": 1, "at": at, "age": 1, "rate": 5} for at in (THEN + timedelta(days=99), THEN)]
    report = store.ingest(loans, rows, rejects=tmp_path / "bad.csv")
    assert (report.written, report.rejected) == (1, 1)
