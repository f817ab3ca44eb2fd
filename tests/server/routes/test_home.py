import threading
from datetime import UTC, datetime
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from colonnade import FeatureStore
from colonnade.server.routes.home import SKEW_KEPT_S
from tests.server.process import serving
from tests.server.records import fill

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


def test_the_page_says_which_tables_have_no_live_rows(serve, clock):
    client = serve(tables=())
    assert "<h1>Serving 2 tables, 1 feature set and 0 models</h1>" in client.get("/").text
    clock.advance(hours=50)
    page = client.get("/").text
    assert "No live rows in borrowers" in page
    assert "2 days ago" in page


def test_the_skew_report_follows_the_log(serve, clock, risk_model, loans):
    client = serve(models={"default": risk_model})

    def page_after(requests):
        client.post("/models/default/score", json=requests)
        client.app.flush()
        return client.get("/").text

    assert "No requests have been logged" in page_after([])
    assert "differ from training" not in page_after(loans)
    clock.advance(SKEW_KEPT_S)
    assert "Requests to default differ from training" in page_after(
        [each | {"purpose": "boat"} for each in loans]
    )


def test_a_model_shows_the_contract_that_its_requests_must_pass(serve, risk_model, plain_model):
    page = serve(models={"default": risk_model, "loss": plain_model}).get("/").text
    assert page.count("Contract Loan, 5 fields") == 3
    assert "Contract risk" not in page


def test_skew_does_not_hide_that_a_table_has_expired(serve, clock, risk_model, loans):
    client = serve(tables=(), models={"default": risk_model})
    clock.advance(hours=50)
    client.post("/models/default/score", json=loans)
    client.app.flush()
    assert "No live rows in borrowers. The findings are below." in client.get("/").text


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
        page.get_by_text("Contract Borrower").click()
        text = page.inner_text("main")
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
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
