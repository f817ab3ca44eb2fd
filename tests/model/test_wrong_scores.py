"""Ways to a wrong or misread score that the contract alone would let through."""

import json
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import polars as pl
import pytest
from pydantic import AfterValidator, ValidationError, create_model
from sklearn.linear_model import LogisticRegression

from colonnade import Contract, ContractError, FeatureSet, FeatureStore, Model, Table, fit
from colonnade.errors import DataError
from colonnade.model import ContractDriftError, TargetError

ROWS = pl.DataFrame({"age": [30, 40] * 20, "annual_inc": [1e4, 9e4] * 20, "y": ["bad", "good"] * 20})
RENAMED = ROWS.rename({"annual_inc": "earnings"})


class Person(Contract):
    age: int
    annual_inc: float = 0.0


@pytest.fixture(scope="module")
def model():
    return fit(ROWS, contract=Person, target="y")


@pytest.mark.parametrize("data", [RENAMED, RENAMED.to_pandas(), RENAMED.to_dicts(), ROWS.drop("annual_inc")])
def test_a_column_that_training_had_is_never_left_to_its_default(model, data, tmp_path):
    for call in (model.score_frame, model.evaluate):
        with pytest.raises(ContractError, match=r"(?s)annual_inc.*Missing column"):
            call(data, rejects=tmp_path / "aside.csv")
    assert not list(tmp_path.iterdir())


def test_records_may_leave_out_a_field_as_one_record_may(model):
    assert model.score_frame([{"age": 30}]).to_dicts() == [model.score({"age": 30}).as_dict()]


def test_a_fit_is_refused_where_an_unused_column_could_be_the_absent_field():
    with pytest.raises(ContractError, match=r"(?s)annual_inc.*earnings"):
        fit(RENAMED, contract=Person, target="y")
    never_had_it = fit(ROWS.drop("annual_inc"), contract=Person, target="y")
    assert never_had_it.score_frame(RENAMED).height == 40


def test_the_commands_refuse_a_renamed_column(cli, model):
    Path("features.py").write_text(f"from {__name__} import Person")
    RENAMED.write_csv("renamed.csv")
    model.save("person.model")
    for command in [
        ("score", "person.model", "renamed.csv"),
        ("train", "Person", "renamed.csv", "--target", "y", "-o", "m"),
    ]:
        result = cli(*command)
        assert (result.exit_code, "annual_inc" in result.stderr, result.stdout) == (1, True, "")


class Lenient(Person, extra="ignore"):
    pass


def test_a_renamed_key_is_refused_though_the_contract_ignores_unknown_keys(path):
    fit(ROWS, contract=Lenient, target="y").save(path)
    model = Model.load(path, contract=Lenient)
    for record in ({"age": 30, "earnings": 9e4}, RENAMED.to_pandas().iloc[0]):
        with pytest.raises(ValidationError, match=r"(?s)annual_inc.*Missing field.*earnings"):
            model.score(record)
    assert model.score({"age": 40, "annual_inc": 9e4, "note": "x"}).prediction == "good"
    assert model.score({"age": 30}) == model.score({"age": 30, "annual_inc": 0})
    never_had_it = fit(ROWS.drop("annual_inc"), contract=Lenient, target="y")
    assert never_had_it.score({"age": 30, "earnings": 9e4}).prediction == "bad"


@pytest.mark.parametrize("in_file", [False, True])
def test_a_key_that_is_renamed_in_only_some_records_rejects_those(model, tmp_path, in_file):
    data = [
        {"id": 0, "age": "old"},
        {"id": 1, "age": 30, "annual_inc": 1e4},
        {"id": 2, "age": 30, "earnings": 9e4},
        {"id": 3, "age": 30},
    ]
    if in_file:
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, data)))
        data = tmp_path / "rows.jsonl"
    with pytest.raises(ContractError, match=r"(?s)annual_inc.*Missing field.*earnings"):
        model.score_frame(data)
    scores = model.score_frame(data, rejects=tmp_path / "aside.csv")
    assert scores["prediction"].is_null().to_list() == [True, False, True, False]


