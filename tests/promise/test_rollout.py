"""A feature is added, backfilled, trained on, served, rolled back and rolled forward, all under load."""

import os
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

import colonnade as cn
from colonnade.serving import audit
from tests.locations import new_keyspace_on
from tests.promise import rollout as old
from tests.promise import rollout_next as new
from tests.server.process import PATIENCE_S, serving

USERS = 60
CLIENTS = 2
LONG_AGO = datetime.now(UTC) - timedelta(days=2)


class Load:
    """Clients that score and write without a pause, on whichever servers they are routed to."""

    def __init__(self):
        self.statuses, self.ages = Counter(), set()
        self._targets, self._rounds = [], [0] * CLIENTS
        self._progress = threading.Condition()

    @contextmanager
    def running(self, *targets):
        self._targets = targets
        with ThreadPoolExecutor(CLIENTS) as threads:
            self._clients = [threads.submit(self._run, number) for number in range(CLIENTS)]
            for client in self._clients:
                client.add_done_callback(lambda _: self._notify())
            try:
                yield
            finally:
                self._targets = ()
        for client in self._clients:
            client.result()

    def route(self, *targets):
        """Returns once each client has made some rounds that began after the switch."""
        self._targets = targets
        goals = [rounds + 4 * len(targets) for rounds in self._rounds]

        def is_over():
            is_reached = all(done >= goal for done, goal in zip(self._rounds, goals, strict=True))
            return is_reached or any(client.done() for client in self._clients)

        with self._progress:
            assert self._progress.wait_for(is_over, PATIENCE_S)

    def _run(self, number):
        random = Random(number)
        while targets := self._targets:
            client, model = targets[self._rounds[number] % len(targets)]
            # Only even users are written, so the odd ones keep the age that is backfilled.
            row = {"user": random.randrange(0, USERS, 2), "seen_at": datetime.now(UTC).isoformat()}
            row |= {"income": random.random()} | ({"age": 99} if model == "new" else {})
            answers = [
                client.post("/tables/users/rows", json=row),
                client.get("/ready"),
                client.post(f"/models/{model}/score", json=[{"user": row["user"] + odd} for odd in (0, 1)]),
            ]
            with self._progress:
                self.statuses.update(answer.status_code for answer in answers)
                if model == "new":
                    self.ages.add(answers[-1].json()[1]["row"]["age"] - row["user"])
                self._rounds[number] += 1
            self._notify()

    def _notify(self):
        with self._progress:
            self._progress.notify_all()


def train(store, feature_set, path):
    labels = [
        {"user": user, "at": LONG_AGO + timedelta(days=1), "loss": user * 7 % 11} for user in range(USERS)
    ]
    rows = store.join(labels, feature_set, at="at")
    cn.fit(rows, contract=feature_set.contract, target="loss").save(path)
    return rows


@pytest.fixture(params=["file", pytest.param("postgres and valkey", marks=pytest.mark.service)])
def store_arguments(request, tmp_path):
    if request.param == "file":
        return {"location": str(tmp_path / "store.db"), "online": None}
    location, online = (new_keyspace_on(request.getfixturevalue(name)) for name in ("postgres", "valkey"))
    return {"location": location, "online": online}


def test_no_request_fails_through_a_rollout_and_the_audit_is_clean(store_arguments, tmp_path):
    history = [{"user": user, "seen_at": LONG_AGO, "income": float(user % 9)} for user in range(USERS)]
    variables = {"COLONNADE_STORE": store_arguments["location"], "PYTHONPATH": os.pathsep.join(sys.path)}
    variables |= {"COLONNADE_ONLINE": online} if (online := store_arguments["online"]) else {}
    load = Load()
    with cn.FeatureStore(**store_arguments) as store:
        with ExitStack() as stack:

            def deploy(name, code, *models):
                (folder := tmp_path / name).mkdir()
                options = [f"--model={tmp_path / model}.model" for model in models]
                server = stack.enter_context(
                    serving(folder, *options, definitions_file=code.__file__, **variables)
                )
                return stack.enter_context(server.client(headers={"connection": "close"}))

            store.ingest(old.users, history)
            train(store, old.risk, tmp_path / "old.model")
            blue = deploy("blue", old, "old")
            with load.running((blue, "old")):
                load.route((blue, "old"))
                assert not store.apply(new.next_risk).warnings
                load.route((blue, "old"))
                store.ingest(new.next_users, [row | {"age": row["user"] + 19} for row in history])
                rows = train(store, new.next_risk, tmp_path / "new.model")
                assert rows["age"].to_list() == list(range(19, 19 + USERS))

                green = deploy("green", new, "old", "new")
                together = (blue, "old"), (green, "old"), (green, "new")
                load.route(*together)

                # Back: first only the code, and then the stored declaration too.
                load.route((rolled_back := deploy("back", old, "old"), "old"))
                assert not store.apply(new.next_risk, dry_run=True).changed
                assert store.apply(old.risk).changed
                store.compact()
                load.route((rolled_back, "old"))

                load.route(*together)
                assert store.apply(new.next_risk).changed
                load.route((green, "new"))

        assert set(load.statuses) == {200}
        assert load.ages == {20}
        report = audit(store, feature_sets=[old.risk, new.next_risk])
        assert (report.differences, report.skipped, report.dropped) == ((), {}, 0)
        assert report.checked == 2 * load.statuses[200] // 3
        store.verify()
