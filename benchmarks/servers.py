"""Starts HTTP servers on loopback, and loads them with `wrk`."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

CONNECTIONS = 16
WARM_UP_S, LOAD_S, START_S = 1, 4, 120
# In a body, this becomes a number that no other request has had.
SERIAL = "SERIAL"

WRK_SCRIPT = """
local requests, turn, serial = {}, 0, os.time() % 100000 * 10000000
function init(arguments)
  for line in io.lines(arguments[1]) do
    local path, body = line:match("([^\\t]*)\\t(.*)")
    local function posted(text)
      return wrk.format("POST", path, {["Content-Type"] = "application/json"}, text)
    end
    local same = body == "" and wrk.format("GET", path) or posted(body)
    requests[#requests + 1] = not body:find('"SERIAL"') and function() return same end or function()
      serial = serial + 1
      return posted((body:gsub('"SERIAL"', string.format("%.0f", serial))))
    end
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]()
end
function done(summary, latency)
  local errors = summary.errors
  io.write(string.format("[%d, %d, %d, %d]\\n", summary.requests, summary.duration, latency:percentile(99),
    errors.status + errors.connect + errors.read + errors.write + errors.timeout))
end
"""


@contextmanager
def colonnade_serve(definitions, model, folder):
    """Serves the folder's `colonnade.db`."""
    import colonnade as cn

    files = ["--definitions", definitions, "--model", model, "--store", "colonnade.db"]
    with listening([sys.executable, "-m", "colonnade", "serve", *files], folder) as url:
        yield url
    with cn.FeatureStore(folder / "colonnade.db") as store:
        log = store.served.summary()
    if log.dropped or not log.exchanges:
        raise RuntimeError(f"the figure is for a log that keeps up, and this one did not: {log}")


def feast_repository(folder):
    """An empty Feast store on SQLite."""
    import feast

    (folder / "feature_store.yaml").write_text(
        "project: bench\nprovider: local\nregistry: registry.db\nentity_key_serialization_version: 3\n"
        "online_store: {type: sqlite, path: online.db}\n"
    )
    return feast.FeatureStore(repo_path=str(folder))


def feast_serve(folder):
    command = [Path(sys.executable).with_name("feast"), "serve", "--max-requests", "0", "--no-access-log"]
    return listening(command, folder)


@contextmanager
def listening(command, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with subprocess.Popen(
        command, cwd=folder, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            wait_for(port, server)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def wait_for(port, server):
    for _ in range(START_S * 10):
        with socket.socket() as attempt:
            if attempt.connect_ex(("127.0.0.1", port)) == 0:
                return
        if server.poll() is not None:
            break
        time.sleep(0.1)
    raise RuntimeError(f"{server.args} did not start; run it by hand to see why")


def fetch(url, path, body):
    request = Request(url + path, body and json.dumps(body).encode(), {"content-type": "application/json"})
    with build_opener(ProxyHandler({})).open(request, timeout=START_S) as response:
        return json.loads(response.read() or "null")


def load(url, requests, scratch, seconds, may_fail):
    script, lines = scratch / "load.lua", scratch / "requests.tsv"
    script.write_text(WRK_SCRIPT)
    lines.write_text("".join(f"{path}\t{json.dumps(body) if body else ''}\n" for path, body in requests))
    command = [
        "wrk",
        "-t1",
        f"-c{CONNECTIONS}",
        f"-d{seconds}s",
        "--timeout",
        "30s",
        "-s",
        script,
        url,
        lines,
    ]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    count, duration_us, p99_us, errors = json.loads(report.splitlines()[-1])
    if errors and not may_fail:
        raise RuntimeError(f"{errors} of {count} requests failed")
    return {"each": duration_us / count / 1e6, "p99": p99_us / 1e6}


def loaded(url, requests, scratch, *, may_fail=False):
    """The time per request and the 99th percentile of latency, after a warm-up."""
    load(url, requests, scratch, WARM_UP_S, may_fail)
    return load(url, requests, scratch, LOAD_S, may_fail)
