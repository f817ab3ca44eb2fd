"""Cutting a stream into batches by size, since a row may take ten bytes or ten million."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

BATCH_BYTES = 4 * 2**20
# Python's own cost for an item, which also bounds how many a batch holds.
ITEM_BYTES = 128

T = TypeVar("T")


def batches(items: Iterable[T], size_bytes: Callable[[T], int]) -> Iterator[list[T]]:
    batch: list[T] = []
    room_bytes = BATCH_BYTES
    for item in items:
        batch.append(item)
        room_bytes -= size_bytes(item) + ITEM_BYTES
        if room_bytes <= 0:
            yield batch
            batch, room_bytes = [], BATCH_BYTES
    if batch:
        yield batch
