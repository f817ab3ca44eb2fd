"""`Kafka`: a topic of JSON events, through confluent-kafka.

The store keeps the offsets, so the consumer joins no group and is never rebalanced: it assigns itself every
partition.
"""

import time
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from colonnade.errors import SourceError, UsageError
from colonnade.sources.base import Position, Secrets, library

BATCH_MESSAGES = 5000
BATCH_WAIT_S = 0.1
#: How often a follower looks for new partitions, and so notices that the brokers are gone.
LOOK_EVERY_S = 10

_DEFAULTS: dict[str, Any] = {
    "group.id": "colonnade",  # The library wants one, used or not.
    "socket.timeout.ms": 10_000,
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 100,
    "isolation.level": "read_committed",
    "enable.metrics.push": False,
    "log_level": 0,
}
_NEEDED = {"enable.auto.commit": False, "enable.partition.eof": True, "auto.offset.reset": "error"}


class Message(NamedTuple):
    partition: int
    offset: int
    value: bytes | None


@dataclass(frozen=True, eq=False, repr=False)
class Kafka:
    """A topic in which each message is one record, as a JSON object."""

    topic: str
    _: KW_ONLY
    #: `host:port`, with commas between several.
    servers: str
    #: librdkafka's settings, such as `security.protocol` and `sasl.password`.
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not all(isinstance(text, str) and text for text in (self.topic, self.servers)):
            raise UsageError('name the topic and its servers, as in Kafka("payments", servers="host:9092")')
        for name in _NEEDED.keys() & self.options.keys():
            raise UsageError(f"{name} cannot be set, since the store keeps the offsets; leave it out")

    def __repr__(self) -> str:
        return f'Kafka("{self.topic}", servers="{self.servers}")'

    def batches(
        self, position: Position, *, follow: bool
    ) -> Generator[tuple[list[Message], Position], None, None]:
        """Small batches, each with the position after it, up to the topic's present end.

        With `follow` there is no end, and a quiet topic gives an empty batch at each wait.
        """
        kafka, secrets = library("confluent_kafka", needed_by="Kafka", extra="kafka"), Secrets()
        troubles: dict[int, str] = {}
        config: dict[str, Any] = (
            _DEFAULTS | secrets.filled_options({**self.options, "bootstrap.servers": self.servers}) | _NEEDED
        )
        config["error_cb"] = lambda error: troubles.update({error.code(): error.str()})

        def cause(error: Exception) -> str:
            said = error.args[0].str() if isinstance(error, kafka.KafkaException) else str(error)
            return "; ".join([said, *troubles.values()])

        with secrets.reading(self, cause), closing(kafka.Consumer(config)) as consumer:
            reader = _TopicReader(
                self, kafka, consumer, position, timeout_s=int(config["socket.timeout.ms"]) / 1000
            )
            while True:
                troubles.clear()
                reader.assign_partitions()
                until_s = time.monotonic() + LOOK_EVERY_S
                while time.monotonic() < until_s:
                    yield reader.take(), {"topic": reader.identity, "offsets": dict(reader.offsets)}
                    if not follow and not reader.ends:
                        return


class _TopicReader:
    """Reads every partition of a topic with one consumer, and tracks its offsets."""

    def __init__(
        self, source: Kafka, kafka: Any, consumer: Any, start: Position, *, timeout_s: float
    ) -> None:
        self._source, self._kafka, self._consumer, self._start = source, kafka, consumer, start
        self._timeout_s = timeout_s
        self.identity: list[str] = []
        #: The next offset to read in each partition, whose number is text, as JSON has it.
        self.offsets: dict[str, int] = {}
        #: Where each partition ended when it was assigned, until it has been read that far.
        self.ends: dict[str, int] = {}

    def assign_partitions(self) -> None:
        """Start to read each partition that is not being read yet."""
        topic = self._source.topic
        try:
            cluster = self._consumer.list_topics(topic, timeout=self._timeout_s)
        except self._kafka.KafkaException:
            self._consumer.poll(0)  # The reasons wait here.
            raise
        if error := cluster.topics[topic].error:
            raise self._kafka.KafkaException(error)
        self.identity = [cluster.cluster_id, topic]
        stored = self._start["offsets"] if self._start and self._start["topic"] == self.identity else {}
        for name in map(str, cluster.topics[topic].partitions):
            if name not in self.offsets:
                partition = self._kafka.TopicPartition(topic, int(name))
                first, self.ends[name] = self._consumer.get_watermark_offsets(partition, self._timeout_s)
                partition.offset = self.offsets[name] = stored.get(name, first)
                self._consumer.incremental_assign([partition])

    def take(self) -> list[Message]:
        codes, messages = self._kafka.KafkaError, []
        for each in self._consumer.consume(BATCH_MESSAGES, BATCH_WAIT_S):
            name, error = str(each.partition()), each.error()
            if error is None:
                messages.append(Message(each.partition(), each.offset(), each.value()))
                self.offsets[name] = each.offset() + 1
            elif error.code() == codes._PARTITION_EOF:
                # Transactions leave offsets that hold no message.
                self.offsets[name] = max(self.offsets[name], each.offset())
            elif error.code() == codes._AUTO_OFFSET_RESET:
                raise SourceError(
                    f"{self._source!r}: partition {name} no longer has offset {self.offsets.get(name)}, so "
                    "messages expired unread or the topic was made anew; to read what it has now, sync with "
                    "full=True (--full)"
                )
            else:
                raise self._kafka.KafkaException(error)
            if error or self.offsets[name] >= self.ends.get(name, 0):
                self.ends.pop(name, None)
        return messages
