import asyncio
import json
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from pydantic import BeforeValidator

from colonnade import FeatureSet, FeatureStore, Settings, fit
from colonnade.errors import UsageError
from colonnade.model import ContractDriftError
from colonnade.serving import BadRequestError, Scorer, audit, recorder, shadows
from colonnade.serving.predictions import lost_predictions, predictions
from tests.server.conftest import Hooked
from tests.server.definitions import Loan, borrowers, risk
from tests.server.process import PATIENCE_S
from tests.server.records import loan


def counted(store, topic):
    return {each.labels: each.count for each in store.served.counts(topic)}


def test_a_scorer_answers_and_logs_as_the_server_does(store, serve, risk_model):
    client = serve(models={"risk": risk_model})
    over_http = client.post("/models/risk/score", json=[loan()]).json()[0]
    client.app.flush()
    with Scorer(store, risk, risk_model) as scorer:
        answer = scorer.score(loan())
    assert (answer.prediction, answer.probability, answer.receipt, answer.model, dict(answer.row)) == tuple(
        over_http[part] for part in ("prediction", "probability", "receipt", "model", "row")
    )
    ours, theirs = store.served.newest_first("risk")
    assert (ours.answer, ours.version) == (theirs.answer, risk_model.version)
    assert predictions(store, "risk").n_unique() == 1
    assert counted(store, "requests") == {
        ("POST /models/risk/score", "risk", "answered"): 1,
        ("Scorer.score", "risk", "answered"): 1,
    }


@pytest.mark.parametrize(
    "request_",
    [Loan(**loan()), pd.Series(loan()), loan(borrower_id=np.int64(1), amount=np.float32(10000))],
    ids=["instance", "pandas", "numpy"],
)
def test_a_request_in_any_form_is_audited(store, risk_model, request_):
    with Scorer(store, risk, risk_model) as scorer:
        assert scorer.score(request_).row == scorer.lookup(request_).row == scorer.lookup(loan()).row
    report = audit(store, feature_sets=[risk])
    assert (report.checked, report.clean, report.skipped) == (3, True, {})


def test_the_log_has_what_was_served_though_the_caller_then_changes_it(store):
    class Tagged(Loan):
        tags: list[str]

    class Summed(Loan):
        owed: Annotated[float, BeforeValidator(lambda debts: sum(debts) if type(debts) is list else debts)]

    sets = [FeatureSet(each.__name__.lower(), request=each, tables=[borrowers]) for each in (Tagged, Summed)]
    requests = loan(tags=["a"]), loan(owed=[1.0]), loan()
    for feature_set, request in zip([*sets, risk], requests, strict=True):
        with Scorer(store, feature_set) as scorer:
            getattr(scorer.lookup(request).row, "tags", []).append("b")
            request.get("owed", []).append(2.0)
            request["amount"] = 5
    report = audit(store, feature_sets=[*sets, risk])
    assert (report.checked, report.clean) == (3, True)


def test_requests_that_are_logged_together_keep_their_own_times_and_kinds(store, risk_model, clock):
    with Scorer(store, risk, risk_model) as scorer:
        receipts = []
        for call in scorer.score, scorer.score, scorer.lookup, scorer.score:
            receipts.append(call(loan(amount=len(receipts) + 1)).receipt)
            clock.advance(timedelta(minutes=1))
    logged = list(store.served.newest_first())[::-1]
    assert [(each.receipts, bool(each.version)) for each in logged] == [
        ([receipt], place != 2) for place, receipt in enumerate(receipts)
    ]
    assert [json.loads(each.request)[0]["amount"] for each in logged] == [1, 2, 3, 4]
    assert [each.count for each in store.served.counts("requests")] == [1] * 4
    assert predictions(store, "risk")["amount"].to_list() == [1, 2, 4]


