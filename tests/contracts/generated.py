"""Random contracts, and awkward data for them. This knows nothing of how Colonnade checks a frame."""

import math
import struct
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Network
from operator import methodcaller
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
from pydantic import (
    UUID4,
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    IPvAnyAddress,
    NaiveDatetime,
    PastDate,
    StringConstraints,
    computed_field,
    create_model,
    model_validator,
)
from pydantic_core import PydanticUseDefault
from typing_extensions import TypedDict

from colonnade import Contract, Float32, Format, Int8, Int32, UInt8, UInt16, UInt32, Unit

PARIS = ZoneInfo("Europe/Paris")
EPOCH = datetime(1970, 1, 1)


class Colour(Enum):
    RED = "red"
    GREEN = "green"


class Level(IntEnum):
    LOW = 1
    HIGH = 2


# ---- Values, by the Python type of a cell ----

EDGE_INTS = [0, 1, -1, 2, 5, 100, 101, 300, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), 20240115, 1705276800]
EDGE_FLOATS = [0.0, -0.0, 1.0, 5.0, 5.5, 0.1, 0.3, 0.7, 100.0, 1e-320, 1e18, 2.0**63, -(2.0**63), 1e308]
EDGE_FLOATS += [math.nan, math.inf, -math.inf, float(np.float32(0.1)), float(np.float32(0.7))]
EDGE_INTS += [127, 128, -128, -129, 255, 256, 2**31 - 1, 2**32 - 1, 2**24 + 1, 2**60 + 2**36 + 1]
EDGE_FLOATS += [3.4028235e38, 3.4028236e38, 1e-45, 1e-46, -1e-46, 0.100000004, 0.10000001, 1 + 2**-24]
ADDRESSES = (
    "1.2.3.04|256.1.1.1|1.2.3|1.2.3.4.5|0.0.0.0|255.255.255.255|1.2.3.4/24|1.2.3.0/24|::1|::ffff:1.2.3.4|\u0661.2.3.4"
    "|2001:DB8:0::1|2001:db8::/32|fe80::1%eth0|HTTP://Example.COM:80|https://例え.jp/é?q=1#f|ftp://a.b|http://|a//b/../c/"
)
NUMBER_TEXTS = (
    "5|5.0|5.|.5|+5|-0|007|1_000|1,000|1e3|1E-2|1e|e1|0x10|1e400|nan|NaN|inf|-Infinity|\u0663|\uff15|--1|+-1"
    "|.|9223372036854775807|9223372036854775808|-9223372036854775809|5 kg|$5|-$5|$-5|%|5%%|%5|5 %|- 5%"
)
WORDS = (
    "|a|ab|abc|ABC|abc\n|red|Red|green|é|日本語|e\u0301|a b|\x00|\u00a0a|\x1fa|NA|true|True|tRue|yes|no|t|f"
    "|y|n|on|off|0|1|2|TRUE|FALSE|False|false|Yes|No|Y|N"
)
TIME_TEXTS = (
    "2024-02-30|2023-02-29|0000-01-01|0001-01-01|9999-12-31|2024-1-5|2024-13-01|20240115|2024115|1e5|-1"
    "|2024-01-15T00:00:00|2024-01-15T10:30|2024-01-15t10:30:00z|2024-01-15_10:30:00Z|2024-01-15T24:00:00Z"
    "|2016-12-31T23:59:60Z|2024-01-15T10:30:00.1234567Z|2024-01-15T10:30:00+25:00|2024-01-15T10:30:00-00:00"
    "|0001-01-01T00:00:00+01:00|9999-12-31T23:59:59-01:00|2024-03-31T02:30:00|2024-10-27T02:30:00|1/2/2024"
    "|31/02/2024|10:30|24:00:00|10:30:60|10:30:00Z|10:30:00.5|P1D|PT1.5S|1 day|1:02:03|253402300800"
)


def one_of(*makers):
    return lambda rng: rng.choice(makers)(rng)


def among(values):
    return lambda rng: rng.choice(values)


