"""Files that version 0.1.0 wrote, with scikit-learn 1.9.1. Never rewrite them: add new ones."""

from pathlib import Path

import pytest

from colonnade import Model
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
