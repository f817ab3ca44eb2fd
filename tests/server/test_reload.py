import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic

import pytest

from colonnade import FeatureSet, Model, Settings, fit
from colonnade.cli.definitions import Definitions
from colonnade.cli.reloading import Reloader
from colonnade.errors import UsageError
from colonnade.model import ContractDriftError
from colonnade.serving.predictions import predictions
from tests.server.definitions import Loan, borrowers, risk
from tests.server.process import PATIENCE_S, serving
from tests.server.records import loan

SCORE = "/models/loss/score"


@pytest.fixture(scope="module")
def next_model(loans):
    return fit([each | {"loss": each["amount"] / 5} for each in loans], contract=Loan, target="loss")


def test_a_request_under_way_ends_with_the_model_that_it_began_with(serve, store, hooked_model, next_model):
    began, reloaded = threading.Event(), threading.Event()
    hooked_model.estimator.before_predicting = lambda: (began.set(), reloaded.wait(PATIENCE_S))
    client = serve(models={"loss": hooked_model})
    with ThreadPoolExecutor() as threads:
        early = threads.submit(client.post, SCORE, json=loan())
        assert began.wait(PATIENCE_S)
        client.app.reload(models={"loss": next_model})
        assert client.post(SCORE, json=loan()).json()["model"] == next_model.version
        reloaded.set()
    assert early.result().json()["model"] == hooked_model.version
    client.app.flush()
    assert set(predictions(store, "loss")["_model"]) == {hooked_model.version, next_model.version}


def test_a_reload_that_is_refused_changes_nothing(serve, risk_model):
    client, models = serve(models={"loss": risk_model}), {"loss": risk_model}
    with pytest.raises(ContractDriftError):
        client.app.reload(feature_sets=[FeatureSet("risk", request=Loan, tables=[borrowers])], models=models)
    with pytest.raises(UsageError, match='no model "los" to shadow; did you mean "loss"'):
        client.app.reload(feature_sets=[risk], models=models, shadows={"los": risk_model})
    assert client.post(SCORE, json=loan()).json()["row"]["rate"] == pytest.approx(0.1065)


def test_a_reload_refuses_a_model_of_classes_in_place_of_amounts(serve, loans, next_model):
    client = serve(models={"loss": next_model})
    wrong = fit([each | {"odd": row % 2} for row, each in enumerate(loans)], contract=Loan, target="odd")
    with pytest.raises(UsageError, match='"loss" would predict "odd", another kind of answer'):
        client.app.reload(models={"loss": wrong})
    assert client.post(SCORE, json=loan()).json()["model"] == next_model.version


def test_an_edit_to_a_neighbour_of_the_definitions_is_loaded_once_the_file_is_still(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    file, neighbour, seen = Path("reloaded.py"), Path("reloaded_names.py"), []
    neighbour.write_text("NAME = 'aa'")
    file.write_text(
        "import colonnade as cn, reloaded_names\nfrom tests.server.definitions import Loan\n"
        "each = cn.FeatureSet(reloaded_names.NAME, request=Loan)"
    )
    reloader = Reloader([file], tmp_path)

    def load():
        seen.append(Definitions(file).feature_sets[0].name)

    def looks(count):
        for _ in range(count):
            reloader.look(load, seen.append)
        return seen[-1], len(seen)

    load()
    assert looks(3) == ("aa", 1)
    neighbour.write_text("NAME = 'bbb'")
    assert (looks(1), looks(3)) == (("aa", 1), ("bbb", 2))
    neighbour.write_text("NAME = (")
    assert "reloaded_names.py, line 1" in looks(3)[0]
    neighbour.write_text("NAME = 'c'")
    assert looks(3) == ("c", 4)


def test_workers_keep_a_model_past_a_bad_file_and_promote_its_shadow_with_no_request_dropped(
    tmp_path, store, plain_model, next_model
):
    plain_model.save("v1.model")
    next_model.save("next.model")
    options = "--model", "loss=v1.model", "--shadow", "next.model", "--reload", "--workers", "2"
    versions = []
    with (
        serving(tmp_path, *options) as server,
        server.client(headers={"connection": "close"}) as client,
    ):

        def ask_until(is_done):
            deadline_s = monotonic() + PATIENCE_S
            while not is_done():
                assert monotonic() < deadline_s
                versions.append(client.post(SCORE, json=loan()).raise_for_status().json()["model"])

        # Each worker has a file of counts once it has loaded, and answered.
        ask_until(
            lambda: sum(any("histogram" in f.path for f in w.open_files()) for w in server.workers()) == 2
        )
        Path("v1.model").write_text("half a model")
        ask_until(lambda: server.complaints().count("the old ones still serve: v1.model") == 2)
        assert set(versions) == {plain_model.version}
        assert client.get("/ready").json() == {"status": "degraded"}
        Path("next.model").replace("v1.model")
        ask_until(lambda: set(versions[-30:]) == {next_model.version})
        ask_until(lambda: server.complaints().count(f"were loaded; loss is {next_model.version}\n") == 2)
        assert server.stop() == 0
    logged = predictions(store, "loss", shadows=True)
    assert sorted(logged.filter(_shadow=False)["_model"]) == sorted(versions)
    assert logged.filter(_shadow=True).height == versions.count(plain_model.version)
    assert Model.load("v1.model").version == next_model.version


def test_the_settings_name_models_and_shadows_beside_their_project(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "pyproject.toml").write_text(
        '[tool.colonnade]\nmodels.risk = "a.model"\nshadows.risk = "s3://models/b.model"'
    )
    settings = Settings(definitions=project / "features.py")
    assert (settings.models, settings.shadows) == (
        {"risk": project / "a.model"},
        {"risk": Path("s3://models/b.model")},
    )