def test_a_refusal_names_its_row_and_is_logged_and_counted(store, risk_model):
    with Scorer(store, risk, risk_model) as scorer, pytest.raises(BadRequestError, match="row 1, amount"):
        scorer.score_many([loan(), loan(amount=-1)])
    (refusal,) = store.served.newest_first("risk")
    assert (refusal.kind, refusal.version) == ("refusal", risk_model.version)
    assert b'"rows":2,"errors":[{"row":1,"field":"amount","type":"greater_than","value":-1' in refusal.answer
    assert counted(store, "requests") == {("Scorer.score", "risk", "refused"): 1}
    assert counted(store, "refusals") == {("Scorer.score", "risk", "amount", "greater_than"): 1}
    assert str(audit(store, feature_sets=[risk])) == "The serving log is empty"


def test_text_that_is_not_unicode_is_refused_like_any_bad_value(store, risk_model):
    with Scorer(store, risk, risk_model) as scorer, pytest.raises(BadRequestError) as refusal:
        scorer.score(loan(amount="a\ud800"))
    assert [(each.field, each.value) for each in refusal.value.values] == [("amount", "a\\ud800")]


def test_the_event_loop_runs_while_a_score_is_under_way(store, hooked_model):
    began, loop_ran = threading.Event(), threading.Event()
    hooked_model.estimator.before_predicting = lambda: (began.set(), loop_ran.wait(PATIENCE_S))

    async def ask(scorer):
        answer = asyncio.ensure_future(scorer.ascore(loan()))
        await asyncio.to_thread(began.wait, PATIENCE_S)
        assert not answer.done()
        loop_ran.set()
        return await answer

    with Scorer(store, None, hooked_model) as scorer, Scorer(store, risk) as features:
        assert asyncio.run(ask(scorer)).row.amount == 10000
        assert asyncio.run(features.alookup(loan())).row.income == 45000


def test_threads_share_a_scorer_and_lose_nothing(store, risk_model):
    with Scorer(store, risk, risk_model) as scorer, ThreadPoolExecutor(4) as threads:
        list(threads.map(scorer.score, [loan(amount=n + 1) for n in range(400)]))
    assert sorted(predictions(store, "risk")["amount"]) == list(range(1, 401))


def test_a_batch_larger_than_the_buffer_waits_for_the_log(store, plain_model, monkeypatch):
    monkeypatch.setattr(recorder, "PREDICTION_BUFFER_BYTES", 500_000)
    with Scorer(store, None, plain_model, name="loss") as scorer:
        scorer.score_many([loan()] * 6000)
    assert predictions(store, "loss").height == 6000


