import html
import re
import threading
from datetime import UTC, datetime, timedelta
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Annotated, Literal

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge

from colonnade import ColonnadeError, Contract, FeatureSet, FeatureStore, File, Id, Table, fit, quality
from colonnade.serving.health import SKEW_KEPT_S, SKEW_ROWS
from tests.server.process import serving
from tests.server.records import fill, loan

MARKUP = '"><img src=x><b id=bold>'

# What a page can try without the server's consent: a read, a write as a form would send it, and a delete.
PAGE_SCRIPT = """async url => {
    const attempt = (path, options) => fetch(url + path, options).then(answer => answer.text(), () => "");
    const record = JSON.stringify({borrower_id: 1, updated_at: new Date().toISOString(), income: 0});
    const json = {"content-type": "application/json"};
    return [
        await attempt("/tables/borrowers/rows?borrower_id=1"),
        await attempt("/tables/borrowers/rows", {method: "POST", mode: "no-cors", body: record}),
        await attempt("/tables/borrowers/rows", {method: "POST", headers: json, body: record}),
        await attempt("/tables/borrowers/rows?borrower_id=1", {method: "DELETE"}),
    ];
}"""


class Order(Contract):
    size: Literal["small", "large"]
    amount: float
    note: float | None = None


class Reading(Contract):
    sensor: int
    at: datetime


def orders(count, **fields):
    return [
        {"size": ("small", "large")[n % 2], "amount": 1 + n % 50, "note": n % 7} | fields
        for n in range(count)
    ]


@pytest.fixture(scope="module")
def sizes():
    """Two models of one contract."""
    rows = [each | {"a": n % 3, "b": n % 5} for n, each in enumerate(orders(2_000))]
    return {name: fit(rows, contract=Order, target=name, estimator=DummyRegressor()) for name in "ab"}