class Job(Contract, extra="ignore"):
    years: int
    pay: float = 0.0
    bonus: float = 0.0


class Worker(Contract):
    job: Job


def workers(**pay):
    return ROWS.select("y", job=pl.struct(years="age", **pay))


@pytest.fixture(scope="module")
def nested():
    return fit(workers(pay="annual_inc"), contract=Worker, target="y")


@pytest.mark.parametrize("data", [workers(), workers(wage="annual_inc"), workers(wage="age").to_pandas()])
def test_a_nested_field_that_training_had_is_never_left_to_its_default(nested, path, data):
    nested.save(path)
    with pytest.raises(ContractError, match=r"(?s)job\.pay.*Missing"):
        Model.load(path, contract=Worker).score_frame(data)
    assert nested.score_frame(workers(pay="annual_inc")).height == 40


def test_a_record_may_leave_out_a_nested_field_but_not_rename_it(nested):
    renamed, short = {"job": {"years": 30, "wage": 9e4}}, {"job": {"years": 30}}
    with pytest.raises(ValidationError, match=r"(?s)job\.pay.*wage"):
        nested.score(renamed)
    with pytest.raises(ContractError, match=r"(?s)job\.pay.*wage"):
        nested.score_frame([short, renamed])
    assert nested.score_frame([short]).to_dicts() == [nested.score(short).as_dict()]


def by_100(value):
    return value / 100


def by_1000(value):
    return value / 1000


def to_share(value):
    return value * 0.01


def with_income(validator, **fields):
    income = Annotated[float, AfterValidator(validator)] if validator else float
    return create_model(
        "Person", __base__=Contract, age=(int, ...), **fields or {"annual_inc": (income, ...)}
    )


def test_an_edited_validator_is_refused_until_it_is_accepted_by_name(path):
    fit(ROWS, contract=with_income(by_100), target="y").save(path)
    Model.load(path, contract=with_income(to_share))
    for accepted in [(), ["age"]]:
        with pytest.raises(ContractDriftError, match=r"annual_inc: 37.0 gave 0.37, and now gives 0.037"):
            Model.load(path, contract=with_income(by_1000), accept_changed=accepted)
    Model.load(path, contract=with_income(by_1000), accept_changed=["annual_inc"]).save(path)
    Model.load(path, contract=with_income(by_1000))


def test_an_instance_of_an_edited_class_is_refused():
    model = fit(ROWS, contract=with_income(lambda v: v / 100), target="y")
    with pytest.raises(ContractDriftError, match="annual_inc"):
        model.score(with_income(lambda v: v / 1000)(age=30, annual_inc=1e4))


def test_the_commands_refuse_an_edited_validator_until_it_is_accepted(cli):
    source = f"from {__name__} import with_income\nPerson = with_income(lambda v: v / 100)"
    Path("features.py").write_text(source)
    ROWS.write_csv("rows.csv")
    assert cli("train", "Person", "rows.csv", "--target", "y", "-o", "m", "--holdout", 0).exit_code == 0
    Path("features.py").write_text(source.replace("100", "1000"))
    for command in ("score", "skew"):
        assert "--accept-changed annual_inc" in cli(command, "m", "rows.csv").stderr
    assert cli("score", "m", "rows.csv", "--accept-changed", "annual_inc").exit_code == 0


def feature_set(of_request, of_table):
    rate = Annotated[float, AfterValidator(of_table)]
    ages = Table("ages", with_income(None, day=(date, ...), rate=(rate, ...)), key="age", event_time="day")
    return FeatureSet("risk", request=with_income(of_request), tables=[ages])


