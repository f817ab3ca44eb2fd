"""Files that earlier releases wrote, with scikit-learn 1.9.1. Never rewrite them: add new ones."""

from pathlib import Path

import pytest
from pydantic import field_validator

from colonnade import Model
from colonnade.model import ContractDriftError
from tests.model.loans import REQUEST, Loan, loans

FORMATS = Path(__file__).parents[1] / "formats"


def test_a_default_model_of_version_1_still_scores_and_finds_skew():
    """Its trees are plain data, so this holds whatever becomes of scikit-learn."""
    model = Model.load(FORMATS / "model-1-forest.model", contract=Loan)
    assert (model.target, model.classes, model.rows) == ("default", (0, 1), 400)
    assert model.score(REQUEST).probability == pytest.approx(0.2965043941888975, rel=1e-12)
    today = loans(400, seed=1)
    findings = model.skew(today.with_columns(today["loan_amnt"] * 100)).findings
    assert [(finding.field, finding.kind) for finding in findings] == [("loan_amnt", "unit")]


def test_a_pipeline_of_version_1_still_scores():
    """If a later scikit-learn breaks this, users' saved estimators are refused too: bound it, or convert."""
    model = Model.load(FORMATS / "model-1-skops.model")
    assert model.score(REQUEST).prediction == pytest.approx(1630.262009228422, rel=1e-9)


def in_thousands(divisor=1000):
    class Scaled(Loan):
        @field_validator("loan_amnt")
        @classmethod
        def scale(cls, value):
            return value / divisor

    return Scaled


def test_a_forest_of_version_1_with_a_validator_is_brought_up_to_date_by_a_save(path):
    Model.load(FORMATS / "model-1-random-forest.model", contract=in_thousands()).save(path)
    model = Model.load(path, contract=in_thousands())
    assert (model.estimator, model.score(REQUEST).prediction) == (
        None,
        pytest.approx(1516.5291620190433, rel=1e-12),
    )
    with pytest.raises(ContractDriftError, match="loan_amnt"):
        Model.load(path, contract=in_thousands(100))


def test_trees_of_version_2_still_score_and_know_their_code():
    model = Model.load(FORMATS / "model-2-trees.model", contract=in_thousands())
    assert (model.positive, model.score(REQUEST).probability) == (
        0,
        pytest.approx(0.7034956058111025, rel=1e-12),
    )
    assert not model.skew(loans(400, seed=1)).findings
    with pytest.raises(ContractDriftError, match="loan_amnt"):
        Model.load(FORMATS / "model-2-trees.model", contract=in_thousands(100))


def test_a_pipeline_of_version_2_still_scores():
    model = Model.load(FORMATS / "model-2-skops.model")
    assert model.score(REQUEST).prediction == pytest.approx(1556.4559207508512, rel=1e-9)
