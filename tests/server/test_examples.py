"""The requests on the home page are run as they would be pasted."""

import html
import re
import shlex
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import Annotated

from pydantic import Field, model_validator

import colonnade as cn
from tests.server import payments
from tests.server.definitions import borrowers, market


class Stay(cn.Contract):
    booking: str = Field(pattern=r"^B\d{6}$", examples=["B000123"])
    day: Annotated[date, cn.Format("%d/%m/%Y")]
    guest: str = Field(examples=["O'Hara $(date) <b>"])
    nights: int = Field(ge=1, le=14)
    paid_nights: int = Field(ge=0)

    @model_validator(mode="after")
    def pays_for_more(self):
        assert self.paid_nights > 10 * self.nights
        return self


class Parcel(cn.Contract):
    code: str = Field(pattern=r"^P\d{6}$")
    at: datetime


def commands_on(client):
    return [
        html.unescape(each)
        for each in re.findall(r'(?s)<pre class="cn-copy">(.*?)</pre>', client.get("/").text)
    ]


def pasted(client, command, **variables):
    for name, value in variables.items():
        command = command.replace(f"${name}", value)
    words = shlex.split(command.replace("\\\n", ""))
    pairs = list(pairwise(words))
    (url,) = (word for word in words if word.startswith("http://localhost/"))
    headers = dict(value.split(": ") for flag, value in pairs if flag == "-H")
    request = client.build_request(dict(pairs).get("-X", "GET"), url, content=dict(pairs).get("-d"))
    request.headers.pop("authorization", None)
    request.headers.update(headers)
    return client.send(request)


def test_every_endpoint_has_a_request_that_works(serve, store, risk_model, plain_model):
    stays = cn.Table("stays", Stay, key="booking", event_time="day", ttl=timedelta(days=2))
    for client in (
        serve(models={"default": risk_model, "loss": plain_model}),
        serve(tables=[stays, payments.warmth, payments.visits], feature_sets=[payments.fraud]),
    ):
        commands = commands_on(client)
        for command in commands:  # A lookup needs its tables to have been written.
            if "-X POST" in command:
                pasted(client, command)
        answers = [pasted(client, command) for command in commands]
        assert [(each.request.url, each.text) for each in answers if each.status_code != 200] == []
        paths = client.get("/openapi.json").json()["paths"]
        about_the_server = {"/", "/health", "/ready", "/metrics", "/openapi.json"}
        declared = {(way.upper(), path) for path in paths.keys() - about_the_server for way in paths[path]}
        assert {(each.request.method, each.request.url.path) for each in answers} == declared


def test_a_request_names_the_variable_of_its_token_and_never_the_token(serve):
    tokens = {"COLONNADE_TOKEN": "to-read", "COLONNADE_WRITE_TOKEN": "to-write"}
    client = serve(token="to-read", write_token="to-write")
    client.headers["authorization"] = "Bearer to-read"
    assert not re.search("to-read|to-write", client.get("/").text)
    assert {pasted(client, command, **tokens).status_code for command in commands_on(client)} == {200}


def test_a_score_to_copy_is_a_typical_one_and_a_write_touches_no_stored_row(serve, store, risk_model):
    client = serve(models={"default": risk_model})
    before = store.get(borrowers, 1), store.get(market, ("CA", "car"))
    answers = {(a := pasted(client, command)).request.url.path: a for command in commands_on(client)}
    assert answers["/models/default/score"].json()["status"] == {"borrowers": "found", "market": "found"}
    assert (store.get(borrowers, 1), store.get(market, ("CA", "car"))) == before


def test_a_field_that_no_made_up_value_fits_is_named(serve):
    client = serve(tables=[cn.Table("parcels", Parcel, key="code", event_time="at")], feature_sets=())
    assert "Put in your own code" in client.get("/").text
