import json
import pickle
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import AfterValidator, Field, computed_field

import colonnade as cn
from colonnade.errors import UsageError
from colonnade.features.declarations.definition import AggregateDefinition
from colonnade.features.times import day_end_us, to_us


class Channel(Enum):
    WEB = "web"
    SHOP = "shop"


class Payment(cn.Contract):
    payment_id: str
    card: str | None
    at: datetime
    settled: date | None
    amount: Annotated[float, cn.Unit("EUR")] = Field(gt=0)
    fee: Decimal = Field(decimal_places=2)
    items: int
    status: Literal["paid", "declined"]
    channel: Channel
    country: Annotated[str, AfterValidator(str.upper)]
    risky: bool
    score: float = Field(allow_inf_nan=True)
    tags: list[str]
    token: UUID
    photo: bytes
    opens: time
    took: timedelta

    @computed_field
    @property
    def size(self) -> str:
        return "large" if self.amount > 100 else "small"


payments = cn.Table("payments", Payment, key="payment_id", event_time="at")
recent = cn.Table("recent", Payment, key="payment_id", event_time="at", ttl=timedelta(days=7))


def aggregate(function=None, *, name="activity", table=payments, by="card", **options):
    return cn.Aggregate(name, table, by=by, **{"features": {"f": function or cn.Count()}} | options)


def window(function, **options):
    return aggregate(function, **options).definition.windows[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "crad"}, 'by "crad" is not a field of Payment; did you mean "card"?'),
        ({"by": ()}, "by is (); name one field"),
        ({"by": ("card", "card")}, "name one field, or several different ones"),
        ({"by": "amount"}, 'by "amount" is float, which cannot be a key; use a field, or a computed field'),
        ({"by": "payment_id", "function": cn.Sum("amount")}, "serves one row for each payment_id, so no"),
        ({"by": ("card", "payment_id"), "function": cn.Max("items")}, "or key=('payment_id', 'at')"),
        ({"time": "setled"}, 'time "setled" is not a field of Payment; did you mean "settled"?'),
        ({"time": "items"}, 'time "items" is int; name a datetime or a date'),
        ({"time": "settled", "table": recent}, 'expire by "at"; leave out time, or the table\'s ttl'),
        ({"features": {}}, "features is {}; give each a name"),
        ({"features": [cn.Count()]}, "give each a name"),
        ({"features": {"f": cn.Count}}, 'give a call such as Count(within="1h")'),
        ({"features": {"card": cn.Count()}}, 'feature "card" has the name of a field of by; give it another'),
        ({"features": {"describe": cn.Count()}}, "the name of an attribute of every contract"),
        ({"features": {"7d": cn.Count()}}, "'7d' cannot name a feature; use letters"),
        ({"features": {"_n": cn.Count()}}, "'_n' cannot name a feature"),
        ({"function": cn.Sum("amuont")}, 'feature "f": "amuont" is not a field of Payment; did you mean "am'),
        ({"function": cn.Count("1h")}, 'feature "f": "1h" is a window, not a field; write within="1h"'),
        ({"function": cn.Sum(None)}, '"None" is not a field of Payment'),
        ({"function": cn.Sum("card")}, 'Sum takes int, float, decimal, bool, and "card" is str | None; use'),
        ({"function": cn.Max("tags")}, '"tags" is list[str]; use Count'),
        ({"function": cn.Mean("score")}, '"score" may be infinite, which has no exact Mean; drop its allow'),
        *(
            ({"function": cn.Count(within=bad)}, f'feature "f": within is {bad!r}; give a positive timedelta')
            for bad in ("1 month", "1M", "0s", "-1h", "", "999999999999w", 3600, timedelta(0), timedelta.max)
        ),
        ({"function": cn.Count(within="8d"), "table": recent}, 'is 8 days, but the rows of table "recent"'),
        ({"function": cn.Count(where="status = 1")}, "map fields to values"),
        ({"function": cn.Count(where={"staus": "paid"})}, 'where "staus" is not a field of Payment; did you'),
        ({"function": cn.Count(where={"status": "payed"})}, "\"payed\": Input should be 'paid' or 'decl"),
        ({"function": cn.Count(where={"status": None})}, "no row can hold: status: null"),
        ({"function": cn.Count(where={"amount": [1, -1]})}, "amount: -1: Input should be greater than 0"),
        ({"function": cn.Count(where={"card": 7})}, "card: 7: Input should be a valid string"),
        ({"function": cn.Count(where={"items": 2**63})}, "no row can hold: items"),
        ({"function": cn.Count(where={"fee": "0.001"})}, "no more than 2 decimal places"),
        ({"function": cn.Count(where={"country": "fr"})}, "which its validator stores as 'FR'; give that"),
        ({"function": cn.Count(where={"status": []})}, 'where "status" lists no values'),
        ({"function": cn.Count(where={"tags": "a"})}, "is list[str]; test it in a computed field"),
    ],
)
def test_a_bad_declaration_is_refused_by_name_with_the_fix(options, message):
    with pytest.raises(UsageError, match=r'^aggregate "activity": ') as refusal:
        aggregate(**options)
    assert message in str(refusal.value)


