import hashlib
import io
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Annotated
from zipfile import ZipFile

import lightgbm
import msgspec
import numpy as np
import pytest
import sklearn
import skops.io
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field, create_model, field_validator
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from colonnade import Contract, Model, PersistenceError, Unit, fit
from colonnade.model import ContractDriftError, ContractNeededError, EstimatorError, UntrustedTypeError
from colonnade.model.predictors.tree import NODE
from tests.model.loans import REQUEST, Loan, loans


def saved(path, estimator, contract=Loan):
    model = fit(loans(), contract=contract, target="default", estimator=estimator)
    model.save(path)
    return model


def logistic(*steps):
    return make_pipeline(*steps, StandardScaler(), LogisticRegression())


HALVED = []


def halve(matrix):
    HALVED.append(len(matrix))
    return matrix / 2


@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeClassifier(),
        RandomForestClassifier(3),
        GradientBoostingClassifier(n_estimators=3),
        make_pipeline(StandardScaler(), HistGradientBoostingClassifier(max_iter=3)),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learns_estimators_load_with_no_trust(estimator, path):
    assert saved(path, estimator).score_frame(loans()).equals(Model.load(path).score_frame(loans()))


def test_a_default_model_loads_and_scores_with_no_user_code_polars_or_scikit_learn(model, path):
    model.save(path)
    script = (
        f"import sys, colonnade; print(colonnade.Model.load({str(path)!r}).score({REQUEST}).probability,"
        "{'polars', 'sklearn', 'skops', 'tests'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == f"{model.score(REQUEST).probability} set()\n"


def test_a_loaded_model_saves_the_same_file(model, path, tmp_path):
    model.save(path)
    Model.load(path).save(tmp_path / "again.model")
    assert (tmp_path / "again.model").read_bytes() == path.read_bytes()


def test_types_beyond_the_list_load_only_when_trusted(path):
    model = saved(
        path, VotingClassifier([("one", lightgbm.LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1))])
    )
    for trust in [(), ["light"], [lightgbm.Booster]]:
        with pytest.raises(UntrustedTypeError, match=r"--trust lightgbm\.sklearn\.LGBMClassifier"):
            Model.load(path, trust=trust)
    for trust in ["lightgbm", [lightgbm.Booster, "lightgbm.sklearn.LGBMClassifier"]]:
        assert Model.load(path, trust=trust).score(REQUEST) == model.score(REQUEST)


def test_a_function_of_the_users_is_not_run_until_trusted(path):
    model = saved(path, logistic(FunctionTransformer(halve)))
    HALVED.clear()
    with pytest.raises(UntrustedTypeError, match="halve"):
        Model.load(path)
    assert not HALVED
    loaded = Model.load(path, trust=[halve])
    assert HALVED
    assert loaded.score(REQUEST) == model.score(REQUEST)


@pytest.mark.parametrize(
    "estimator",
    [logistic(FunctionTransformer(lambda matrix: matrix)), DummyClassifier(strategy="stratified")],
)
def test_an_estimator_that_could_not_be_loaded_is_refused_at_the_save(path, estimator):
    with pytest.raises(EstimatorError, match="could not be saved and loaded again"):
        saved(path, estimator)
    assert not path.exists()


def test_an_estimator_that_scales_in_place_loads_as_it_was(path):
    model = saved(path, make_pipeline(StandardScaler(copy=False), LogisticRegression()))
    assert Model.load(path).score(REQUEST) == model.score(REQUEST)


def test_another_scikit_learn_is_fine_while_the_answers_are_the_same(path):
    def date_back(body):
        archive = io.BytesIO()
        with ZipFile(io.BytesIO(body["predictor"]["archive"])) as new, ZipFile(archive, "w") as old:
            for name in new.namelist():
                old.writestr(name, new.read(name).replace(sklearn.__version__.encode(), b"0.9"))
        body["predictor"].update(archive=archive.getvalue(), versions={"scikit-learn": "0.9"})
        with pytest.warns(InconsistentVersionWarning):
            skops.io.loads(archive.getvalue())

    model = saved(path, logistic())
    rewrite(path, date_back)
    assert Model.load(path).score(REQUEST) == model.score(REQUEST)


@pytest.mark.parametrize(
    "kept_otherwise",
    [
        lambda pipeline: pipeline[0].set_params(with_std=False),
        lambda pipeline: delattr(pipeline[0], "scale_"),
    ],
    ids=["another meaning", "another name"],
)
def test_another_scikit_learn_that_answers_otherwise_is_refused_with_the_version_to_install(
    path, kept_otherwise
):
    rewrite_estimator(path, saved(path, logistic()).estimator, kept_otherwise)
    with pytest.raises(PersistenceError, match=f"scikit-learn=={sklearn.__version__}"):
        Model.load(path)


@pytest.mark.parametrize(
    ("part", "index"), [("left", 0), ("right", 9999), ("feature_idx", 9999), ("bitset_idx", 9)]
)
def test_a_boosted_tree_with_a_wrong_index_is_refused(path, part, index):
    model = saved(path, VotingClassifier([("one", HistGradientBoostingClassifier(max_iter=1))]))
    rewrite_estimator(
        path,
        model.estimator,
        lambda estimator: spoil(estimator.estimators_[0]._predictors[0][0].nodes, part, index),
    )
    with pytest.raises(PersistenceError, match="a tree points outside"):
        Model.load(path)


