from typing import Annotated

import pytest
from pydantic import AfterValidator, Field, model_validator

from colonnade import Contract, FeatureSet, fit
from colonnade.errors import UsageError
from tests.server.definitions import Loan, borrowers, market, risk
from tests.server.records import loan, problems

LOOKUP = "/feature-sets/risk/lookup"


def test_a_lookup_is_the_request_with_its_features(client, store):
    answer = client.post(LOOKUP, json=loan(amount="10000", term="60 months")).json()
    assert answer["row"] == loan(term=60) | {"income": 45000, "note": None, "rate": 10.65 / 100}
    assert answer["status"] == {"borrowers": "found", "market": "found"}
    assert answer["receipt"] == store.lookup(risk, loan()).receipt


def test_a_list_of_requests_gets_a_list_of_answers(client):
    answers = client.post(LOOKUP, json=[loan(borrower_id=2), loan(state="NY")]).json()
    assert [each["status"] for each in answers] == [
        {"borrowers": "expired", "market": "found"},
        {"borrowers": "found", "market": "missing"},
    ]
    assert [each["row"]["income"] for each in answers] == [None, 45000]


def test_a_bad_request_names_its_row_field_and_value(client):
    assert problems(client.post(LOOKUP, json=[loan(), loan(amount=0), loan(income=5)])) == [
        (1, "amount", 0),
        (2, "income", 5),
    ]


def test_a_key_that_only_the_table_refuses_is_named_as_the_request_calls_it(serve):
    class Move(Contract):
        to_state: str
        purpose: str

    client = serve(feature_sets=[FeatureSet("move", request=Move, tables=[market.renamed(state="to_state")])])
    requests = [{"to_state": state, "purpose": "car"} for state in ("CA", "Texas")]
    assert problems(client.post("/feature-sets/move/lookup", json=requests)) == [(1, "to_state", "Texas")]


def test_a_validator_of_the_whole_request_runs_once(serve):
    calls = []

    class Ask(Contract):
        borrower_id: int

        @model_validator(mode="after")
        def note(self):
            calls.append(self.borrower_id)
            return self

    client = serve(feature_sets=[FeatureSet("ask", request=Ask, tables=[borrowers])])
    client.post("/feature-sets/ask/lookup", json={"borrower_id": 1})
    assert calls == [1]


def test_a_score_is_the_models_own_for_the_looked_up_row(serve, store, risk_model):
    client = serve(models={"default": risk_model})
    requests = [loan(amount=2000), loan(amount=20000)]
    answers = client.post("/models/default/score", json=requests).json()
    for request, answer in zip(requests, answers, strict=True):
        looked_up = store.lookup(risk, request)
        assert answer.items() >= risk_model.score(looked_up.row).as_dict().items()
        assert answer["receipt"] == looked_up.receipt
    assert [each["prediction"] for each in answers] == [0, 1]
    assert client.post("/models/default/score", json=requests[0]).json() == answers[0]
    assert client.post("/models/default/score", json=[]).json() == []


def test_a_model_with_a_plain_contract_needs_no_lookup(serve, plain_model):
    client = serve(tables=(), feature_sets=(), models={"loss": plain_model})
    assert client.post("/models/loss/score", json=loan()).json() == plain_model.score(loan()).as_dict() | {
        "model": plain_model.version
    }
    assert problems(client.post("/models/loss/score", json=[loan(), loan(amount=True)])) == [
        (1, "amount", True)
    ]


def test_a_model_is_not_served_without_its_feature_set(serve, risk_model):
    with pytest.raises(UsageError, match='feature set "risk", which is not among'):
        serve(feature_sets=(), models={"default": risk_model})


def test_a_model_is_not_served_on_a_feature_set_that_has_drifted(serve, risk_model):
    class Renamed(Contract):
        borrower_id: int
        state: str
        purpose: str
        principal: float = Field(gt=0)

    drifted = FeatureSet("risk", request=Renamed, tables=[borrowers, market])
    with pytest.raises(UsageError, match=r"(?s)has changed since.*amount"):
        serve(feature_sets=[drifted], models={"default": risk_model})


def test_a_name_that_no_address_can_hold_is_refused(serve, plain_model):
    with pytest.raises(UsageError, match="cannot name a model"):
        serve(models={"a/b": plain_model})


def test_two_declarations_of_one_name_are_refused(serve):
    with pytest.raises(UsageError, match='"risk" is declared twice'):
        serve(feature_sets=[risk, FeatureSet("risk", request=risk.request, tables=[borrowers])])


def test_an_estimator_that_crashes_is_logged_and_tells_the_caller_nothing(serve, hooked_model, caplog):
    hooked_model.estimator.before_predicting = lambda: {}["a secret"]
    response = serve(models={"loss": hooked_model}).post("/models/loss/score", json=loan())
    assert response.status_code == 500
    assert "a secret" in caplog.text
    assert "a secret" not in response.text


def test_a_misspelt_field_is_named_before_the_one_that_it_leaves_missing(client):
    request = {name.replace("amount", "amuont"): value for name, value in loan().items()}
    said = client.post("/feature-sets/risk/lookup", json=request).json()["error"]
    assert said.startswith('row 0, amuont: Unknown field; did you mean "amount"?')


def test_a_probability_says_which_class_it_is_of(serve, risk_model):
    assert serve(models={"risk": risk_model}).post("/models/risk/score", json=loan()).json()["positive"] == 1


def test_a_model_is_not_served_through_an_edited_validator(serve, loans):
    def scaled(divisor):
        class Scaled(Loan):
            amount: Annotated[float, AfterValidator(lambda amount: amount / divisor)]

        return FeatureSet("scaled", request=Scaled, tables=[])

    trained = scaled(100)
    rows = [each | {"loss": each["amount"], "_checked_by": "Scaled"} for each in loans]
    model = fit(rows, contract=trained.contract, target="loss")
    serve(feature_sets=[scaled(100)], models={"loss": model})
    with pytest.raises(UsageError, match=r"(?s)has changed since.*amount"):
        serve(feature_sets=[scaled(1000)], models={"loss": model})


@pytest.mark.parametrize("looked_up", [False, True])
def test_a_renamed_key_is_not_scored_on_its_default_though_unknown_keys_are_ignored(serve, looked_up):
    class Ask(Contract, extra="ignore"):
        borrower_id: int
        debt: float = 0.0

    ask = FeatureSet("ask", request=Ask, tables=[borrowers])
    rows = [{"borrower_id": 1, "debt": n, "income": 1.0, "note": None, "y": n > 9} for n in range(20)]
    model = fit(rows, contract=ask.contract if looked_up else Ask, target="y")
    client = serve(feature_sets=[ask], models={"m": model})
    requests = [{"borrower_id": 1} | more for more in ({}, {"debt": 15, "trace": "a"}, {"owed": 15})]
    assert [each[:2] for each in problems(client.post("/models/m/score", json=requests))] == [(2, "debt")]
    assert [each["prediction"] for each in client.post("/models/m/score", json=requests[:2]).json()] == [
        False,
        True,
    ]