an_int = one_of(
    among(EDGE_INTS),
    lambda rng: rng.randrange(-10, 110),
    lambda rng: rng.randrange(100),
    lambda rng: rng.getrandbits(62),
)
a_float = one_of(
    among(EDGE_FLOATS),
    lambda rng: struct.unpack("d", rng.randbytes(8))[0],
    lambda rng: rng.uniform(-10, 110),
    lambda rng: round(rng.uniform(0, 100), 2),
    lambda rng: float(rng.randrange(-5, 105)),
)


def a_decimal(rng):
    return Decimal(rng.randint(-(10 ** rng.randint(0, 9)), 10 ** rng.randint(0, 12))).scaleb(
        -rng.randint(0, 4)
    )


def a_zoneless(rng):
    start = rng.choice([EPOCH, datetime(2024, 1, 1), datetime(2024, 3, 30), datetime(2024, 10, 26)])
    days = rng.choice([0, 1, rng.randint(-400, 400), rng.randint(-40_000, 40_000)])
    seconds = rng.choice([0, 9000, rng.randrange(86_400), rng.uniform(0, 86_400)])
    return start + timedelta(days=days, seconds=seconds)


def an_instant(rng):
    return a_zoneless(rng).replace(tzinfo=UTC)


def a_uuid(rng):
    return UUID(int=rng.getrandbits(128), version=rng.choice([4, 4, 1, None]))


plain_number_text = one_of(
    lambda rng: str(an_int(rng)),
    lambda rng: repr(a_float(rng)),
    lambda rng: str(a_decimal(rng)),
    lambda rng: f"{rng.getrandbits(rng.randint(1, 80))}.{rng.getrandbits(rng.randint(1, 80))}",
    lambda rng: str(rng.randrange(100)),
)
number_text = one_of(
    *[plain_number_text] * 6,
    *[lambda rng: rng.choice(["{}%", "${}", "x{}"]).format(plain_number_text(rng))] * 3,
    among(NUMBER_TEXTS.split("|")),
)
word = one_of(among(WORDS.split("|")), lambda rng: "".join(rng.choices("abcxyzé 1", k=rng.randrange(7))))
odd_time_text = among(TIME_TEXTS.split("|"))
OFFSETS = [timezone(timedelta(minutes=minutes)) for minutes in (0, 60, -330, 840, 1000)]
TIME_SPELLINGS = [
    lambda moment: moment.date().isoformat(),
    lambda moment: moment.isoformat(),
    lambda moment: moment.isoformat(" "),
    lambda moment: f"{moment.isoformat()}Z",
    lambda moment: moment.replace(tzinfo=OFFSETS[moment.day % 5]).isoformat(),
    lambda moment: moment.isoformat(timespec="milliseconds") + "-05:30",
    lambda moment: str(int((moment - EPOCH).total_seconds())),
    *(methodcaller("strftime", codes) for codes in ("%d/%m/%Y", "%Y%m%d", "%d/%m/%Y %H:%M", "%H:%M:%S")),
]


def time_text(rng, usual):
    spell = rng.choice([usual] * 6 + [rng.choice(TIME_SPELLINGS), None])
    return spell(a_zoneless(rng)) if spell else odd_time_text(rng)


def mistyped(rng, text):
    if rng.random() > 0.12:
        return text
    at = rng.choice([0, len(text), rng.randint(0, len(text))])
    return text[:at] + rng.choice(" \t\n\u00a00_-+.eZ:,9") + text[at + rng.randrange(2) :]


def text_maker(rng, kind):
    style = rng.choice(TIME_SPELLINGS)
    by_kind = {
        "number": number_text,
        "time": lambda rng: time_text(rng, style),
        "address": one_of(
            lambda rng: str(IPv4Address(rng.getrandbits(32))),
            lambda rng: IPv6Address(rng.getrandbits(rng.choice([16, 128]))).exploded,
            lambda rng: f"https://example.com/{word(rng)}",
            among(ADDRESSES.split("|")),
        ),
        "uuid": lambda rng: rng.choice([str, str, lambda value: str(value).upper()])(a_uuid(rng)),
    }
    usual = by_kind.get(kind, word)
    return lambda rng: mistyped(rng, rng.choice([usual] * 12 + [word, number_text])(rng))


