"""Running handlers: on the event loop or in a pool of threads, alone or in a batch of small calls.

Calls that arrive together share one read or write of the store, and one call of a model.
None waits for others to arrive, and one that is not begun within `MAX_WAIT_S` is refused.
"""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar

from starlette.responses import Response

from colonnade.server.endpoints import Batchable, Call, Handler
from colonnade.server.errors import HttpError, http_error_for

SMALL_BYTES = 2048
MAX_BATCH_CALLS = 64
# While this many batches are at work, new calls collect into the next.
BATCHES_AT_ONCE = 2
MAX_WAIT_S = 30.0

_T = TypeVar("_T")
_Job = tuple[Handler, Call]
Reply = Response | HttpError


class _Queue(threading.local):
    """The calls that wait for a batch. Each thread has its own, since a future belongs to one event loop."""

    def __init__(self) -> None:
        self.waiting: list[tuple[_Job, asyncio.Future[Reply], float]] = []
        """Each with its deadline, by the loop's clock."""
        self.batches = 0
        self.timer: asyncio.TimerHandle | None = None


class RequestBatcher:
    """A pool of threads for handlers. With `batches`, small calls that arrive together run as one job.

    `inline` runs those on the event loop, for work that never waits and ends before a thread could take it.
    """

    def __init__(self, name: str, *, threads: int, batches: bool = False, inline: bool = False) -> None:
        self._pool = ThreadPoolExecutor(threads, f"colonnade-{name}")
        self._batch_pool = None if inline else ThreadPoolExecutor(BATCHES_AT_ONCE, f"colonnade-{name}-small")
        self._batches = batches
        self._queue = _Queue()

    def run(self, handle: Handler, call: Call) -> asyncio.Future[Reply]:
        loop = asyncio.get_running_loop()
        if not self._batches or len(call.body) > SMALL_BYTES:
            return loop.create_task(self._run_alone(handle, call))
        future: asyncio.Future[Reply] = loop.create_future()
        waiting = self._queue.waiting
        if not waiting:
            loop.call_soon(self._start_batches)
        waiting.append(((handle, call), future, loop.time() + MAX_WAIT_S))
        return future

    async def _run_alone(self, handle: Handler, call: Call) -> Reply:
        work = self._pool.submit(reply_to, handle, call)
        reply = asyncio.wrap_future(work)
        try:
            await asyncio.wait([reply], timeout=MAX_WAIT_S)
        finally:
            # This fails for work that has begun.
            was_waiting = work.cancel()
        return _waited_too_long() if was_waiting else await reply

    def _refuse_overdue(self) -> None:
        """One timer serves the whole queue, whose oldest call is first."""
        queue, loop = self._queue, asyncio.get_running_loop()
        if queue.timer:
            queue.timer.cancel()
        overdue = [future for _, future, _ in takewhile(lambda each: each[2] <= loop.time(), queue.waiting)]
        del queue.waiting[: len(overdue)]
        _deliver(overdue, [_waited_too_long() for _ in overdue])
        queue.timer = loop.call_at(queue.waiting[0][2], self._refuse_overdue) if queue.waiting else None

    def _start_batches(self) -> None:
        queue = self._queue
        while queue.waiting and queue.batches < BATCHES_AT_ONCE:
            jobs, futures, _ = zip(*queue.waiting[:MAX_BATCH_CALLS], strict=True)
            del queue.waiting[:MAX_BATCH_CALLS]
            if self._batch_pool is None:
                _deliver(futures, _replies_to(jobs))
            else:
                queue.batches += 1
                work = asyncio.get_running_loop().run_in_executor(self._batch_pool, _replies_to, jobs)
                work.add_done_callback(partial(self._end_batch, futures))
        if queue.waiting:
            self._refuse_overdue()

    def _end_batch(self, futures: Sequence[asyncio.Future[Reply]], work: asyncio.Future[list[Reply]]) -> None:
        self._queue.batches -= 1
        _deliver(futures, work.result())
        self._start_batches()


def reply_to(handle: Handler, call: Call) -> Reply:
    """The reply to a call that runs alone."""
    try:
        work = handle(call)
        return work.respond(work.serve(work.items)) if isinstance(work, Batchable) else work
    except Exception as error:  # noqa: BLE001 - As in `_attempt`.
        return http_error_for(error)


def _replies_to(jobs: Sequence[_Job]) -> list[Reply]:
    if len(jobs) == 1:
        return [reply_to(*jobs[0])]
    replies: list[Any] = [_attempt(handle, call) for handle, call in jobs]
    places: dict[object, list[int]] = {}
    for place, reply in enumerate(replies):
        if type(reply) is Batchable:
            places.setdefault(reply.serve, []).append(place)
    for sharing in places.values():
        for place, reply in zip(sharing, _finished([replies[each] for each in sharing]), strict=True):
            replies[place] = reply
    return replies


def _finished(sharing: Sequence[Batchable]) -> list[Reply]:
    """Each call's reply, from one call of the `serve` that they share."""
    results = _attempt(sharing[0].serve, [item for each in sharing for item in each.items])
    if isinstance(results, HttpError):
        # Alone, each gets its own verdict, with its own row numbers and none of another caller's values.
        # A store that is away is no caller's fault, and would keep each of them waiting in turn.
        is_final = len(sharing) == 1 or results.status == 503
        return [results] * len(sharing) if is_final else [_finished([each])[0] for each in sharing]
    replies, end = [], 0
    for each in sharing:
        start, end = end, end + len(each.items)
        replies.append(_attempt(each.respond, results[start:end]))
    return replies


def _attempt(work: Callable[[Any], _T], given: Any) -> _T | HttpError:
    try:
        return work(given)
    except Exception as error:  # noqa: BLE001 - A user's validator or estimator can raise anything.
        return http_error_for(error)


def _waited_too_long() -> HttpError:
    return HttpError(
        f"the request waited {MAX_WAIT_S:g} seconds behind others and was not begun, so nothing was written;"
        " send it again",
        503,
        headers={"Retry-After": "1"},
    )


def _deliver(futures: Sequence[asyncio.Future[Reply]], replies: Sequence[Reply]) -> None:
    for future, reply in zip(futures, replies, strict=True):
        if not future.cancelled():
            future.set_result(reply)
