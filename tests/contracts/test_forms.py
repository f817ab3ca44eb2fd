"""The types that are held as another: narrow numbers, text, sets, dicts and records."""

import json
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from ipaddress import IPv4Address, IPv4Interface
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, NotRequired

import numpy as np
import pandas as pd
import polars as pl
import pydantic
import pytest
from pydantic import AfterValidator, AnyUrl, Field, HttpUrl, NaiveDatetime, UrlConstraints, ValidationError
from typing_extensions import TypedDict

import colonnade as cn
from colonnade.contracts import Description
from colonnade.contracts.behaviour import changes, code_of, record
from colonnade.contracts.files import writing
from colonnade.errors import PersistenceError, UsageError
from tests.contracts.edges import Refused, contract_of, verdict

TENTH = float(np.float32(0.1))
NOON = datetime(2024, 3, 31, 12)
Secure = Annotated[AnyUrl, UrlConstraints(allowed_schemes=["https"])]


@dataclass
class Place:
    city: str
    people: int = 0
    tags: list[str] = field(default_factory=list)


class Pair(NamedTuple):
    count: int
    label: str = "none"


class Note(TypedDict):
    text: str
    stars: NotRequired[int | None]


VERDICTS = [
    (cn.Float32, 0.1, TENTH),
    (cn.Float32, "0.1", TENTH),
    (cn.Float32, "7.038531e-26", float(np.float32(7.038531e-26))),
    (cn.Float32, 2**24 + 1, 2.0**24),
    (cn.Float32, 1e39, Refused("finite_number")),
    (cn.Float32, True, Refused("float_type")),
    (Annotated[cn.Float32, Field(le=0.1)], 0.1, TENTH),
    (Annotated[cn.Float32, Field(lt=0.1)], 0.1, Refused("less_than")),
    (Annotated[cn.Float32, Field(gt=0)], 1e-60, Refused("greater_than")),
    (Annotated[cn.Float32 | None, Field(ge=0)], -1.0, Refused("greater_than_equal")),
    (Annotated[cn.Float32, AfterValidator(lambda number: number / 10)], 1.0, TENTH),
    (list[cn.Float32], [0.1, 1e39], Refused("finite_number")),
    (cn.Int8, 127, 127),
    (cn.Int8, 128, Refused("less_than_equal")),
    (cn.UInt16, -1, Refused("greater_than_equal")),
    (Annotated[cn.Int8, AfterValidator(lambda number: number * 2)], 100, Refused("less_than_equal")),
    (int | float, 5, 5.0),
    (int | float, True, Refused("float_type")),
    (Annotated[int | float | None, Field(gt=0)], 0, Refused("greater_than")),
    (Literal["a"] | Literal["b"] | None, "c", Refused("literal_error")),
    (Literal["a"] | str, "c", "c"),
    (Sequence[int], (1, "2"), [1, 2]),
    (Annotated[Sequence[int], Field(min_length=1)], [], Refused("too_short")),
    (set[int], [2, "2", 1], {1, 2}),
    (set[int], [2, 2, 1], {1, 2}),
    (set[int], [True], Refused("int_type")),
    (Annotated[set[int], Field(min_length=2)], [1, 1], Refused("too_short")),
    (Annotated[frozenset[str | None], Field(strict=True)], ["a", None], frozenset({"a", None})),
    (dict[str, float], {"a": "1"}, {"a": 1.0}),
    (dict[str, float], {"a": float("nan")}, Refused("float_type")),
    (dict[str, float], [("a", 1.0)], {"a": 1.0}),
    (dict[str, float], [("a", 1.0), ("a", 2.0)], Refused("dict_type")),
    (tuple[float, float], [1, 2], (1.0, 2.0)),
    (tuple[float, float], [1], Refused("too_short")),
    (tuple[int, str], ["1", "a"], (1, "a")),
    (tuple[int, str], {"field_1": "a", "field_0": 1}, (1, "a")),
    (tuple[int, str], (2**64, "a"), Refused("less_than_equal")),
    (HttpUrl, "HTTP://Example.com", HttpUrl("http://example.com/")),
    (HttpUrl, "ftp://example.com", Refused("url_scheme")),
    (Secure, HttpUrl("http://example.com"), Refused("url_scheme")),
    (IPv4Address, "192.0.2.7", IPv4Address("192.0.2.7")),
    (IPv4Address, "192.0.2.07", Refused("ip_v4_address")),
    (IPv4Address, 3221225991, IPv4Address("192.0.2.7")),
    (IPv4Address, True, Refused("string_type")),
    (IPv4Address, IPv4Interface("192.0.2.7/24"), Refused("ip_v4_address")),
    (IPv4Address | None, float("nan"), None),
    (Path, "\ud800", Refused("value_error")),
    (NaiveDatetime, "2024-03-31 12:00:00", NOON),
    (NaiveDatetime, NOON.replace(tzinfo=UTC), Refused("timezone_naive")),
    (NaiveDatetime, 20240331, Refused("datetime_type")),
    (Annotated[NaiveDatetime, cn.Format("%d/%m/%Y %H:%M")], "31/03/2024 12:00", NOON),
]