ODD_OBJECTS = [
    *(pd.NA, pd.NaT, np.nan, True, np.True_, 2**64, np.int64(5), np.float32(0.1), np.float64(2), b"abc"),
    *(np.str_("abc"), "\ud800", [1], {"x": 1}, Colour.RED, Level.LOW, Decimal("1E+30")),
    *(IPv4Interface("1.2.3.4/24"), HttpUrl("https://example.com"), Path("a"), {1, 2}, (1, "a"), [("a", 1)]),
    np.datetime64("2024-01-15"),
    pd.Timestamp("2024-01-15 10:00:00.000000999", tz="Asia/Tokyo"),
    datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=PARIS),
]
any_object = one_of(an_int, a_float, a_decimal, a_uuid, an_instant, number_text, word, among(ODD_OBJECTS))


# ---- Columns: a maker of cells, and the dtype that holds them ----


def integers(rng):
    dtype, bits, signed = rng.choice(
        [(pl.Int64, 64, 1)] * 4 + [(pl.Int8, 8, 1), (pl.Int32, 32, 1), (pl.UInt16, 16, 0), (pl.UInt64, 64, 0)]
    )
    least = -(2 ** (bits - 1)) * signed
    return lambda rng: (an_int(rng) - least) % 2**bits + least, dtype


def instants(rng):
    zone = rng.choice([None, None, "UTC", "UTC", "Europe/Paris"])
    return an_instant if zone else a_zoneless, pl.Datetime(rng.choice(["us", "us", "ns", "ms"]), zone)


COLUMNS = {
    "int": integers,
    "float": lambda rng: (a_float, rng.choice([pl.Float64, pl.Float64, pl.Float32])),
    "decimal": lambda rng: (a_decimal, pl.Decimal(rng.choice([20, 38]), rng.choice([4, 6]))),
    "cents": lambda rng: (lambda rng: round(a_decimal(rng), 2), pl.Decimal(18, 2)),
    "bool": lambda rng: (lambda rng: rng.random() < 0.5, pl.Boolean),
    "bytes": lambda rng: (lambda rng: rng.choice([word(rng).encode(), b"\xff", b"5"]), pl.Binary),
    "date": lambda rng: (lambda rng: a_zoneless(rng).date(), pl.Date),
    "datetime": instants,
    "clock": lambda rng: (lambda rng: a_zoneless(rng).time(), pl.Time),
    "duration": lambda rng: (
        lambda rng: a_zoneless(rng) - EPOCH,
        pl.Duration(rng.choice(["us", "ns", "ms"])),
    ),
    "null": lambda rng: (lambda rng: None, pl.Null),
    **{
        kind: lambda rng, kind=kind: (text_maker(rng, kind), pl.String)
        for kind in ("number", "time", "uuid", "word", "address")
    },
}


@dataclass(frozen=True)
class Declared:
    """A field's annotation, and a function that picks a column for it."""

    annotation: Any
    column: Any
    is_single: bool = False


def from_columns(*likely):
    return lambda rng: COLUMNS[rng.choice(likely if rng.random() < 0.9 else list(COLUMNS))](rng)


def some(rng, **options):
    return {name: value for name, value in options.items() if rng.random() < 0.3}


def bounded(rng, base, low, high, **more):
    bounds = some(rng, **{rng.choice(["ge", "gt"]): low, rng.choice(["le", "lt"]): high}, **more)
    return Annotated[base, Field(strict=rng.random() < 0.12 or None, **bounds)]


def marked(rng, annotation, *markers):
    return Annotated[annotation, rng.choice(markers)] if rng.random() < 0.3 else annotation


def refuse_mornings(moment):
    if moment.hour < 12:
        raise ValueError("a morning, where it was given")
    return moment


