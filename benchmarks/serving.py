"""HTTP under `wrk`: one worker, 16 connections, on loopback, with Colonnade's serving log on.

The peer is `feast serve` on SQLite. The floor is Starlette on Granian, reading SQLite by hand.
A figure is the time per request, which is one over the throughput, or else the 99th percentile of latency.
"""

import pickle
import random
import shutil
import sys
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from benchmarks.harness import Measured, Timed, Work, measure
from benchmarks.servers import (
    SERIAL,
    colonnade_serve,
    feast_repository,
    feast_serve,
    fetch,
    listening,
    loaded,
)

ROWS = 10_000
FIELDS = [f"f{number}" for number in range(10)]
SEEN_AT = datetime(2024, 1, 1, tzinfo=UTC)

DEFINITIONS = f"""
from datetime import datetime
import colonnade as cn

class User(cn.Contract):
    user_id: int
    seen_at: datetime
    {"; ".join(f"{name}: float" for name in FIELDS)}

class Loan(cn.Contract):
    user_id: int
    amount: float

users = cn.Table("users", User, key="user_id", event_time="seen_at")
risk = cn.FeatureSet("risk", request=Loan, tables=[users])
"""


def users():
    draw = random.Random(0)
    return [{"user_id": key} | {name: round(draw.random(), 6) for name in FIELDS} for key in range(ROWS)]


def inputs(data):
    """Colonnade's store and model, and the floor's database and bare estimator."""
    import apsw
    import msgspec

    import colonnade as cn
    from colonnade.cli.definitions import Definitions

    (data / "features.py").write_text(DEFINITIONS)
    risk, rows, draw = Definitions(data / "features.py").feature_sets[0], users(), random.Random(1)
    with cn.FeatureStore(data / "colonnade.db") as store:
        store.ingest(risk.tables[0], [row | {"seen_at": SEEN_AT} for row in rows])
    labels = [
        row | {"amount": 1e4 * draw.random(), "late": int(row["f0"] + row["f1"] + draw.random() > 1.5)}
        for row in rows
    ]
    model = cn.fit(labels, contract=risk.contract, target="late")
    model.save(data / "late.cnm")
    (data / "estimator.pickle").write_bytes(pickle.dumps(model.estimator))
    with apsw.Connection(str(data / "floor.db")) as database:
        database.execute("create table users (user_id integer primary key, row blob)")
        packed = [(row["user_id"], msgspec.msgpack.encode(row)) for row in rows]
        database.executemany("insert into users values (?, ?)", packed)


def floor_app():
    import apsw
    import msgspec
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    database = apsw.Connection("floor.db")
    estimator = pickle.loads(Path("estimator.pickle").read_bytes())
    seen_at = SEEN_AT.isoformat()

    def row_of(key):
        return msgspec.msgpack.decode(database.execute("select row from users where user_id = ?", (key,)).get)

    def respond(value):
        return Response(msgspec.json.encode(value), media_type="application/json")

    async def one(request):
        return respond({"row": row_of(int(request.query_params["user_id"]))})

    async def many(request):
        return respond([{"row": row_of(key)} for key in msgspec.json.decode(await request.body())])

    async def score(request):
        loan = msgspec.json.decode(await request.body())
        row = row_of(loan["user_id"])
        features = [loan["user_id"], loan["amount"], *(row[name] for name in FIELDS)]
        return respond({"probability": float(estimator.predict_proba([features])[0, 1])})

    async def feasts(request):
        asked = msgspec.json.decode(await request.body())
        rows = list(map(row_of, asked["entities"]["user_id"]))
        names = ["user_id", *(feature.partition(":")[2] for feature in asked["features"])]
        shared = {"statuses": ["PRESENT"] * len(rows), "event_timestamps": [seen_at] * len(rows)}
        results = [{"values": [row[name] for row in rows], **shared} for name in names]
        return respond({"results": results, "metadata": {"feature_names": names}})

    posts = {"/tables/users/read": many, "/models/late/score": score, "/get-online-features": feasts}
    routes = [Route(path, handle, methods=["POST"]) for path, handle in posts.items()]
    return Starlette(routes=[Route("/tables/users/rows", one), *routes])


# Each server, as a context that gives its address.


def colonnade_server(data, scratch):
    import colonnade as cn

    with cn.FeatureStore(data / "colonnade.db") as store:
        store.backup(scratch / "colonnade.db")
    return colonnade_serve(data / "features.py", data / "late.cnm", scratch)


def floor_server(data, _scratch):
    options = ["--interface", "asgi", "--factory", "--no-ws", "--http", "1", "--no-log"]
    return listening([sys.executable, "-m", "granian", *options, "benchmarks.serving:floor_app"], data)


