"""Where a call runs: on the event loop or in its lane's threads, alone or with the small calls beside it.

Calls that arrive together share one read of the store and one call of a model. None waits for company.
"""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from starlette.responses import Response

from colonnade.server.operations import Call, Operation, Pending
from colonnade.server.refusals import Refusal, refusal_for

SMALL_BYTES = 2048
MAX_GATHERED = 64
# While this many groups are at work, new calls gather into the next.
GROUPS_AT_ONCE = 2

_T = TypeVar("_T")
_Job = tuple[Operation, Call]
Outcome = Response | Refusal


class _Queue(threading.local):
    """Each thread has its own, since a future belongs to one event loop."""

    def __init__(self) -> None:
        self.waiting: list[tuple[_Job, asyncio.Future[Outcome]]] = []
        self.groups = 0


class Lane:
    """`quick` says that small calls never wait, and are done before a thread could be handed them."""

    def __init__(self, name: str, *, threads: int, gathers: bool = False, quick: bool = False) -> None:
        self._pool = ThreadPoolExecutor(threads, f"colonnade-{name}")
        self._group_pool = None if quick else ThreadPoolExecutor(GROUPS_AT_ONCE, f"colonnade-{name}-small")
        self._gathers = gathers
        self._queue = _Queue()

    def run(self, operation: Operation, call: Call) -> asyncio.Future[Outcome]:
        loop = asyncio.get_running_loop()
        if not self._gathers or len(call.body) > SMALL_BYTES:
            return loop.run_in_executor(self._pool, outcome_of, operation, call)
        future: asyncio.Future[Outcome] = loop.create_future()
        waiting = self._queue.waiting
        if not waiting:
            loop.call_soon(self._start_groups)
        waiting.append(((operation, call), future))
        return future

    def _start_groups(self) -> None:
        queue = self._queue
        while queue.waiting and queue.groups < GROUPS_AT_ONCE:
            jobs, futures = zip(*queue.waiting[:MAX_GATHERED], strict=True)
            del queue.waiting[:MAX_GATHERED]
            if self._group_pool is None:
                _deliver(futures, _outcomes_of(jobs))
            else:
                queue.groups += 1
                work = asyncio.get_running_loop().run_in_executor(self._group_pool, _outcomes_of, jobs)
                work.add_done_callback(partial(self._end_group, futures))

    def _end_group(
        self, futures: Sequence[asyncio.Future[Outcome]], work: asyncio.Future[list[Outcome]]
    ) -> None:
        self._queue.groups -= 1
        _deliver(futures, work.result())
        self._start_groups()


def outcome_of(operation: Operation, call: Call) -> Outcome:
    return _outcomes_of([(operation, call)])[0]


def _outcomes_of(jobs: Sequence[_Job]) -> list[Outcome]:
    outcomes: list[Any] = [_attempt(operation.handle, call) for operation, call in jobs]
    places: dict[object, list[int]] = {}
    for place, outcome in enumerate(outcomes):
        if type(outcome) is Pending:
            places.setdefault(outcome.serve, []).append(place)
    for sharing in places.values():
        for place, outcome in zip(sharing, _finished([outcomes[each] for each in sharing]), strict=True):
            outcomes[place] = outcome
    return outcomes


def _finished(sharing: Sequence[Pending]) -> list[Outcome]:
    results = _attempt(sharing[0].serve, [item for each in sharing for item in each.items])
    if isinstance(results, Refusal):
        # Alone, each gets its own verdict, with its own row numbers and none of another caller's values.
        return [results] if len(sharing) == 1 else [_finished([each])[0] for each in sharing]
    outcomes, end = [], 0
    for each in sharing:
        start, end = end, end + len(each.items)
        outcomes.append(_attempt(each.respond, results[start:end]))
    return outcomes


def _attempt(work: Callable[[Any], _T], given: Any) -> _T | Refusal:
    try:
        return work(given)
    except Exception as error:  # noqa: BLE001 - A user's validator or estimator can raise anything.
        return refusal_for(error)


def _deliver(futures: Sequence[asyncio.Future[Outcome]], outcomes: Sequence[Outcome]) -> None:
    for future, outcome in zip(futures, outcomes, strict=True):
        if not future.cancelled():
            future.set_result(outcome)