LEFT_OPEN = """
import json
import multiprocessing
import colonnade as cn
from tests.server.definitions import risk

request = {{"borrower_id": 1, "state": "CA", "purpose": "car", "amount": 1}}
store = cn.FeatureStore({location!r})
scorer = cn.Scorer(store, risk, cn.Model.load({model!r}))
scorer.score(request)
child = multiprocessing.get_context("fork").Process(target=scorer.score, args=[request | {{"amount": 2}}])
child.start()
child.join()
scorer.score(request | {{"amount": 3}})
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_process_and_its_fork_each_log_their_own_as_they_exit(store, risk_model, tmp_path, pytestconfig):
    risk_model.save(file := str(tmp_path / "risk.model"))
    program = LEFT_OPEN.format(location=str(store.location), model=file)
    subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath, check=True)
    assert sorted(predictions(store, "risk")["amount"]) == [1, 2, 3]


def test_closing_the_store_first_loses_nothing(store, risk_model, clock):
    with FeatureStore(store.location, clock=clock) as own:
        Scorer(own, risk, risk_model).score(loan())
    assert predictions(store, "risk").height == 1


def test_a_sample_rate_spares_predictions_unless_it_turns_the_log_off(store, risk_model):
    for name, rate in (("rare", 1e-9), ("off", 0)):
        with Scorer(store, risk, risk_model, name=name, settings=Settings(log_sample_rate=rate)) as scorer:
            scorer.score_many([loan()] * 5)
    assert [(each.name, each.predictions) for each in store.served.predictions.versions()] == [("rare", 5)]
    assert store.served.summary().exchanges == 0


@pytest.fixture
def challenger(loans):
    rows = [each | {"loss": each["amount"] / 5} for each in loans[:50]]
    return fit(rows, contract=Loan, target="loss", estimator=Hooked())


def test_a_shadow_is_logged_beside_the_live_model_and_then_promoted(store, plain_model, challenger, clock):
    with Scorer(store, None, plain_model, name="loss", shadow=challenger) as scorer:
        assert scorer.score(loan()).model == plain_model.version
    clock.advance(hours=1)
    with Scorer(store, None, challenger, name="loss") as scorer:
        scorer.score(loan())
    old, new = (each.score(loan()).prediction for each in (plain_model, challenger))
    assert predictions(store, "loss", shadows=True)["_model", "_shadow", "prediction"].rows() == [
        (plain_model.version, False, old),
        (challenger.version, True, new),
        (challenger.version, False, new),
    ]
    assert predictions(store, "loss").height == 2
    last = store.served.predictions.versions("loss")[-1]
    assert (last.version, last.shadow, last.first_s) == (challenger.version, False, clock())
    assert last.summary["target"]["name"] == "loss"


def test_a_shadow_that_fails_is_counted_and_fails_no_request(store, plain_model, challenger, caplog):
    challenger.estimator.before_predicting = lambda: 1 / 0
    with Scorer(store, None, plain_model, name="loss", shadow=challenger) as scorer:
        assert len(scorer.score_many([loan()] * 3)) == 3
    assert lost_predictions(store, "loss", shadows=True) == {"failed": 3}
    assert lost_predictions(store, "loss") == {}
    assert caplog.text.count('the shadow of "loss" failed') == 1


def test_rows_that_a_shadow_has_no_room_for_are_counted(store, plain_model, challenger, monkeypatch):
    monkeypatch.setattr(shadows, "BUFFER_ROWS", 2)
    with Scorer(store, None, plain_model, name="loss", shadow=challenger) as scorer:
        scorer.score_many([loan()] * 5)
    assert predictions(store, "loss", shadows=True)["_shadow"].sum() == 2
    assert lost_predictions(store, "loss", shadows=True) == {"overload": 3}


def test_a_shadow_that_hangs_holds_up_neither_requests_nor_the_log(
    store, plain_model, challenger, monkeypatch
):
    monkeypatch.setattr(shadows, "DRAIN_S", 0.01)
    stuck, freed = threading.Event(), threading.Event()
    challenger.estimator.before_predicting = lambda: (stuck.set(), freed.wait(PATIENCE_S))
    with Scorer(store, None, plain_model, name="loss", shadow=challenger) as scorer:
        scorer.score(loan())
        assert stuck.wait(PATIENCE_S)
        scorer.score(loan())
    assert predictions(store, "loss", shadows=True)["_shadow"].to_list() == [False, False]
    assert lost_predictions(store, "loss", shadows=True) == {"overload": 2}
    freed.set()


def test_a_mistake_in_making_or_calling_a_scorer_says_what_to_do(store, risk_model, plain_model):
    narrow = FeatureSet("risk", request=Loan, tables=[borrowers])
    with pytest.raises(ContractDriftError, match='the shadow of model "risk"'):
        Scorer(store, narrow, plain_model, shadow=risk_model)
    with pytest.raises(UsageError, match=r"Scorer\(store, feature_set, model\)"):
        Scorer(store, risk_model, risk)
    with pytest.raises(UsageError, match="store is a str"):
        Scorer("colonnade.db", risk, risk_model)
    with pytest.raises(UsageError, match="shadow is a str"):
        Scorer(store, risk, risk_model, shadow="next.model")
    with pytest.raises(UsageError, match='the feature set "risk"'):
        Scorer(store, None, risk_model)
    with pytest.raises(UsageError, match="has no model"):
        Scorer(store, risk).score(loan())
    with pytest.raises(UsageError, match="a list of requests"):
        Scorer(store, risk, risk_model).score_many(pd.DataFrame([loan()]))
