import base64
import socket

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from colonnade import Settings
from colonnade.errors import UsageError
from colonnade.server import create_app
from colonnade.server.access import refuse_open_network
from tests.server.definitions import borrowers
from tests.server.records import loan

READ, WRITE = "read-0123456789abcdef", "write-0123456789abcdef"
ROW = "/tables/borrowers/rows?borrower_id=1"
# Set aside for examples. It is only ever text here: nothing binds it or is sent to it.
ELSEWHERE = "192.0.2.1"


def bearer(token):
    return {"authorization": f"Bearer {token}"} if token else {}


@pytest.mark.parametrize(
    ("tokens", "sent", "reading", "writing"),
    [
        ({}, None, 200, 200),
        ({"token": READ}, None, 401, 401),
        ({"token": READ}, READ, 200, 403),
        ({"write_token": WRITE}, None, 200, 401),
        ({"write_token": WRITE}, WRITE, 200, 200),
        ({"token": READ, "write_token": WRITE}, READ, 200, 403),
        ({"token": READ, "write_token": WRITE}, WRITE, 200, 200),
        ({"token": READ, "write_token": WRITE}, READ[:-1], 401, 401),
        ({"token": READ, "write_token": WRITE}, WRITE + "x", 401, 401),
        ({"token": READ + "\n"}, READ, 200, 403),
    ],
)
def test_each_token_gives_its_right_and_no_more(serve, store, tokens, sent, reading, writing):
    client = serve(**tokens)
    assert client.get(ROW, headers=bearer(sent)).status_code == reading
    assert client.delete(ROW, headers=bearer(sent)).status_code == writing
    assert (store.get(borrowers, 1) is None) == (writing == 200)


def test_only_the_probes_are_open_and_the_read_token_changes_nothing(serve):
    client = serve(token=READ, write_token=WRITE)
    paths = client.get("/openapi.json", headers=bearer(READ)).json()["paths"]
    operations = [(method, path) for path, methods in paths.items() for method in methods]

    def answering(status, token):
        return {
            each for each in operations if client.request(*each, headers=bearer(token)).status_code == status
        }

    assert set(operations) - answering(401, None) == {("get", "/health"), ("get", "/ready")}
    assert answering(403, READ) == {
        (method, path)
        for method, path in operations
        if (method != "get" and path.endswith("/rows")) or path in ("/push", "/write-to-online-store")
    }
    assert client.get("/tables/borowers/rows").status_code == 401


def test_a_browser_gives_the_token_as_a_password(serve):
    client = serve(token=READ)
    assert client.get("/").headers["www-authenticate"].startswith("Basic")
    assert client.get("/", auth=("anyone", READ)).status_code == 200
    for credentials in ("A", base64.b64encode(READ.encode()).decode()):
        assert client.get("/", headers={"authorization": f"Basic {credentials}"}).status_code == 401


def test_no_token_reaches_an_answer_or_any_log(serve, store, caplog):
    client = serve(token=READ, write_token=WRITE)
    responses = [
        client.post("/feature-sets/risk/lookup", json=loan(), headers=bearer(each))
        for each in (READ, WRITE + "x")
    ]
    responses += [client.get(path, headers=bearer(WRITE)) for path in ("/", "/metrics", "/openapi.json")]
    client.app.flush()
    (exchange,) = store.served.newest_first()
    everything = "".join(
        [*(each.text for each in responses), caplog.text, repr(exchange), repr(Settings(token=READ))]
    )
    assert "0123456789abcdef" not in everything


def test_one_token_cannot_be_both(serve):
    with pytest.raises(UsageError, match="are the same"):
        serve(token=READ, write_token=READ)


def test_a_blank_token_is_not_taken_for_none():
    with pytest.raises(UsageError, match="cannot be blank"):
        Settings(token=" ")


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example:8000"},
        {"host": "localhost.example"},
        {"host": "127.0.0.1.example"},
        {"host": ""},
        {"origin": "https://page.example"},
        {"origin": "http://localhost:3000"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "script"},
        {"sec-fetch-site": "same-site", "sec-fetch-dest": "iframe"},
    ],
    ids=str,
)
def test_a_web_page_can_neither_read_nor_write(client, store, headers):
    assert client.get(ROW, headers=headers).status_code == 403
    assert client.delete(ROW, headers=headers).status_code == 403
    assert store.get(borrowers, 1) is not None


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "127.0.0.1:8000"},
        {"host": "[::1]:8000"},
        {"host": "LOCALHOST"},
        {"origin": "http://localhost", "sec-fetch-site": "same-origin"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"},
    ],
    ids=str,
)
def test_this_machine_and_a_followed_link_are_let_in(client, headers):
    assert client.get(ROW, headers=headers).status_code == 200


def test_a_remembered_password_does_not_let_another_site_in(serve):
    response = serve(token=READ).get(ROW, auth=("", READ), headers={"origin": "https://page.example"})
    assert response.status_code == 403


@pytest.mark.parametrize(
    "kind", ["text/plain", "application/x-www-form-urlencoded", "text/plain; application/json", ""]
)
def test_a_body_that_a_form_could_send_is_refused(client, kind):
    assert (
        client.post("/tables/borrowers/read", content="[1]", headers={"content-type": kind}).status_code
        == 415
    )


@pytest.mark.parametrize(("options", "status"), [({}, 403), ({"check_access": False}, 200)])
def test_a_mounted_app_with_no_token_refuses_other_machines_unless_told_not_to_check(store, options, status):
    app = create_app(store, tables=[borrowers], **options)
    outer = Starlette(routes=[Mount("/features", app)], lifespan=app.lifespan)
    with TestClient(outer, "http://localhost", client=(ELSEWHERE, 50000)) as client:
        assert client.get(f"/features{ROW}").status_code == status
        assert client.get("/features/").status_code == status
    assert store.served.summary().exchanges == (status == 200)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ELSEWHERE, "features.example", ""])
def test_serve_refuses_another_address_before_it_opens_a_socket(cli, monkeypatch, host):
    for name in ("getaddrinfo", "create_server"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("the network was touched"))
    monkeypatch.setenv("COLONNADE_WRITE_TOKEN", WRITE)
    result = cli("serve", "--host", host)
    assert result.exit_code == 2
    assert "without a token" in result.output


def test_another_address_needs_tokens_that_are_hard_to_guess():
    refuse_open_network(Settings(host=ELSEWHERE, token=READ, write_token=WRITE))
    for tokens in ({"token": "secret"}, {"token": READ, "write_token": "secret"}):
        with pytest.raises(UsageError, match="could be guessed"):
            refuse_open_network(Settings(host=ELSEWHERE, **tokens))


@pytest.mark.parametrize("header", ["Forwarded", "Via", "X-Forwarded-For", "X-Real-IP"])
def test_what_a_proxy_passes_on_needs_a_token(serve, header):
    path, proxied = "/tables/borrowers/rows?borrower_id=1", {header: "192.0.2.1"}
    for client in (serve(), serve(write_token="secret")):
        assert "set COLONNADE_TOKEN" in client.get(path, headers=proxied).json()["error"]
        assert client.get("/ready", headers=proxied).status_code == 200
    assert serve(token="secret").get(path, headers=proxied | {"Authorization": "Bearer secret"}).is_success