def a_scalar(rng):
    numbers, units = from_columns("int", "float", "number"), (Unit("%"), Unit("$"))
    formats = Format("%d/%m/%Y"), Format("%Y%m%d"), Format("%s"), Format("%d/%m/%Y %H:%M")
    lengths = some(rng, min_length=2, max_length=4)
    text_rules = some(rng, pattern=rng.choice(["^[a-z]+$", "b", r"^\w\d?"]), strip_whitespace=True)
    digits = rng.choice(
        [{}, {"decimal_places": 2}, {"max_digits": 6}, {"max_digits": 8, "decimal_places": 4}]
    )
    new_year = datetime(2024, 1, 1, tzinfo=UTC)
    choices = [
        (marked(rng, bounded(rng, int, 0, rng.choice([100, 2**70]), multiple_of=5), *units), numbers),
        (marked(rng, bounded(rng, float, 0, rng.choice([100, 0.1, 0.7])), *units), numbers),
        (rng.choice([int, float, Annotated[float, Field(multiple_of=0.1)]]), numbers),
        (
            marked(rng, bounded(rng, Annotated[Decimal, Field(**digits)], Decimal("0.005"), 100), *units),
            from_columns("decimal", "cents", "number", "int", "float"),
        ),
        (Annotated[bool, Field(strict=rng.random() < 0.2)], from_columns("bool", "word", "int")),
        (Annotated[str, StringConstraints(**lengths, **text_rules)], from_columns("word")),
        (Annotated[str, StringConstraints(**some(rng, to_lower=True, strict=True))], from_columns("word")),
        (Annotated[bytes, Field(**lengths)], from_columns("bytes", "word")),
        (rng.choice([Literal["a", "red", ""], Colour, Literal["abc", None]]), from_columns("word")),
        (
            rng.choice([Literal[1, 2, 100], Level, Literal[True]]),
            from_columns("int", "float", "bool", "word"),
        ),
        (
            marked(rng, bounded(rng, date, date(1970, 1, 1), date(2024, 3, 31)), *formats),
            from_columns("date", "datetime", "time", "time", "int"),
        ),
        (
            marked(rng, bounded(rng, datetime, EPOCH, new_year), *formats),
            from_columns("datetime", "datetime", "time", "time", "date", "int"),
        ),
        (datetime, from_columns("time")),
        (rng.choice([AwareDatetime, PastDate]), from_columns("datetime", "date", "time")),
        (marked(rng, bounded(rng, time, time(1), time(20)), Format("%H:%M")), from_columns("clock", "time")),
        (bounded(rng, timedelta, timedelta(0), timedelta(days=400)), from_columns("duration", "int", "time")),
        (rng.choice([UUID, UUID4]), from_columns("uuid")),
        (Annotated[UUID, Field(strict=True)], from_columns("uuid")),
        (Annotated[Colour, Field(strict=True)], from_columns("word")),
        (Annotated[Level, Field(strict=True)], from_columns("int", "float", "bool")),
        (bounded(rng, float, 0.1, 0.7), from_columns("float")),
        (Annotated[datetime, AfterValidator(refuse_mornings)], from_columns("datetime", "time")),
        (marked(rng, bounded(rng, Float32, 0, rng.choice([100, 0.1, 0.7, 1e300])), *units), numbers),
        (rng.choice([Float32, Annotated[int | float, Field(**some(rng, gt=0, le=100))]]), numbers),
        (
            bounded(
                rng,
                rng.choice([Int8, Int32, UInt8, UInt16, UInt32]),
                -1,
                300,
                multiple_of=rng.choice([5, 200]),
            ),
            numbers,
        ),
        (
            marked(rng, bounded(rng, NaiveDatetime, EPOCH, datetime(2024, 3, 31)), *formats),
            from_columns("datetime", "datetime", "time", "time", "date", "int"),
        ),
        (rng.choice([IPv4Address, IPvAnyAddress]), from_columns("address", "address", "int")),
        (
            rng.choice([HttpUrl, IPv6Network, Path, Literal["a"] | Literal["abc"]]),
            from_columns("address", "word"),
        ),
    ]
    return Declared(*rng.choice(choices), is_single=True)


def with_nulls(rng, make):
    share = rng.choice([0, 0, 0.02, 0.3])
    return lambda rng: None if rng.random() < share else make(rng)


def a_list(rng, depth):
    item = a_field(rng, depth + 1)
    each = item.annotation
    others = [tuple[each, ...], tuple[each, each], Sequence[each], deque[each]]
    container = rng.choice([list[each]] * 5 + others + [set[each], frozenset[each]] * item.is_single)

    def column(rng):
        make, dtype = item.column(rng)
        make = with_nulls(rng, make)
        if rng.random() < 0.2 and not dtype.is_nested() and dtype != pl.Null:
            return lambda rng: [make(rng), make(rng)], pl.Array(dtype, 2)
        repeats = rng.choice([1, 1, 2])
        return lambda rng: [make(rng) for _ in range(rng.randrange(4))] * repeats, pl.List(dtype)

    return Declared(Annotated[container, Field(**some(rng, min_length=1, max_length=2))], column)