def test_an_aggregate_is_of_a_table_and_has_a_name_of_its_own():
    with pytest.raises(UsageError, match="is not a Table"):
        aggregate(table=aggregate())
    with pytest.raises(UsageError, match="its table has that name"):
        aggregate(name="payments")
    with pytest.raises(UsageError, match="cannot name an aggregate"):
        aggregate(name="my cards")


@pytest.mark.parametrize(
    ("within", "seconds"),
    [
        ("250ms", 0.25),
        ("90s", 90),
        ("15m", 900),
        ("1.5h", 5400),
        ("7 d", 604_800),
        (timedelta(hours=1), 3600),
    ],
)
def test_a_window_is_text_or_a_timedelta(within, seconds):
    assert window(cn.Count(within=within)).within_us == seconds * 1e6


def test_a_window_defaults_to_the_ttl_or_else_to_all_time():
    assert window(cn.Count()).within_us is None
    assert window(cn.Count(), table=recent) == window(cn.Count(within="1w"), table=recent)


@pytest.mark.parametrize(
    ("function", "kind", "unit"),
    [
        (cn.Count("tags"), "int", None),
        (cn.Distinct("amount"), "int", None),
        (cn.Sum("amount"), "float", "EUR"),
        (cn.Sum("risky"), "int", None),
        (cn.Sum("fee"), "Decimal", None),
        (cn.Mean("fee"), "float | None", None),
        (cn.Std("amount"), "float | None", "EUR"),
        (cn.Max("at"), "datetime | None", None),
        (cn.Last("status"), "Literal['paid', 'declined'] | None", None),
        (cn.SinceLast(), "float | None", "s"),
    ],
)
def test_the_contract_is_the_group_and_then_each_feature_in_its_own_type(function, kind, unit):
    key, feature = aggregate(function).contract.describe().fields
    assert (key.name, str(key.type), str(feature.type), feature.unit) == ("card", "str", kind, unit)


def test_a_definition_survives_json_with_a_value_of_every_type():
    where = {
        "card": ["a", None],
        "at": "2024-01-01T01:00:00.000001+01:00",
        "settled": "2024-01-02",
        "score": [0.1, float("inf")],
        "fee": "1.5",
        "items": range(3),
        "channel": Channel.WEB,
        "risky": False,
        "token": UUID(int=7),
        "photo": b"\xff",
        "opens": "09:30",
        "took": timedelta(microseconds=-1),
        "size": "large",
    }
    declared = aggregate(cn.Count(where=where))
    stored = AggregateDefinition.from_json(
        json.loads(json.dumps(declared.definition.to_json(), allow_nan=False))
    )
    assert repr(stored) == repr(declared.definition)
    assert pickle.loads(pickle.dumps(declared)).definition.id == stored.id


def test_an_id_follows_the_meaning_and_not_the_spelling():
    def id_of(within="1h", where=None, **options):
        where = where or {"status": ["paid", "declined"], "channel": "web", "score": 0.0}
        return aggregate(cn.Count(within=within, where=where), **options).definition.id

    respelled = {"score": -0.0, "channel": [Channel.WEB], "status": {"declined", "paid"}}
    assert id_of() == id_of("60m", respelled, name="other")
    assert (
        len({id_of(), id_of("2h"), id_of(where={"risky": True}), id_of(by="size"), id_of(time="settled")})
        == 5
    )


def test_a_groups_key_is_checked_as_its_field_is():
    assert aggregate(by=("country", "size", "channel")).key_text(("fr", "large", "web")) == "FR|large|web"
    with pytest.raises(UsageError, match=r'the key of aggregate "activity" is \(card\)'):
        aggregate().key_text(("a", "b"))
    with pytest.raises(UsageError, match="has a null, which is in no group"):
        aggregate().key_text(None)


def test_a_date_is_the_last_microsecond_of_its_day_in_its_zone():
    midnight = datetime(2024, 3, 31, 22, tzinfo=UTC)
    assert day_end_us(to_us(date(2024, 3, 31)), "Europe/Paris") == to_us(midnight) - 1


def test_the_latest_row_of_a_key_can_be_asked_for_by_that_key():
    features = {"amount_1h": cn.Last("amount", within="1h"), "age_s": cn.SinceLast()}
    assert aggregate(by="payment_id", features=features).features == ("amount_1h", "age_s")
