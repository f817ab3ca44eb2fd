import pickle
from datetime import date, timedelta

import polars as pl
import pyarrow as pa
import pytest
from pydantic import ValidationError, field_validator

from colonnade import Contract, ContractError, FeatureSet, FeatureStore, Model, Table, fit
from colonnade.model import ContractDriftError, Score
from tests.model.loans import REQUEST, Loan, loans


def test_text_scores_as_the_number_that_it_spells(model):
    assert (
        model.score(REQUEST | {"annual_inc": "45000"}) == model.score(REQUEST) == model.score(Loan(**REQUEST))
    )


@pytest.mark.parametrize("change", [{"annual_inc": "forty-five"}, {"anual_inc": 1}, {"loan_amnt": True}])
def test_a_bad_record_is_refused_by_name(model, change):
    with pytest.raises(ValidationError, match=next(iter(change))):
        model.score(REQUEST | change)


def test_a_score_gives_the_positive_class_of_two_and_the_predicted_one_of_more():
    two = Score(0, {0: 0.75, 1: 0.25}, positive=1)
    assert (two.probability, two.as_dict()) == (0.25, {"prediction": 0, "probability": 0.25, "positive": 1})
    three = Score("a", {"a": 0.5, "b": 0.3, "c": 0.2})
    assert three.probability == 0.5
    assert list(three.as_dict()) == ["prediction", "probability_a", "probability_b", "probability_c"]


def test_scores_come_back_as_the_kind_of_frame_that_went_in(model):
    frame = loans(5)
    expected = model.score_frame(frame)
    from_pandas = model.score_frame(frame.to_pandas().set_axis(list("vwxyz")))
    assert from_pandas["probability"].to_dict() == dict(zip("vwxyz", expected["probability"], strict=True))
    from_arrow = model.score_frame(frame.to_arrow())
    assert isinstance(from_arrow, pa.Table)
    assert from_arrow.to_pylist() == expected.to_dicts()


def test_the_order_of_columns_does_not_matter(model):
    assert model.score_frame(loans()[:, ::-1]).equals(model.score_frame(loans()))


def test_nothing_scores_as_nothing(model):
    assert model.score_many([]) == []
    empty = model.score_frame(loans().clear())
    assert (empty.height, empty.schema) == (0, model.score_frame(loans(1)).schema)


def test_a_renamed_column_breaks_loudly(model):
    with pytest.raises(ContractError, match="annual_inc"):
        model.score_frame(loans().rename({"annual_inc": "annual_income"}))


@pytest.mark.parametrize("bad", [[1], [0, 3], [0, 1, 2, 3]])
def test_a_row_set_aside_scores_null_and_the_others_keep_their_places(model, tmp_path, bad):
    data = loans(4).with_columns(loan_amnt=pl.when(pl.col("id").is_in(bad)).then(-1).otherwise("loan_amnt"))
    with pytest.raises(ContractError):
        model.score_frame(data)
    expected = [
        (None, None, None) if at in bad else row for at, row in enumerate(model.score_frame(loans(4)).rows())
    ]
    assert model.score_frame(data, rejects=tmp_path / "aside.csv").rows() == expected


def test_a_model_survives_pickling(model, path):
    model.save(path)
    for each in (model, Model.load(path)):
        assert pickle.loads(pickle.dumps(each)).score(REQUEST) == model.score(REQUEST)
    assert repr(model) == "<Model of default from Loan: classification, 400 rows>"


def test_a_loaded_model_finds_skew_against_its_training_rows(path):
    fit(loans(2000), contract=Loan, target="default").save(path)
    model, today = Model.load(path), loans(2000, seed=1)
    assert not model.skew(today).findings
    findings = model.skew(today.with_columns(pl.col("loan_amnt") * 100)).findings
    assert [(finding.field, finding.kind) for finding in findings] == [("loan_amnt", "unit")]


class Request(Contract):
    shop: int
    cents: float

    @field_validator("cents")
    @classmethod
    def to_dollars(cls, value):
        return value / 100


class Shop(Contract):
    shop: int
    opened: date
    rate: float

    @field_validator("rate")
    @classmethod
    def to_share(cls, value):
        return value / 100


def test_a_served_row_scores_as_its_training_row_with_each_validator_run_once(clock, path):
    shops = Table("shops", Shop, key="shop", event_time="opened", ttl=timedelta(days=99_999))
    risk = FeatureSet("risk", request=Request, tables=[shops])
    labels = [
        {"shop": n % 5, "cents": n * 100, "at": date(2011, 1, 1), "y": n + n % 5 * 9.5} for n in range(50)
    ]
    with FeatureStore(clock=clock) as store:
        store.ingest(shops, [{"shop": n, "opened": date(2010, 1, 1), "rate": n * 100} for n in range(5)])
        training = store.join(labels, risk, at="at")
        served = store.lookup(risk, {"shop": 4, "cents": 3400})
    fitted = fit(training, contract=risk.contract, target="y")
    fitted.save(path)
    model = Model.load(path)

    assert (served.row.cents, served.row.rate, model.feature_set) == (34, 4, "risk")
    assert model.score(served.row).as_dict() == fitted.score_frame(training).row(34, named=True)
    with pytest.raises(ValidationError, match="rate"):
        model.score({"shop": 4, "cents": 3400})
    with pytest.raises(ContractDriftError, match=r'(?s)rate.*look the request up in "risk"'):
        model.score(Request(shop=4, cents=3400))