def feast_server(_data, scratch):
    import feast
    import pandas as pd
    from feast.types import Float64

    frame = pd.DataFrame(users()).assign(seen_at=SEEN_AT)
    frame.to_parquet(scratch / "users.parquet")
    user = feast.Entity(name="user", join_keys=["user_id"], value_type=feast.ValueType.INT64)
    file = feast.FileSource(name="file", path=str(scratch / "users.parquet"), timestamp_field="seen_at")
    view = feast.FeatureView(
        name="users",
        entities=[user],
        ttl=timedelta(0),
        schema=[feast.Field(name=name, dtype=Float64) for name in FIELDS],
        source=feast.PushSource(name="users", batch_source=file),
    )
    store = feast_repository(scratch)
    store.apply([user, view])
    store.write_to_online_store("users", frame)
    return feast_serve(scratch)


# Each kind of request: its path and body for some keys, and the part of its answer that all sides share.


def one_key(keys):
    return f"/tables/users/rows?user_id={keys[0]}", None


def many_keys(keys):
    return "/tables/users/read", keys


def feasts_request(keys):
    features = [f"users:{name}" for name in FIELDS]
    return "/get-online-features", {"features": features, "entities": {"user_id": keys}}


def a_loan(keys):
    return "/models/late/score", {"user_id": keys[0], "amount": 5000}


def shared_part(answer):
    if isinstance(answer, list):
        return [row for each in answer for row in shared_part(each)]
    if "probability" in answer:
        return round(answer["probability"], 9)
    if "row" in answer:
        return [[answer["row"][name] for name in FIELDS]]
    columns = dict(zip(answer["metadata"]["feature_names"], answer["results"], strict=True))
    return list(map(list, zip(*(columns[name]["values"] for name in FIELDS), strict=True)))


def side(server, request, data, scratch, *, keys, figure):
    draw = random.Random(2)
    requests = [request(draw.sample(range(ROWS), keys)) for _ in range(1000)]
    with server(data, scratch) as url:
        answer = shared_part(fetch(url, *requests[0]))
        figures = loaded(url, requests, scratch)
    yield Measured(figures[figure], answer)


def work(name, title, request, *, keys=1, figure="each", peer=True, **target):
    made = Work(name, title, data=inputs, **target)
    loading = partial(side, keys=keys, figure=figure)
    made.ours(partial(loading, colonnade_server, request))
    made.floor("Starlette on Granian")(partial(loading, floor_server, request))
    if peer:
        made.peer("feast serve", environment="feast")(partial(loading, feast_server, feasts_request))
    return made


def push_side(server, data, scratch, *, may_fail=False):
    """Each request is one event with a new key. The answer is one of them, read back."""

    def push(row, key):
        row = row | {"user_id": key, "seen_at": SEEN_AT.isoformat()}
        return "/push", {"push_source_name": "users", "df": {name: [value] for name, value in row.items()}}

    rows = users()[:1000]
    with server(data, scratch) as url:
        fetch(url, *push(rows[0], ROWS))
        figures = loaded(url, [push(row, SERIAL) for row in rows], scratch, may_fail=may_fail)
        answer = shared_part(fetch(url, *feasts_request([ROWS])))
    yield Measured(figures["each"], answer)


events = Work("http-events", "HTTP: single durable events, 16 connections", data=inputs, times_peer=20)
events.ours(partial(push_side, colonnade_server))
# On SQLite, Feast fails some of the pushes that overlap. They count as if they had been written.
events.peer("feast serve's /push", environment="feast")(partial(push_side, feast_server, may_fail=True))


def scorer_side(data, scratch, *, sample_rate):
    """The time per request, with the wait for the log to be on disk."""
    import colonnade as cn
    from colonnade.cli.definitions import Definitions

    risk, model = Definitions(data / "features.py").feature_sets[0], cn.Model.load(data / "late.cnm")
    requests = [a_loan([key])[1] for key in random.Random(2).sample(range(ROWS), ROWS // 2)]
    settings = cn.Settings(log_sample_rate=sample_rate)
    with (
        cn.FeatureStore(shutil.copy(data / "colonnade.db", scratch)) as store,
        cn.Scorer(store, risk, model, settings=settings) as scorer,
    ):

        def score_all():
            total = sum(scorer.score(request).probability for request in requests)
            scorer.flush()
            return total

        measured, _ = measure(Timed(score_all, lambda total: round(total, 6)))
    yield Measured(measured.seconds / len(requests), measured.answer)


# Logging is under a fifth of the time if the whole is within 1.25 times the rest.
scorer = Work("scorer", "Scorer: check, look up, score and log one request", data=inputs, within_floor=1.25)
scorer.ours(partial(scorer_side, sample_rate=1))
scorer.floor("the same, with the log off")(partial(scorer_side, sample_rate=0))

WORKS = [
    scorer,
    work("http-1", "HTTP: read one key, time per request", one_key, times_peer=20),
    work("http-1-p99", "HTTP: read one key, 99th percentile", one_key, figure="p99", times_peer=10),
    work("http-1-feast", "HTTP: read one key with Feast's own request", feasts_request, times_peer=20),
    work("http-100", "HTTP: read 100 keys", many_keys, keys=100),
    work("http-score", "HTTP: check, look up and score one request", a_loan, peer=False),
    events,
]
