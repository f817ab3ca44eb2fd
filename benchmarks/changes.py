"""Old and new writers in turn, beside one writer alone."""

from datetime import timedelta
from itertools import count, cycle

from benchmarks.harness import Timed, Work, scaled
from benchmarks.tables import START, day_of_rows, opened, users

PUTS = 200

in_turn = Work("writers-in-turn", f"{PUTS} puts to 1M rows, by old and new code in turn", within_floor=1.25)
WORKS = [in_turn]


def declarations():
    """The new one has another field and a tighter rule, so the old one's rows are completed and checked."""
    from pydantic import Field, create_model

    import colonnade as cn

    old = users()
    contract = create_model("User", __base__=old.contract, user=(int, Field(ge=0)), tier=(int | None, None))
    return old, cn.Table(old.name, contract, key=old.key, event_time=old.event_time, ttl=old.ttl)


def putting(scratch, chosen):
    rows, (old, new), seconds = day_of_rows(0, scaled(1_000_000)), declarations(), count()
    records, writers = rows.head(PUTS).to_dicts(), cycle(chosen(old, new))
    with opened(scratch / "store.db") as store:
        store.ingest(old, rows)
        store.apply(new)

        def put():
            later = {"seen_at": START + timedelta(days=1, seconds=next(seconds))}
            return sum(store.put(next(writers), record | later).rows for record in records)

        yield Timed(put, answer=lambda written: written)


@in_turn.ours
def _(data, scratch):
    yield from putting(scratch, lambda old, new: [old, new])


@in_turn.floor("the new code alone")
def _(data, scratch):
    yield from putting(scratch, lambda _old, new: [new])