@pytest.mark.parametrize("part", ["children_left", "children_right", "feature"])
def test_a_forests_tree_with_a_wrong_index_is_refused(path, part):
    model = saved(path, VotingClassifier([("one", RandomForestClassifier(2))]))
    rewrite_estimator(
        path, model.estimator, lambda voting: getattr(voting.estimators_[0][1].tree_, part).put(0, 9999)
    )
    with pytest.raises(PersistenceError, match="a tree points outside"):
        Model.load(path)


@pytest.mark.parametrize(
    "estimator",
    [
        HistGradientBoostingClassifier(max_iter=1),
        RandomForestClassifier(2),
        make_pipeline(StandardScaler(), RandomForestClassifier(2)),
    ],
)
@pytest.mark.parametrize(
    ("part", "index"), [("left", 0), ("left", -2), ("right", 1), ("right", 9999), ("column", 9999)]
)
def test_a_plain_tree_with_a_wrong_index_is_refused(path, estimator, part, index):
    def change(body):
        tree = body["predictor"].get("forest", body["predictor"])["trees"][0]
        nodes = np.frombuffer(tree[0], NODE).copy()
        nodes[part][0] = index
        tree[0] = nodes.tobytes()

    saved(path, estimator)
    rewrite(path, change)
    with pytest.raises(PersistenceError, match="a tree points outside"):
        Model.load(path)


def spoil(nodes, part, index):
    nodes[part][0] = index
    nodes["is_categorical"][0] = part == "bitset_idx"


def rewrite_estimator(path, estimator, change):
    change(estimator)
    rewrite(path, lambda body: body["predictor"].update(archive=skops.io.dumps(estimator)))


def rewrite(path, change):
    """Change a file as the documented format allows, with a checksum that matches."""
    body = msgspec.msgpack.decode(path.read_bytes().partition(b"\n")[2])
    change(body)
    packed = msgspec.msgpack.encode(body)
    path.write_bytes(
        b"colonnade-model 2 sha256:%s\n%s" % (hashlib.sha256(packed).hexdigest().encode(), packed)
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda body: body.pop("encoder"),
        lambda body: body.update(contract=b"{}"),
        lambda body: body.update(probes=[[1.0], []]),
        lambda body: body["encoder"]["parts"].pop(),
        lambda body: body["encoder"]["parts"][0].update(name="other"),
        lambda body: body["target"].update(classes=[0]),
        lambda body: body["predictor"]["trees"].pop(),
        lambda body: body["predictor"]["trees"][0].__setitem__(1, b""),
        lambda body: body["predictor"].update(trees=[]),
        lambda body: body["target"].update(chosen=7),
    ],
)
def test_a_file_whose_parts_do_not_fit_is_refused(model, path, change):
    model.save(path)
    rewrite(path, change)
    with pytest.raises(PersistenceError):
        Model.load(path)


@pytest.fixture(scope="module")
def whole(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "loans.model"
    model.save(path)
    return path


@given(data=st.data())
def test_any_flipped_bit_or_lost_tail_is_a_persistence_error(whole, data):
    content = bytearray(whole.read_bytes())
    at = data.draw(st.integers(0, 100) | st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        content[at] ^= 1 << data.draw(st.integers(0, 7))
    else:
        del content[at:]
    whole.with_name("damaged").write_bytes(content)
    with pytest.raises(PersistenceError):
        Model.load(whole.with_name("damaged"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read the model"),
        (pickle.dumps([1]), "not a model file"),
        (b"colonnade-model 3 sha256:" + b"0" * 64 + b"\n", "version 3.*upgrade"),
    ],
)
def test_what_is_no_model_file_is_named(path, content, message):
    if content:
        Path(path).write_bytes(content)
    with pytest.raises(PersistenceError, match=message):
        Model.load(path)


class Capped(Loan):
    @field_validator("loan_amnt")
    @classmethod
    def cap(cls, value):
        return min(value, 5000)


def test_a_contract_with_validators_is_asked_for_and_then_runs(path):
    saved(path, None, Capped)
    with pytest.raises(ContractNeededError, match="contract=Capped") as needed:
        Model.load(path)
    assert pickle.loads(pickle.dumps(needed.value)).contract_name == "Capped"
    model = Model.load(path, contract=Capped)
    assert model.score(REQUEST | {"loan_amnt": 29000}) == model.score(REQUEST | {"loan_amnt": 5000})
    with pytest.raises(ContractDriftError, match="loan_amnt"):
        Model.load(path, contract=Loan)


def loan_with(without=None, **changed):
    fields = {name: (field.annotation, field) for name, field in Loan.model_fields.items() if name != without}
    return create_model("Loan", __base__=Contract, **fields | changed)


@pytest.mark.parametrize(
    ("drifted", "difference"),
    [
        (loan_with("annual_inc", annual_income=(float | None, Field(ge=0))), "annual_inc"),
        (loan_with(loan_amnt=(int, Field(gt=0))), "loan_amnt"),
        (loan_with(loan_amnt=(float, ...)), "loan_amnt"),
        (loan_with(loan_amnt=(Annotated[float, Unit("%")], Field(gt=0))), "loan_amnt"),
        (loan_with(note=(str | None, None)), "note"),
    ],
)
def test_a_class_that_has_drifted_is_refused_with_the_difference(whole, drifted, difference):
    assert Model.load(whole, contract=loan_with()).contract.__name__ == "Loan"
    with pytest.raises(ContractDriftError, match=difference):
        Model.load(whole, contract=drifted)