def a_nested(rng, depth):
    parts = {f"field_{place}": a_field(rng, depth + 1) for place in range(rng.randint(1, 2))}
    types = {name: part.annotation for name, part in parts.items()}
    classes = [
        lambda: create_model("Nested", __base__=Contract, **types),
        lambda: create_model("Nested", __base__=BaseModel, **types),
        lambda: make_dataclass("Nested", types.items()),
        lambda: TypedDict("Nested", types),
        lambda: NamedTuple("Nested", types.items()),
        lambda: tuple[*types.values()],
    ]

    def column(rng):
        columns = {name: part.column(rng) for name, part in parts.items()}
        makers = {name: with_nulls(rng, make) for name, (make, _) in columns.items()}
        dtype = pl.Struct({name: dtype for name, (_, dtype) in columns.items()})
        return lambda rng: {name: make(rng) for name, make in makers.items()}, dtype

    return Declared(rng.choice(classes)(), column)


def a_dict(rng, depth):
    value, key = a_field(rng, depth + 1), rng.choice([str] * 5 + [int, Int8, Literal["a", "1"], IPv4Address])

    def column(rng):
        make, dtype = value.column(rng)
        make = with_nulls(rng, make)
        keys, key_dtype = rng.choice(
            [(["a", "1", "01", "", "1.2.3.4"], pl.String)] * 3 + [([1, 0, -5, 300], pl.Int64)]
        )
        return lambda rng: {rng.choice(keys): make(rng) for _ in range(rng.randrange(4))}, pl.Map(
            key_dtype, dtype
        )

    return Declared(
        Annotated[dict[key, value.annotation], Field(**some(rng, min_length=1, max_length=2))], column
    )


def refuse_some(value):
    if len(str(value)) % 3 == 0:
        raise ValueError("a length of three")
    return value


def default_for_some(value):
    if len(str(value)) % 3 == 0:
        raise PydanticUseDefault
    return value


def a_field(rng, depth=0):
    field = (
        rng.choice([a_list, a_nested, a_dict])(rng, depth)
        if depth < 2 and rng.random() < 0.18
        else a_scalar(rng)
    )
    annotation = field.annotation | None if rng.random() < 0.4 else field.annotation
    if rng.random() < 0.08:
        trimmed = BeforeValidator(lambda value: value.strip() if isinstance(value, str) else value)
        annotation = Annotated[annotation, rng.choice([AfterValidator(refuse_some), trimmed])]
    return Declared(annotation, field.column, field.is_single)


class JudgesRows(Contract):
    @model_validator(mode="after")
    def first_field(self):
        refuse_some(next(iter(self))[1])
        return self


class Computes(Contract):
    @computed_field
    def nulls(self) -> int:
        return list(vars(self).values()).count(None)


def a_case(rng, rows):
    """A contract, and for each of its columns the cells and their dtype."""
    annotations, columns = {}, {}
    for name in "abc"[: rng.choice([1, 1, 2, 3])]:
        field, alias = a_field(rng), rng.choice([None] * 6 + [f"{name} (2024)", f"^{name}.*$"])
        annotations[name] = (field.annotation, Field(alias=alias))
        if rng.random() < 0.05:
            defaulting = Annotated[field.annotation | None, AfterValidator(default_for_some)]
            annotations[name] = (defaulting, Field(None, alias=alias))
        make, dtype = field.column(rng)
        make = with_nulls(rng, make)
        pool = [make(rng) for _ in range(rng.choice([rows, rows, 1 + rows // 20]))]
        columns[alias or name] = (pool if len(pool) == rows else rng.choices(pool, k=rows), dtype)
    if rng.random() < 0.2:
        annotations["absent"] = rng.choice(
            [(float, 1), (Colour | None, None), (list[int], [1]), (date, "2024-01-15")]
        )
    options = rng.choice([{}, {"timezone": "UTC"}, {"timezone": "Europe/Paris"}])
    options |= {"strict": True} if rng.random() < 0.05 else {}
    base = rng.choice([Contract] * 12 + [JudgesRows, Computes])
    return create_model("Generated", __base__=base, __cls_kwargs__=options, **annotations), columns
