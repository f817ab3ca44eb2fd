"""`store.sync` and `store.follow` from a topic, on librdkafka's mock cluster."""

import json
import traceback
from contextlib import closing
from pathlib import Path

import pytest

import colonnade as cn
from colonnade.errors import SourceError, UsageError
from colonnade.sources import kafka as adapter
from tests.servers import HOST, Kafka, free_ports
from tests.sources.declared import ids_in, payment, payments, payments_from, spending


@pytest.fixture
def table(kafka):
    return payments_from(cn.Kafka("payments", servers=kafka.servers))


def set_aside():
    return [json.loads(line) for file in Path("rejects").iterdir() for line in file.read_text().splitlines()]


def test_a_sync_reads_every_partition_from_where_the_last_stopped(store, kafka, table, monkeypatch):
    monkeypatch.setattr(adapter, "BATCH_MESSAGES", 7)
    kafka.send("payments", map(payment, range(30)))
    assert store.sync(table).written == 30
    kafka.send("payments", [payment(30)], partition=2)
    report = store.sync(table)
    assert (report.written, report.unchanged) == (1, 0)
    assert str(store.sync(table)) == "payments: nothing new"
    assert ids_in(store) == list(range(31))
    assert not Path("rejects").exists()


def test_an_event_that_is_sent_twice_counts_once(store, kafka, table):
    for _ in range(2):
        kafka.send("payments", [payment(5)])
        store.sync(table)
    assert store.get(spending, "ada").spent == 5


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"{not json", "not JSON"),
        (b"\xff\xfe", "not JSON"),
        (b"[" * 5000, "nested"),
        (b"[1]", "object"),
        (None, "no value"),
        ({"id": 9}, "card: Field required"),
        (payment(9) | {"amount": "much"}, "much"),
        (payment(9) | {"note": "new"}, "note"),
        (payment(9) | {"at": "2999-01-01T00:00:00Z"}, "ahead of the clock"),
        (payment(9) | {"card": "\ud800"}, "card"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_bad_message_is_set_aside_with_its_place_and_the_stream_goes_on(store, kafka, table, value, reason):
    kafka.send("payments", [payment(1), value, payment(2)], partition=3)
    report = store.sync(table)
    assert (report.written, report.rejected) == (2, 1)
    [row] = set_aside()
    assert (row["rejected_partition"], row["rejected_offset"]) == (3, 1)
    assert reason in row["rejected_because"]
    assert store.sync(table).rejected == 0


def test_a_full_sync_reads_again_what_was_set_aside(store, kafka, table):
    kafka.send("payments", [payment(1) | {"note": "new"}])
    assert store.sync(table).rejected == 1
    assert store.sync(table, full=True, ignore_extra=True).written == 1


def test_a_topic_of_only_bad_messages_has_failed_until_a_good_one_comes(store, kafka, table):
    kafka.send("payments", [b"{not json", {"id": 9}])
    assert "every new row was rejected" in str(store.sync(table))
    store.sync(table)
    [info] = store.tables()
    assert (info.sync.last_success, "rejects/payments-" in info.sync.error) == (None, True)
    kafka.send("payments", [payment(1), b"{not json"])
    store.sync(table)
    assert store.tables()[0].sync.error is None


def test_a_follower_of_only_bad_messages_has_failed(store, kafka, table, monkeypatch):
    monkeypatch.setattr("colonnade.features.sync.RECORD_EVERY_S", 0)
    kafka.send("payments", [b"{not json"])
    with closing(store.follow(table)) as reports:
        next(report for report in reports if report.rejected)
        next(reports)
    assert "every new row was rejected" in store.tables()[0].sync.error


def test_a_follower_commits_each_event_as_it_comes(store, kafka, table):
    kafka.send("payments", [payment(0)])
    with closing(store.follow(table)) as reports:
        for number in range(3):
            next(report for report in reports if report.written)
            assert store.get(payments, number).amount == number
            kafka.send("payments", [payment(number + 1)])


def test_of_two_followers_only_one_applies_a_batch(store, kafka, table):
    kafka.send("payments", [payment(0)])
    with closing(store.follow(table)) as reports:
        next(report for report in reports if report.written)
        kafka.send("payments", [payment(1)])
        store.sync(table)
        with pytest.raises(cn.ColonnadeError, match="another"):
            next(report for report in reports if report.written or report.unchanged)
    assert ids_in(store) == [0, 1]


def test_messages_that_expired_unread_are_an_error_and_not_a_silent_gap(store, kafka, table):
    kafka.send("payments", [payment(0)])
    store.sync(table)
    # The mock keeps five megabytes of a partition.
    for number in range(1, 13):
        kafka.send("payments", [json.dumps(payment(number)) + " " * 900_000], partition=0)
    with pytest.raises(SourceError, match=r"partition 0 no longer has offset 1.*--full"):
        store.sync(table)
    store.sync(table, full=True)
    assert 12 in ids_in(store)


def test_another_cluster_is_read_from_its_start(store, kafka, table):
    kafka.send("payments", [payment(0)])
    store.sync(table)
    with Kafka() as other:
        other.send("payments", [payment(1)])
        store.sync(payments_from(cn.Kafka("payments", servers=other.servers)))
    assert ids_in(store) == [0, 1]


def test_brokers_that_are_down_are_an_error_with_no_secret(store, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", "hunter2")
    login = {"security.protocol": "sasl_plaintext", "sasl.mechanism": "PLAIN", "sasl.username": "me"}
    options = {**login, "sasl.password": "${KAFKA_PASSWORD}", "socket.timeout.ms": 1200}
    source = cn.Kafka("payments", servers=f"{HOST}:{free_ports(1)[0]}", options=options)
    with pytest.raises(SourceError, match=r'^cannot read Kafka\("payments"') as raised:
        store.sync(payments_from(source))
    assert "hunter2" not in "".join(traceback.format_exception(raised.type, raised.value, None))


def test_a_setting_that_would_skip_messages_is_refused():
    with pytest.raises(UsageError, match="the store keeps the offsets"):
        cn.Kafka("payments", servers=f"{HOST}:1", options={"auto.offset.reset": "latest"})