@pytest.mark.parametrize(("annotation", "value", "expected"), VERDICTS)
def test_a_record_a_frame_and_a_stored_description_agree(annotation, value, expected):
    outcome = verdict(annotation, value, timezone="Europe/Paris")
    assert (type(outcome), outcome) == (type(expected), expected)
    if not (description := contract_of(annotation).describe()).has_validators:
        built = Description.from_json(json.loads(json.dumps(description.to_json()))).build()
        assert built.check_frame([{"x": value}]).passed is not isinstance(expected, Refused)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Place, Place("Oslo", 5), Place("Oslo", 5)),
        (Place, {"city": "Oslo"}, Place("Oslo")),
        (Pair, [1], Pair(1)),
        (Note, {"text": "a"}, {"text": "a", "stars": None}),
        (tuple[int, date], (1, date.min), (1, date.min)),
        (dict[int, set[date]], {1: {date.min}}, {1: {date.min}}),
        (IPv4Address, "192.0.2.7", IPv4Address("192.0.2.7")),
        (HttpUrl, "http://example.com", HttpUrl("http://example.com/")),
    ],
)
def test_a_value_passes_again_as_its_cell_and_from_a_file(annotation, value, expected, strict, tmp_path):
    contract = contract_of(annotation, strict=strict)
    assert contract(x=value).x == expected
    frame = contract.validate_frame([{"x": value}])
    assert contract.model_validate(frame.row(0, named=True)).x == expected
    (tmp_path / "rows.jsonl").write_text(contract(x=value).model_dump_json())
    assert contract.validate_frame(tmp_path / "rows.jsonl").equals(frame)


def test_an_instance_of_a_nested_dataclass_is_checked():
    with pytest.raises(ValidationError, match=r"x\.people\n.*not true or false"):
        contract_of(Place)(x=Place("Oslo", people=True))


def test_a_dataclass_is_a_record():
    contract = pydantic.create_model("Town", __base__=cn.Contract, city=str, people=int, tags=set[str])
    assert contract.model_validate(Place("Oslo", "5")).people == 5
    assert contract.check_frame([Place("Oslo", 5), Place("Bergen", "many")]).errors["row"].to_list() == [1]


def test_a_record_whose_own_code_would_run_twice_is_refused():
    @dataclass
    class Halved:
        rate: float

        def __post_init__(self):
            self.rate /= 2

    @pydantic.dataclasses.dataclass
    class Doubled:
        rate: Annotated[float, AfterValidator(lambda rate: rate * 2)]

    for cls in (Halved, Doubled):
        with pytest.raises(UsageError, match=r"One\.x: .* runs code of its own.*nested contract"):
            contract_of(cls)


def test_a_narrow_column_stays_narrow_and_a_wide_one_becomes_so():
    class Item(cn.Contract):
        vector: list[cn.Float32]
        count: cn.UInt8 | None
        score: cn.Float32

    vectors = np.random.default_rng(0).random((50, 16), dtype=np.float32)
    given = {"vector": vectors, "count": np.arange(50), "score": vectors[:, 0].astype(float)}
    frame = Item.validate_frame(pl.DataFrame(given))
    assert frame.dtypes == [pl.List(pl.Float32), pl.UInt8, pl.Float32]
    assert np.stack(frame["vector"].to_list()).tolist() == vectors.tolist()
    in_pandas = Item.validate_frame(pd.DataFrame(given | {"vector": list(vectors)}))
    assert list(map(str, in_pandas.dtypes)) == ["large_list<item: float>[pyarrow]", "UInt8", "float32"]


@pytest.mark.parametrize(
    ("annotation", "value", "spoil"),
    [
        (dict[str, int], {"a": 1}, lambda held: held.update(b="x")),
        (set[int], {1}, lambda held: held.add("x")),
        (Place, {"city": "Oslo"}, lambda held: held.tags.append(1)),
        (tuple[int, list[int]], (1, []), lambda held: held[1].append("x")),
    ],
)
def test_a_change_in_place_is_noticed(annotation, value, spoil):
    for declared, error in [
        (annotation, ValidationError),
        (Annotated[annotation, AfterValidator(same)], UsageError),
    ]:
        contract = contract_of(declared)
        row = contract(x=value)
        assert contract.model_validate(row) == row
        spoil(row.x)
        with pytest.raises(error):
            contract.model_validate(row)