def text_of(client):
    client.app.flush()
    page = client.get("/").text.partition("<main>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def samples(client, name):
    client.app.flush()
    families = text_string_to_metric_families(client.get("/metrics").text)
    found = (each for family in families for each in family.samples if each.name == f"colonnade_{name}")
    return {tuple(value for _, value in sorted(each.labels.items())): each.value for each in found}


def problems(client):
    """Each as its kind, level and subject, in the metrics. The page lists as many."""
    found = set(samples(client, "problem"))
    assert re.match(rf"{len(found) or 'No'} problem", text_of(client))
    return found


def test_a_well_server_says_so(serve):
    client = serve(tables=())
    client.post("/feature-sets/risk/lookup", json=loan())
    assert problems(client) == set()
    assert "Serving 2 tables, 1 feature set and 0 models" in text_of(client)


def test_refusals_show_by_endpoint_and_field_until_a_day_has_passed(serve, clock, sizes):
    client = serve(tables=(), feature_sets=(), models=sizes)
    for order in orders(30) + orders(50, amount="many"):
        client.post("/models/a/score", json=order)
    assert ("refusals", "bad", "POST /models/a/score") in problems(client)
    assert "refused 50 of 80 requests in the last hour, most for amount" in text_of(client)
    clock.advance(hours=2)
    assert "refusals" not in {kind for kind, _, _ in problems(client)}
    assert "30 50 0" in text_of(client)
    assert "amount float_parsing POST /models/a/score 0 50" in text_of(client)
    clock.advance(hours=23)
    assert "No requests in the last 24 hours" in text_of(client)


def test_an_estimator_that_raises_is_a_problem(serve, hooked_model):
    client = serve(tables=(), models={"loss": hooked_model})
    hooked_model.estimator.before_predicting = lambda: 1 / 0
    assert client.post("/models/loss/score", json=loan()).status_code == 500
    assert problems(client) == {("failures", "bad", "POST /models/loss/score")}


@pytest.mark.parametrize("looks_up", [False, True])
def test_skew_sees_a_value_that_was_only_ever_refused(serve, cli, sizes, looks_up):
    feature_set = FeatureSet("orders", request=Order, tables=[], derived=[doubled])
    rows = [
        each | {"doubled": 2 * each["amount"], "a": each["note"], "_checked_by": "Order"}
        for each in orders(500)
    ]
    model = (
        fit(rows, contract=feature_set.contract, target="a", estimator=DummyRegressor())
        if looks_up
        else sizes["a"]
    )
    model.save("a.model")
    client = serve(tables=(), feature_sets=[feature_set], models={"a": model})
    requests = orders(300) + orders(300, size="huge")
    for start in range(0, 600, 50):
        client.post("/models/a/score", json=requests[start : start + 50])
    assert samples(client, "skew_share") == {("size", "new_category", "a"): 0.5}
    result = cli("skew", "a.model")
    assert result.exit_code == 1
    assert '[new_category] size: 50% of values are "huge"' in result.output
    assert "300 of 600 rows failed the contract" in result.output


def doubled(amount: float) -> float:
    return 2 * amount


@pytest.mark.parametrize("order", [{"size": "small", "amount": 5}, {"size": "huge", "amount": 5}])
def test_one_request_is_too_few_to_judge(serve, sizes, order):
    client = serve(tables=(), feature_sets=(), models=sizes)
    client.post("/models/a/score", json=order)
    assert "Too few rows to judge" in text_of(client)
    assert "skew" not in {kind for kind, _, _ in problems(client)}


def test_only_the_model_that_was_asked_is_blamed(serve, cli, sizes):
    client = serve(tables=(), feature_sets=(), models=sizes)
    client.post("/models/a/score", json=[each | {"amount": each["amount"] * 100} for each in orders(200)])
    assert problems(client) == {("skew", "bad", "a")}
    for name, exit_code in (("a", 1), ("b", 2)):
        sizes[name].save(f"{name}.model")
        assert cli("skew", f"{name}.model").exit_code == exit_code
    sizes["b"].save("a.model")
    assert cli("skew", "a.model").exit_code == 1


def test_lookups_do_not_count_against_a_model_of_the_feature_sets_name(serve, risk_model, loans):
    client = serve(tables=(), models={"risk": risk_model})
    client.post("/feature-sets/risk/lookup", json=[each | {"purpose": "boat"} for each in loans])
    client.post("/models/risk/score", json=loans)
    assert problems(client) == set()
    assert samples(client, "skew_rows") == {("risk",): len(loans)}


def test_skew_is_judged_on_so_many_rows_and_kept_for_a_while(serve, clock, sizes):
    client = serve(tables=(), feature_sets=(), models=sizes)
    client.post("/models/a/score", json=orders(SKEW_ROWS + 500))
    assert samples(client, "skew_rows") == {("a",): SKEW_ROWS}
    client.post("/models/a/score", json=orders(500, note=None))
    assert problems(client) == set()
    clock.advance(SKEW_KEPT_S)
    assert problems(client) == {("skew", "bad", "a")}
    clock.advance(hours=24)
    assert problems(client) == set()


def test_a_model_whose_contract_has_grown_is_not_judged_on_older_requests(serve, sizes, plain_model):
    client = serve(tables=(), feature_sets=(), models=sizes)
    client.post("/models/a/score", json=orders(200))
    client.app.reload(models={"a": plain_model})
    assert "No requests in 24 hours" in text_of(client)


def test_versions_and_a_failed_reload_show(serve, clock, sizes):
    old, new = sizes.values()
    client = serve(tables=(), feature_sets=(), models={"a": old})
    client.app.reload(models={"a": old}, shadows={"a": new})
    client.post("/models/a/score", json=orders(3))
    assert set(samples(client, "model_info")) == {("a", "live", old.version), ("a", "shadow", new.version)}
    client.app.reload(models={"a": new})
    client.app.reload_failed(f"a.model is damaged {MARKUP}")
    assert problems(client) == {("reload", "bad", "A reload")}
    for expected in (f"{new.version} live 0", f"{old.version} was live 3", f"damaged {MARKUP}"):
        assert expected in text_of(client)


def test_a_fall_in_quality_is_a_problem_until_the_version_is_replaced(serve, store, clock):
    class Sale(Order):
        sale: Annotated[int, Id()]

    class Paid(Contract):
        sale: int
        at: datetime
        paid: float

    def sales(day):
        return [each | {"sale": 1_000 * day + n} for n, each in enumerate(orders(300))]

    payments = Table("payments", Paid, key="sale", event_time="at")
    rows = [each | {"paid": each["amount"] + each["sale"] % 3} for each in sales(0)]
    old, new = (fit(rows[skip:], contract=Sale, target="paid", estimator=Ridge()) for skip in (0, 9))
    client = serve(tables=(), feature_sets=(), models={"paid": old})
    for day, factor in enumerate([1, 1, 1, 100]):
        client.post("/models/paid/score", json=sales(day))
        paid = {each["sale"]: factor * each["amount"] + each["sale"] % 3 for each in sales(day)}
        store.put_many(payments, [{"sale": sale, "at": clock.now(), "paid": paid[sale]} for sale in paid])
        clock.advance(days=1)
    assert "Not measured yet" in text_of(client)
    report = quality(store, "paid", payments, target="paid")
    assert problems(client) == {("quality", "bad", "paid")}
    assert client.get("/").text.count('class="cn-interval"') == 4
    metric = report.versions[0].metric
    assert samples(client, "quality")[metric, "paid", old.version] == report.periods[-1].figures[metric].value
    client.app.reload(models={"paid": new})
    assert problems(client) == set()


@pytest.mark.parametrize(("live", "level"), [(0, "bad"), (1, "warn")])
def test_expired_rows_are_counted_and_a_delete_is_not_freshness(serve, store, clock, live, level):
    hour = timedelta(hours=1)
    readings = Table("readings", Reading, key="sensor", event_time="at", ttl=hour, max_lag=3 * hour)
    store.put_many(readings, [{"sensor": n, "at": clock.now()} for n in range(1_001 - live)])
    clock.advance(hours=4)
    store.put_many(readings, [{"sensor": -1, "at": clock.now()}] * live)
    store.delete(readings, 0)
    client = serve(tables=[readings], feature_sets=())
    stale = set() if live else {("stale", "bad", "readings")}
    assert problems(client) == {("expired", level, "readings"), *stale}
    assert samples(client, "table_live_rows")["readings",] == live
    assert samples(client, "table_expired_rows")["readings",] == 1_000 - live
    assert samples(client, "table_lag_seconds")["readings",] == (0 if live else 4 * 3600)


def test_a_source_shows_its_lag_and_its_last_error(serve, store, clock):
    readings = Table("readings", Reading, key="sensor", event_time="at", source=File("readings.csv"))
    client = serve(tables=[readings], feature_sets=())
    with pytest.raises(ColonnadeError):
        store.sync(readings)
    assert ("sync", "bad", "readings") in problems(client)
    Path("readings.csv").write_text("sensor,at\n1,2020-01-01T00:00:00Z\n")
    store.sync(readings)
    clock.advance(hours=2)
    Path("readings.csv").unlink()
    with pytest.raises(ColonnadeError):
        store.sync(readings)
    assert problems(client) == {("sync", "bad", "readings")}
    assert re.search("failed to sync just now: .*readings.csv", text_of(client))
    assert samples(client, "table_sync_age_seconds") == {("readings",): 7200}


def test_a_model_shows_the_contract_that_its_requests_must_pass(serve, risk_model, plain_model):
    page = serve(models={"default": risk_model, "loss": plain_model}).get("/").text
    assert page.count("Contract Loan, 5 fields") == 3
    assert "Contract risk" not in page


def test_a_browser_with_a_wrong_password_is_told_what_to_do_and_asks_again(serve):
    client = serve(token="to-read")
    answer = client.get("/", headers={"accept": "text/html,*/*"}, auth=("", "wrong"))
    assert (answer.status_code, answer.headers["www-authenticate"][:5]) == (401, "Basic")
    assert "Give the token as the password" in answer.text
    assert "error" in client.get("/").json()


def test_an_error_page_shows_the_address_as_text(client):
    answer = client.get("/<b>docs", headers={"accept": "text/html"})
    assert (answer.status_code, "<b>" in answer.text, "&lt;b&gt;docs" in answer.text) == (404, False, True)


@pytest.mark.service
def test_in_chromium_the_page_needs_no_network_fits_a_phone_and_shows_text_as_text(
    browser, tmp_path, risk_model, loans
):
    with FeatureStore("colonnade.db") as store:
        fill(store, datetime.now(UTC))
    risk_model.save("default.cnm")
    variables, token = {"COLONNADE_TOKEN": "to-read"}, {"authorization": "Bearer to-read"}
    with serving(tmp_path, "--model", "default.cnm", **variables) as server, server.client() as client:
        client.post(
            "/models/default/score", json=[each | {"purpose": MARKUP} for each in loans], headers=token
        )
    with serving(tmp_path, "--model", "default.cnm", **variables) as server:
        page = browser.new_page(http_credentials={"username": "", "password": "to-read"})
        requested, complaints = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(server.url)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        text = page.inner_text("main")
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert page.evaluate(
                "[...document.querySelectorAll('table')].every(t => t.offsetWidth < innerWidth)"
            )
        assert page.locator("img, #bold").count() == 0
        page.close()
    assert (requested, complaints) == ([f"{server.url}/"], [])
    for expected in (
        "differ from training",
        "days ago",
        "updated_at",
        "/models/default/score",
        "<b id=bold>",
    ):
        assert expected in text


@pytest.mark.service
def test_in_chromium_another_sites_page_can_neither_read_nor_write(browser, tmp_path):
    with FeatureStore("colonnade.db") as store:
        fill(store, datetime.now(UTC))
        before = store.tables()
        with (
            serving(tmp_path) as server,
            ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as site,
        ):
            threading.Thread(target=site.serve_forever, daemon=True).start()
            page = browser.new_page()
            page.goto(f"http://127.0.0.1:{site.server_port}/")
            assert page.evaluate(PAGE_SCRIPT, server.url) == ["", "", "", ""]
            page.close()
            site.shutdown()
            with server.client() as client:
                refused = [line for line in client.get("/metrics").text.splitlines() if "_count{" in line]
        assert len(refused) == 3
        assert all('status="403"' in line for line in refused)
        assert store.tables() == before
