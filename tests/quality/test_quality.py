"""Logged predictions against their outcomes: to judge a model by, and to train the next one on."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import polars as pl
import pytest
from pydantic import AfterValidator, create_model
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier

import colonnade as cn
from colonnade.errors import UsageError
from colonnade.model import train
from colonnade.serving.quality_report import last_quality


class Order(cn.Contract):
    order: Annotated[int, cn.Id()]
    size: Annotated[float, AfterValidator(lambda size: size / 2)]


class Result(cn.Contract):
    order: int
    at: datetime
    bad: bool | None = None
    word: Literal["no", "yes"] | None = None
    grade: str | None = None
    cost: float | None = None


results = cn.Table("results", Result, key="order", event_time="at")
orders = cn.FeatureSet("orders", request=Order)


def made(rows, *, first=0):
    random = np.random.default_rng(first)
    size = random.normal(size=rows)
    cost = 2 * size + random.logistic(size=rows)
    frame = pl.DataFrame({"order": range(first, first + rows), "size": size, "cost": cost, "bad": cost > 1})
    word, grade = np.where(cost > 1, "yes", "no"), np.array(["A", "B", "C"])[np.digitize(cost, [-1, 1])]
    return frame.with_columns(word=word, grade=grade)


def trained(target="bad", estimator=None, *, rows=2000, **options):
    estimator = estimator or (LinearRegression() if target == "cost" else LogisticRegression())
    return train(made(rows), contract=Order, target=target, estimator=estimator, **options)[0]


@pytest.fixture(scope="module")
def model():
    return trained()


class Shop:
    """Serves a day of orders at a time, and hears of their results."""

    def __init__(self, store, clock):
        self.store, self.clock, self.count = store, clock, 10_000

    def day(self, model, rows=400, *, broken=False, hear=True, **options):
        day, self.count = made(rows, first=self.count), self.count + rows
        self.ask(model, day.with_columns(-pl.col("size")) if broken else day, **options)
        if hear:
            self.hear(day)
        self.clock.advance(days=1)
        return day

    def ask(self, model, rows, **options):
        with cn.Scorer(self.store, orders, model, **options) as scorer:
            scorer.score_many(rows.select("order", "size").to_dicts())

    def hear(self, rows):
        return self.store.ingest(results, rows.drop("size").with_columns(at=self.clock.now()))

    def quality(self, target="bad", outcomes=results, **options):
        return cn.quality(self.store, "orders", outcomes, target=target, **options)


@pytest.fixture
def shop(clock, tmp_path):
    with cn.FeatureStore(tmp_path / "colonnade.db", clock=clock) as store:
        yield Shop(store, clock)


def by_scikit_learn(model, day):
    scores, truth = model.score_frame(day), day[model.target].to_numpy()
    predicted = scores["prediction"].to_numpy()
    if not model.classes:
        return {
            "RMSE": metrics.root_mean_squared_error(truth, predicted),
            "MAE": metrics.mean_absolute_error(truth, predicted),
            "bias": predicted.mean() - truth.mean(),
        }
    figures = {"accuracy": metrics.accuracy_score(truth, predicted)}
    blind = metrics.log_loss(truth, np.tile(np.unique_counts(truth).counts / len(truth), (len(truth), 1)))
    if "probability" in scores.columns:
        is_positive, probability = truth == model.positive, scores["probability"].to_numpy()
        return figures | {
            "AUC": metrics.roc_auc_score(is_positive, probability),
            "log loss": (loss := metrics.log_loss(is_positive, probability)),
            "relative loss": loss / blind,
            "bias": probability.mean() - is_positive.mean(),
        }
    if (each := scores.drop("prediction")).width:
        loss = metrics.log_loss(truth, each.to_numpy())
        figures |= {"log loss": loss, "relative loss": loss / blind}
    return figures


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("bad", {}),
        ("word", {"positive": "no"}),
        ("word", {"estimator": RidgeClassifier()}),
        ("grade", {}),
        ("cost", {}),
    ],
)
def test_each_days_figures_are_scikit_learns(shop, target, options):
    model = trained(target, **options)
    days = [shop.day(model, 150) for _ in range(2)]
    report = shop.quality(target)
    frame = report.frame
    assert frame["period"].unique(maintain_order=True).to_list() == [
        datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2)
    ]
    for day, own in zip(days, frame.partition_by("period"), strict=True):
        assert dict(own.select("metric", "value").rows()) == pytest.approx(by_scikit_learn(model, day))
    assert frame.select(pl.col("value").is_between("low", "high", "none").all()).item()
    assert frame.select("model", "predictions", "outcomes").unique().rows() == [(model.version, 150, 150)]
    assert frame.select("metric", "training").row(0) == (model.evaluation.metric, model.evaluation.value)
    assert (report.failed, report.judged) == (False, True)
    assert model.version in str(report)
    assert model.version in report._repr_html_()


def test_calibration_is_scikit_learns(shop, model):
    from sklearn.calibration import calibration_curve

    day = shop.day(model, 1000)
    curve = calibration_curve(
        day["bad"], model.score_frame(day)["probability"], n_bins=10, strategy="quantile"
    )
    bins = shop.quality().versions[0].calibration
    assert pytest.approx(np.array(curve)) == np.array([(each.observed, each.predicted) for each in bins]).T


def test_a_fall_fails_until_its_version_is_replaced_and_a_shadows_never_does(shop, model):
    following = trained(rows=1000)
    backwards = train(
        made(900).with_columns(-pl.col("size")), contract=Order, target="bad", estimator=LogisticRegression()
    )[0]
    shop.day(model, shadow=backwards)
    report = shop.quality()
    assert [(each.model, each.shadow, each.fell) for each in report.periods] == [
        (model.version, False, False),
        (backwards.version, True, True),
    ]
    assert not report.failed
    shop.day(model, broken=True)
    shop.day(model, broken=True)
    shop.day(model)
    report = shop.quality()
    assert report.failed
    assert f"{model.version} had AUC 0.1" in str(report.falls[-1])
    assert "from 2024-01-02 to 2024-01-03, against 0.8" in str(report.falls[-1])
    assert last_quality(shop.store, "orders") == report
    assert not shop.quality(since="1d").failed
    assert not shop.quality(until="2024-01-02").failed
    shop.day(following, hear=False)
    assert (shop.quality().failed, shop.quality().judged) == (False, False)


@pytest.mark.parametrize(("target", "metric"), [("bad", "AUC"), ("grade", "accuracy"), ("cost", "RMSE")])
def test_a_shadow_is_compared_with_the_live_model_on_the_requests_that_both_scored(shop, target, metric):
    live, shadow = trained(target), trained(target, rows=60)
    morning, evening, unheard = made(300, first=10_000), made(200, first=20_000), made(5, first=30_000)
    shop.ask(live, morning.with_columns(-pl.col("size")))
    shop.ask(live, pl.concat([evening, unheard]), shadow=shadow)
    shop.hear(pl.concat([morning, evening]))
    shop.day(shadow)
    [note] = [each for each in shop.quality(target).notes if "shadow" in each]
    own, other = (by_scikit_learn(each, evening)[metric] for each in (shadow, live))
    assert note.startswith(f"On the same 200 requests, the shadow {shadow.version} had {metric} {own:.3f} (")
    assert f", and {live.version} had {other:.3f} (" in note


def test_a_feature_set_in_place_of_a_name_is_refused(shop, model):
    shop.day(model)
    with pytest.raises(UsageError, match="name is a FeatureSet; give the name that the model was served"):
        cn.quality(shop.store, orders, results, target="bad")
    with pytest.raises(UsageError, match="name is a Model"):
        cn.predictions(shop.store, model)


def test_probabilities_that_go_wrong_and_keep_their_order_are_a_fall(shop, model):
    shop.day(model)
    day = made(400)
    shop.ask(model, day.with_columns(pl.col("size") - 3))
    shop.hear(day)
    assert [(fall.metric, fall.against) for fall in shop.quality().falls] == [
        ("relative loss", "earlier periods")
    ]


def test_days_too_small_to_test_are_tested_together(shop, model):
    for _ in range(6):
        shop.day(model, 25, broken=True)
    assert shop.quality().failed


def test_bad_news_that_comes_first_raises_no_alarm(shop):
    model = trained("cost")
    shop.day(model)
    day = shop.day(model, 2000, hear=False)
    shop.hear(day.filter((pl.col("cost") - 2 * pl.col("size")).abs() > 2))
    report = shop.quality("cost")
    assert [each.complete for each in report.periods] == [True, False]
    assert report.periods[1].figures["RMSE"].low > 1.5 * model.evaluation.value
    assert not report.failed
    assert shop.quality("cost", after="0s").failed


def test_a_training_set_leaves_out_days_of_which_only_the_bad_news_is_in(shop, model):
    def rows(**options):
        return cn.training_set(shop.store, orders, results, target="bad", **options).height

    shop.day(model, 100)
    shop.hear(shop.day(model, 100, hear=False).filter("bad"))
    assert rows() == 100 < rows(after="0s")
    with pytest.raises(cn.ColonnadeError, match="--after 30d"):
        rows(since="2024-01-02")


def test_silence_is_the_default_only_once_it_is_due(shop, model):
    days = [shop.day(model, hear=False) for _ in range(3)]
    shop.hear(pl.concat(days).filter("bad"))
    report = shop.quality(default=False, after="2d")
    assert [each.outcomes for each in report.periods] == [400, 400, 0]
    assert report.periods[1].figures["AUC"].value == pytest.approx(by_scikit_learn(model, days[1])["AUC"])
    assert report.frame["value"][-1] is None
    rows = cn.training_set(shop.store, orders, results, target="bad", default=False, after="2d")
    assert rows.sort("order")["bad"].equals(pl.concat(days[:2])["bad"])


def test_a_retried_request_counts_once_as_it_was_first_answered(shop, model):
    day = shop.day(model)
    shop.ask(model, day[:100].with_columns(-pl.col("size")))
    report = shop.quality()
    ((predictions, value),) = [(each.predictions, each.figures["AUC"].value) for each in report.periods]
    assert (predictions, value) == (400, pytest.approx(by_scikit_learn(model, day)["AUC"]))
    assert "Left out: 100 predictions" in str(report)


def test_an_outcome_counts_as_corrected_or_deleted_and_outlasts_a_ttl(shop, model):
    table = cn.Table("expiring", Result, key="order", event_time="at", ttl=timedelta(hours=1))
    day = shop.day(model, hear=False).drop("size")
    shop.store.ingest(table, day.with_columns(~pl.col("bad"), at=shop.clock.hours_ago(9)))
    assert shop.quality(outcomes=table).failed
    shop.store.ingest(table, day.with_columns(at=shop.clock.hours_ago(8)))
    shop.store.delete(table, day["order"][0])
    report = shop.quality(outcomes=table)
    assert (report.failed, report.periods[0].outcomes) == (False, 399)


def test_a_reverted_batch_of_outcomes_is_forgotten(shop, model):
    wrong = shop.hear(shop.day(model).with_columns(~pl.col("bad")))
    assert shop.quality().failed
    shop.store.revert(results, wrong.commit)
    assert not shop.quality().failed


def test_erased_predictions_are_counted_as_lost(shop, model):
    day = shop.day(model)
    shop.store.erase(results, day["order"][0])
    report = shop.quality()
    assert (report.lost, report.periods[0].predictions) == (1, 399)
    assert "Lost from the log: 1 prediction (erased 1)" in str(report)


def test_more_rows_than_fit_at_once_give_the_same_report(shop, model, monkeypatch):
    shop.ask(model, pl.concat([shop.day(model) for _ in range(2)]))
    whole = shop.quality().frame
    monkeypatch.setattr("colonnade.serving.outcomes.ROWS_AT_ONCE", 300)
    monkeypatch.setattr("colonnade.serving.outcomes.ROOM_BYTES", 5000)
    assert (
        shop.quality()
        .frame.select(pl.exclude(pl.Float64), pl.col(pl.Float64).round(9))
        .equals(whole.select(pl.exclude(pl.Float64), pl.col(pl.Float64).round(9)))
    )


def test_a_new_class_is_a_mistake_and_outcomes_of_no_known_class_are_refused(shop):
    day = shop.day(trained("grade"), hear=False)
    shop.hear(day.with_columns(pl.col("grade").replace("B", "new")))
    assert shop.quality("grade").periods[0].figures["accuracy"].value < (day["grade"] != "B").mean()
    with pytest.raises(cn.ColonnadeError, match="an outcome is"):
        shop.quality("word")


def table_of(**fields):
    contract = create_model("Other", __base__=cn.Contract, at=datetime, bad=bool, **fields)
    return cn.Table("other", contract, key=list(fields), event_time="at")


def test_a_view_names_the_field_that_holds_the_key(shop, model):
    other, day = table_of(id=int), shop.day(model, hear=False)
    shop.store.ingest(other, day.select("bad", id="order", at=shop.clock.now()))
    assert shop.quality(outcomes=other.renamed(id="order")).periods[0].outcomes == 400


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "bda"}, 'no field "bda"'),
        ({"target": "grade"}, r"an outcome is '[ABC]', and model .* predicts \[False, True\]"),
        ({"default": False}, "say after how long"),
        ({"default": "perhaps", "after": "1d"}, "default is 'perhaps'"),
        ({"after": "soon"}, "after is 'soon'"),
        ({"after": 60}, "after is 60"),
        ({"by": "fortnight"}, "choose from hour, day"),
        ({"tolerance": -1}, "tolerance is -1"),
        ({"since": "lately"}, "since: 'lately' is not a time"),
        ({"outcomes": table_of(id=int)}, r'have no "id".*other.renamed\(id='),
        ({"outcomes": table_of(order=str)}, "give both one type"),
        ({"outcomes": table_of(order=int)}, "never been written"),
    ],
)
def test_a_mistake_is_named(shop, model, options, message):
    shop.day(model, 5)
    with pytest.raises(cn.ColonnadeError, match=message):
        shop.quality(**options)


def test_a_number_that_is_no_outcome_is_blamed_on_its_own_field(shop):
    shop.day(trained("cost"), 5)
    with pytest.raises(cn.ColonnadeError, match='"grade" holds'):
        shop.quality("grade")


@pytest.mark.parametrize("other", ["cost", "grade"])
def test_a_model_of_something_else_under_the_same_name_spoils_no_report(shop, model, other):
    wrong = trained(other)
    shop.day(model)
    alone = shop.quality()
    shop.day(wrong)
    assert alone.judged
    assert not shop.quality().judged
    shop.day(model)
    report = shop.quality()
    assert (report.judged, report.periods[0]) == (True, alone.periods[0])
    assert [each.model for each in report.versions] == [model.version]
    assert f'Left out: {wrong.version}, whose "{other}"' in str(report)
    assert [each.model for each in shop.quality(other).versions] == [wrong.version]


def test_a_log_of_one_batch_is_held_out_at_random_and_a_wrong_name_says_the_option(cli, shop, model):
    Path("features.py").write_text(f"from {__name__} import Order, results")
    shop.day(model)
    command = "train", "Order", "--target", "bad", "--outcomes", "results", "-o", "next.model"
    assert '--name; did you mean "orders"' in cli(*command).stderr
    assert "Held out at random: AUC 0.8" in cli(*command, "--name", "orders").output


@pytest.mark.parametrize("features", [orders, Order])
def test_the_log_trains_the_model_that_its_raw_rows_do(shop, model, features):
    day = shop.day(model, shadow=trained(rows=500))
    shop.ask(model, day)
    shop.day(model, hear=False)
    rows = cn.training_set(shop.store, features, results, target="bad", name="orders")
    options = {"target": "bad", "estimator": LogisticRegression()}
    logged = cn.fit(rows, contract=getattr(features, "contract", features), **options)
    assert logged.rows == 400
    assert logged.estimator.coef_ == pytest.approx(cn.fit(day, contract=Order, **options).estimator.coef_)


def test_a_table_that_was_added_since_is_joined_at_each_predictions_time(shop, model):
    day, extra = shop.day(model, 5), table_of(order=int)
    shop.store.ingest(extra, day.select("order", "bad", at=shop.clock.hours_ago(99)))
    wider = cn.FeatureSet("orders", request=Order, tables=[extra.renamed(bad="flag")])
    rows = cn.training_set(shop.store, wider, results, target="bad")
    assert rows["flag"].to_list() == rows["bad"].to_list()


def test_the_commands_judge_and_retrain(cli, shop, model):
    Path("features.py").write_text(f"from {__name__} import orders, results")
    command = "quality", "orders", "results", "--target", "bad"
    shop.day(model)
    shop.day(model)
    assert cli(*command).exit_code == 0
    shop.day(model, broken=True)
    failed = cli(*command, "--json", "--html", "quality.html", "--default", "false", "--after", "1d")
    assert failed.exit_code == 1
    assert json.loads(failed.stdout)["falls"][0]["first"] == "2024-01-03"
    assert "has fallen" in Path("quality.html").read_text()
    assert 'did you mean "orders"' in cli("quality", "order", *command[2:], "--html", "quality.html").stderr
    assert "has fallen" not in Path("quality.html").read_text()

    command = "train", "orders", "--target", "bad", "-o", "next.model"
    retrained = cli(*command, "--outcomes", "results", "--until", "2024-01-03")
    assert "on 800 rows" in retrained.output
    assert "Held out the latest by _at: AUC 0.8" in retrained.output
    assert "with --outcomes" in cli(*command).stderr
    assert "--after is for learning from the log" in cli(*command, "rows.csv", "--after", "1d").stderr
    assert "has an outcome" in cli(*command, "--outcomes", "results", "--until", "2020-01-01").stderr