def same(value):
    return value


@pytest.mark.parametrize(
    ("annotation", "edited"),
    [
        (set[int], lambda items: items | {0}),
        (IPv4Address, lambda address: address + 1),
        (Place, lambda place: Place(place.city.upper())),
        (dict[str, int], lambda _: {}),
    ],
)
def test_an_edited_validator_is_noticed(annotation, edited):
    old, new = (code_of(contract_of(Annotated[annotation, AfterValidator(each)])) for each in (same, edited))
    assert (list(changes(record(old), old)), list(changes(record(old), new))) == ([], ["x"])


@pytest.mark.parametrize(("old", "new"), [(float, cn.Float32), (list[str], set[str]), (str, HttpUrl)])
def test_another_form_is_another_type(old, new):
    [change] = contract_of(old).describe().changes_to(contract_of(new).describe())
    assert change.kind == "type"


def test_an_instance_of_a_built_class_is_pickled():
    row = contract_of(dict[str, tuple[int, HttpUrl]]).describe().build()(x={"a": [1, "http://example.com"]})
    assert pickle.loads(pickle.dumps(row)).x == {"a": (1, HttpUrl("http://example.com"))}


def test_a_stored_description_names_no_class_of_its_own_choosing():
    stored = contract_of(HttpUrl).describe().to_json()
    stored["fields"][0]["type"]["form"] = "Popen"
    with pytest.raises(PersistenceError, match="unknown form"):
        Description.from_json(stored)


def test_a_decimal_that_is_no_number_is_set_aside():
    checked = contract_of(Decimal).check_frame([{"x": Decimal("NaN")}])
    assert checked.rejected["x"].to_list() == ["NaN"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "xlsx"])
def test_a_float32_comes_back_from_a_file_bit_for_bit(suffix, tmp_path):
    class Row(cn.Contract):
        one: cn.Float32
        many: list[cn.Float32]
        named: dict[str, cn.Float32 | None]

    # The shortest text of the last two, read as 64 bits and then rounded, gives their neighbours.
    numbers = [0.1, 3.4e38, 1e-45, 7.038530691851209e-26, -7.038530691851209e-26]
    frame = Row.validate_frame([{"one": x, "many": [x], "named": {"a": x, "b": None}} for x in numbers])
    with writing(path := tmp_path / f"rows.{suffix}") as add:
        add(frame)
    assert Row.validate_frame(path).rows() == frame.rows()
    assert b"0.100" not in path.read_bytes()


def test_a_float32s_bounds_are_shown_as_they_were_declared():
    assert "> 0.1, <= 200.1 " in repr(contract_of(Annotated[cn.Float32, Field(gt=0.1, le=200.1)]).describe())


class Scored(cn.Contract):
    score: Annotated[cn.Float32, cn.Unique()] = Field(0.2, le=0.3)
    vector: list[Annotated[cn.Float32, Field(lt=0.9)]] = Field([])

    @cn.rule
    def high_enough(self):
        return self.score > 0.15 or len(self.vector) > 1


class ScoredByRow(Scored):
    @pydantic.model_validator(mode="after")
    def sees_the_row(self):
        return self


@pytest.mark.parametrize("contract", [Scored, ScoredByRow])
@pytest.mark.parametrize("as_frame", [True, False])
def test_an_error_shows_a_float32_in_its_fewest_digits(contract, as_frame):
    pairs = [(0.7, []), (0.1, [0.6]), (0.2, []), (0.2, []), (0.25, [0.1, 1.1])]
    rows = [{"score": score, "vector": vector} for score, vector in pairs]
    data = pl.DataFrame(rows, {"score": pl.Float32, "vector": pl.List(pl.Float32)}) if as_frame else rows
    assert contract.check_frame(data).errors.select("value", "message").rows() == [
        ("0.7", "Input should be less than or equal to 0.3"),
        ("score=0.1, vector=[0.6]", "Breaks the rule high_enough"),
        ("0.2", "An earlier row has this value, and the field is Unique"),
        ("1.1", "Input should be less than 0.9"),
    ]


def test_a_record_and_a_description_show_a_float32_in_its_fewest_digits():
    class Looser(Scored):
        score: Annotated[cn.Float32, cn.Unique()] = Field(0.2, le=0.4)

    with pytest.raises(ValidationError, match=r"equal to 0.3 .*input_value=0.7,"):
        Scored(score=0.7)
    assert "default 0.2 " in repr(Scored.describe())
    assert list(map(str, Scored.describe().changes_to(Looser.describe()))) == [
        "score: rule was <= 0.3, now <= 0.4"
    ]
