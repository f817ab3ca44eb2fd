import subprocess
import sys
from datetime import UTC, datetime

from colonnade import FeatureStore
from tests.server.process import PATIENCE_S, serving
from tests.server.records import fill, oddment


def resolved(document, schema):
    return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]


def test_the_document_states_each_contracts_rules(client):
    document = client.get("/openapi.json").json()
    lookup = document["paths"]["/feature-sets/risk/lookup"]["post"]
    one, many = lookup["requestBody"]["content"]["application/json"]["schema"]["anyOf"]
    assert many["items"] == one
    request = resolved(document, one)
    assert (request["properties"]["amount"]["exclusiveMinimum"], request["additionalProperties"]) == (
        0,
        False,
    )
    answer = lookup["responses"]["200"]["content"]["application/json"]["schema"]["anyOf"][0]
    assert {"amount", "income", "rate"} <= resolved(document, answer["properties"]["row"])[
        "properties"
    ].keys()
    state, _purpose = document["paths"]["/tables/market/rows"]["get"]["parameters"]
    assert (state["name"], state["schema"]["maxLength"]) == ("state", 2)


def test_schemathesis_finds_no_server_error_and_no_answer_that_the_document_lacks(
    tmp_path, risk_model, plain_model, full
):
    with FeatureStore("colonnade.db") as store:
        fill(store, datetime.now(UTC))
    risk_model.save("default.cnm")
    plain_model.save("loss.cnm")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    effort = ["-n", "50", "--phases", "coverage,fuzzing"] if full else ["-n", "5", "--phases", "fuzzing"]
    with (
        serving(tmp_path, "--model", "default.cnm", "--model", "loss.cnm") as server,
        server.client() as client,
    ):
        assert client.post("/tables/oddments/rows", json=oddment()).status_code == 200
        command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
        options = ["--checks", checks, "--seed", "0", "--suppress-health-check", "all", *effort]
        options += ["--request-timeout", str(PATIENCE_S)]
        run = subprocess.run(
            [*command, f"{server.url}/openapi.json", *options], capture_output=True, text=True
        )
    print(run.stdout)
    assert run.returncode == 0, run.stderr
    assert server.complaints() == ""