@pytest.mark.parametrize(
    ("validators", "name"),
    [((by_1000, by_100), "annual_inc"), ((None, by_100), "annual_inc"), ((by_100, by_1000), "ages.rate")],
)
def test_an_edited_validator_of_a_feature_sets_request_or_table_is_refused(path, validators, name):
    joined = ROWS.with_columns(rate=0.5, _checked_by=pl.lit("Person"))
    fit(joined, contract=feature_set(by_100, by_100).contract, target="y").save(path)

    def score(risk, **options):
        with FeatureStore() as store:
            store.put(risk.tables[0], {"age": 30, "day": date(2020, 1, 1), "rate": 50})
            return Model.load(path, **options).score(store.lookup(risk, {"age": 30, "annual_inc": 1}).row)

    score(feature_set(to_share, to_share))
    with pytest.raises(ContractDriftError, match=f"--accept-changed {name}"):
        score(feature_set(*validators))
    score(feature_set(*validators), accept_changed=name)


def test_a_score_says_which_class_its_probability_is_of(model, path):
    poor = {"age": 30, "annual_inc": 1e4}
    assert model.score(poor).as_dict() == {
        "prediction": "bad",
        "probability": pytest.approx(0, abs=0.01),
        "positive": "good",
    }
    fit(ROWS, contract=Person, target="y", positive="bad").save(path)
    chosen = Model.load(path)
    assert chosen.score(poor).as_dict() == {
        "prediction": "bad",
        "probability": pytest.approx(1, abs=0.01),
        "positive": "bad",
    }
    assert chosen.score_frame([poor]).to_dicts() == [chosen.score(poor).as_dict()]
    assert chosen.evaluate(ROWS).value == 1


@pytest.mark.parametrize(("labels", "text", "positive"), [([0, 1], "0", 0), ([False, True], "false", False)])
def test_train_takes_the_positive_class_as_text(cli, labels, text, positive):
    Path("features.py").write_text(f"from {__name__} import Person")
    ROWS.with_columns(y=pl.Series(labels * 20)).write_parquet("rows.parquet")
    result = cli(
        "train", "Person", "rows.parquet", "--target", "y", "-o", "m", "--holdout", 0, "--positive", text
    )
    assert f"probability is that of y = {positive}." in result.output
    assert Model.load("m").score_frame(ROWS)["positive"][0] is positive


@pytest.mark.parametrize(("labels", "message"), [("ab", "choose one of"), ("abcd", "has 4 classes")])
def test_a_positive_class_that_cannot_be_is_refused(labels, message):
    with pytest.raises(TargetError, match=message):
        fit(ROWS.with_columns(y=pl.Series(list(labels * 20)[:40])), contract=Person, target="y", positive="d")


@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
def test_a_rare_value_is_nowhere_readable_in_the_file_and_is_still_known_to_skew(path, tmp_path, estimator):
    class Visit(Contract):
        reason: str
        ward: Literal["a", "b"]
        tags: list[str]

    reasons = ["checkup", "flu"] * 500 + ["secret-once"] + ["secret-thrice"] * 3
    rows = [{"reason": each, "ward": "a", "tags": [each], "y": each == "flu"} for each in reasons]
    rows.append(rows[0] | {"ward": "secret-refused"})
    fit(rows, contract=Visit, target="y", estimator=estimator, rejects=tmp_path / "aside.csv").save(path)
    assert b"secret" not in path.read_bytes()

    [finding] = Model.load(path).skew(rows[:1000] + [rows[1000]] * 300).findings
    assert (finding.kind, "secret-once" in finding.message) == ("distribution", True)


def test_an_embedding_of_another_length_is_refused(tmp_path):
    class Text(Contract):
        embedding: list[float]

    model = fit([{"embedding": [n, 1, 2], "y": n % 2} for n in range(9)], contract=Text, target="y")
    rows = [{"embedding": [1.0] * length} for length in (3, 4, 2)]
    with pytest.raises(DataError, match=r"embedding has 4 numbers.*lists of 3"):
        model.score(rows[1])
    scores = model.score_frame(rows, rejects=tmp_path / "aside.csv")
    assert scores["prediction"].is_null().to_list() == [False, True, True]
