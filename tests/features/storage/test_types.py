"""A table holds every type that a contract can, and gives the same values back on every path."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

import pytest
from polars.testing import assert_frame_equal
from pydantic import Field, computed_field

from colonnade import Contract, FeatureSet, Format, Table, Unique, Unit
from tests.features.tables import hour


class Grade(Enum):
    GOOD = "A"
    POOR = "C"


class Address(Contract):
    city: str
    since: date | None = None
    tags: list[str] = Field(default_factory=list)


class Everything(Contract):
    id: Annotated[int, Unique()]
    at: datetime
    count: int | None
    share: Annotated[float, Unit("%")]
    flag: bool | None
    text: str = Field(alias="Free Text")
    raw: bytes
    day: Annotated[date, Format("%d/%m/%Y")]
    seen: datetime | None
    opens: time
    wait: timedelta
    price: Decimal = Field(decimal_places=2)
    token: UUID
    grade: Grade
    term: Literal[36, 60] = 36
    embedding: list[float] | None
    corner: tuple[int, ...]
    home: Address | None
    earlier: list[Address]

    @computed_field
    @property
    def long_term(self) -> bool:
        return self.term == 60


class Who(Contract):
    id: int


everything = Table("everything", Everything, key="id", event_time="at")
all_of_it = FeatureSet("all_of_it", request=Who, tables=[everything])

FULL = {
    "id": -(2**63),
    "at": datetime(1, 1, 2, 0, 0, 0, 1, tzinfo=UTC),
    "count": 2**63 - 1,
    "share": "10.65%",
    "flag": False,
    "Free Text": "é\0\n" * 400,
    "raw": b"\xff\0",
    "day": "31/12/9999",
    "seen": datetime(9999, 12, 30, 23, 59, 59, 999_999, tzinfo=UTC),
    "opens": time(9, 30, 0, 7),
    "wait": timedelta(days=-400, microseconds=1),
    "price": "1234567890123456789012.5",
    "token": UUID(int=5),
    "grade": "C",
    "term": 60,
    "embedding": [-0.0, 5e-324],
    "corner": (1, 2),
    "home": {"city": "Oslo", "since": "2020-02-29", "tags": ["a"]},
    "earlier": [{"city": ""}],
}
SPARSE = (
    FULL | dict.fromkeys(["count", "flag", "seen", "embedding", "home"]) | {"id": 2**63 - 1, "earlier": []}
)


@pytest.mark.parametrize("write", ["ingest", "put_many"])
def test_every_type_comes_back_as_it_went_in(store, write):
    getattr(store, write)(everything, [FULL, SPARSE])
    expected = [Everything.model_validate(record) for record in (FULL, SPARSE)]
    frame = Everything.validate_frame([FULL, SPARSE])
    ids = [row.id for row in expected]
    for _before_and_after_compaction in range(2):
        assert store.get_many(everything, ids) == expected
        assert [store.get(everything, id, as_of=hour(-1)) for id in ids] == expected
        joined = store.join(frame.select("id"), all_of_it, at=hour(0))
        assert_frame_equal(joined, frame.drop("at"))
        served = [store.lookup(all_of_it, {"id": id}).row for id in ids]
        assert_frame_equal(
            all_of_it.contract.validate_frame(served), all_of_it.contract.validate_frame(joined)
        )
        assert_frame_equal(store.history(everything).select(frame.columns), frame)
        assert store.explain(everything, ids[0]).to_json()["row"]["price"] == "1234567890123456789012.50"
        assert store.verify().keys == 2
        store.delete(everything, 0)
        store.erase(everything, 0)
        store.compact()


@pytest.mark.parametrize("offset_s", [-1, 0, 2**32, 2**34 - 1, 2**34])
@pytest.mark.parametrize("fraction_us", [0, 999_999])
def test_an_ingested_instant_is_exact_at_each_edge_of_its_packed_forms(memory, offset_s, fraction_us):
    seen = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=offset_s, microseconds=fraction_us)
    memory.ingest(everything, [FULL | {"seen": seen}])
    assert memory.get(everything, FULL["id"]).seen == seen


def test_an_update_recomputes_a_computed_field(memory):
    memory.put(everything, FULL)
    memory.update(everything, FULL["id"], {"term": 36, "Free Text": "short"})
    assert memory.history(everything).select("long_term", "text").row(-1) == (False, "short")
