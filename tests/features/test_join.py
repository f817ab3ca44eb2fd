import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import date, datetime
from typing import Annotated

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal
from pydantic import AfterValidator, Field, StringConstraints

from colonnade import Contract, ContractError, FeatureSet, Table, Unique
from colonnade.errors import PersistenceError, UsageError
from colonnade.features.join.spill import SpillStore
from tests.features.tables import Request, borrower, borrowers, hour, incomes, labels, market, risk


@pytest.fixture
def filled(memory):
    memory.ingest(borrowers, [borrower("ada", 2**53 + 1, -30), borrower("007", 7, -30)])
    memory.put(market, {"state": "CA", "month_end": "2023-11-30", "rate": 5})
    return memory


def test_a_join_gives_the_labels_columns_then_each_tables_fields_in_label_order(filled):
    asked = pl.DataFrame({"y": [3, 2, 1], "state": "CA", "at": hour(-1), "name": ["ada", "zed", "ada"]})
    joined = filled.join(asked, [market, borrowers], at="at", status=True)
    assert joined.columns == [
        *asked.columns,
        "rate",
        "loans",
        "income",
        "note",
        "market_status",
        "borrowers_status",
    ]
    assert_frame_equal(joined.select(asked.columns), asked)
    assert joined["income"].to_list() == [2**53 + 1, None, 2**53 + 1]


def test_frames_come_back_as_the_kind_that_went_in(filled):
    asked = labels(("ada", 0), ("zed", 0))
    assert isinstance(filled.join(asked.lazy(), borrowers, at="at"), pl.LazyFrame)
    assert isinstance(filled.join(asked.to_arrow(), borrowers, at="at"), pa.Table)
    joined = filled.join(asked.to_pandas().set_axis(["x", "y"]), borrowers, at="at")
    assert joined.loc["x", "income"] == 2**53 + 1
    assert joined["income"].isna().tolist() == [False, True]


def test_no_labels_give_no_rows_and_every_column(filled, tmp_path):
    joined = filled.join(labels(("ada", 0)).clear(), borrowers, at="at")
    assert_frame_equal(joined, filled.join(labels(("ada", 0)), borrowers, at="at").clear())
    assert filled.join(labels(("ada", 0)).clear(), borrowers, at="at", out=tmp_path / "none.csv").rows == 0


def test_a_table_with_no_features_still_gives_a_status(memory):
    class Ban(Contract):
        name: str
        since: datetime

    bans = Table("bans", Ban, key="name", event_time="since")
    memory.ingest(bans, [{"name": "ada", "since": hour(-1)}] * 2)
    assert memory.ingest(bans, [{"name": "ada", "since": hour(-1)}]).unchanged == 1
    assert memory.join(labels(("ada", 0), ("bo", 0)), bans, at="at", status=True)[
        "bans_status"
    ].to_list() == ["found", "missing"]


def test_in_a_label_file_keys_and_request_fields_are_typed_by_contract(filled, tmp_path):
    (tmp_path / "labels.csv").write_text("at,name,state,amount,y\n2023-12-31,007,CA,5,1\n")
    assert filled.join(tmp_path / "labels.csv", borrowers, at="at")["income"].item() == 7
    joined = filled.join(tmp_path / "labels.csv", risk, at="at")
    assert joined.row(0) == (date(2023, 12, 31), "007", "CA", 5.0, 1, 7, None, 0.05, 0)
    assert joined.schema["amount"] == pl.Float64


def test_a_missing_or_out_of_bounds_request_value_is_left_for_the_contract_to_refuse(filled):
    asked = pl.DataFrame({"name": "ada", "state": "CA", "amount": [1.0, None, -1.0], "at": hour(0)})
    checked = risk.contract.check_frame(filled.join(asked, risk, at="at"), ignore_extra=True)
    assert checked.errors.select("row", "field").rows() == [(1, "amount"), (2, "amount")]
    with pytest.raises(ContractError, match="forty-five"):
        filled.join(asked.with_columns(amount=pl.lit("forty-five")), risk, at="at")


class Transforming(Contract):
    state: Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True)]


class Dividing(Transforming):
    share: Annotated[float, Field(le=100), AfterValidator(lambda percent: percent / 100)]


@pytest.mark.parametrize(("request_type", "extra"), [(Transforming, {}), (Dividing, {"share": 50})])
def test_a_request_is_transformed_once_and_alike_in_a_join_and_a_lookup(filled, request_type, extra):
    shares = FeatureSet("shares", request=request_type, tables=[market])
    request = {"state": " ca ", **extra}
    joined = shares.contract.validate_frame(filled.join([request], shares, at=hour(0)))
    fields = joined.drop("_checked_by", strict=False)
    assert fields.to_dicts() == [filled.lookup(shares, request).row.model_dump()]
    assert joined["rate"].item() == 0.05


def test_a_request_with_validators_is_judged_by_the_join_which_can_set_rows_aside(filled, tmp_path):
    shares = FeatureSet("shares", request=Dividing, tables=[market])
    asked = pd.DataFrame({"state": "CA", "share": [500, 50]}, index=["bad", "good"])
    with pytest.raises(ContractError, match="500"):
        filled.join(asked, shares, at=hour(0))
    assert filled.join(asked, shares, at=hour(0), rejects=tmp_path / "bad.csv")["share"].to_dict() == {
        "good": 0.5
    }


class Account(Contract):
    number: int = Field(ge=1)
    opened: datetime
    balance: float


@pytest.mark.parametrize("bad", [2.9, True, 0, None])
def test_a_label_key_passes_the_tables_contract(memory, bad):
    accounts = Table("accounts", Account, key="number", event_time="opened")
    memory.put(accounts, {"number": 2, "opened": hour(0), "balance": 1})
    assert memory.join([{"number": "2"}], accounts, at=hour(0))["balance"].item() == 1
    with pytest.raises(ContractError) as refusal:
        memory.join([{"number": 2}, {"number": bad}], accounts, at=hour(0))
    assert refusal.value.errors.select("row", "field").rows() == [(1, "number")]


@pytest.mark.parametrize(
    "at",
    [
        pl.Series([date(2023, 12, 30), date(2023, 12, 31)]),
        pl.Series([datetime(2023, 12, 30), datetime(2023, 12, 31)]),
        pl.Series([hour(-30), hour(-29.99)]).dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns"),
        pl.Series(["2023-12-30", "2023-12-30T19:00:01+01:00"]),
        pl.Series(["2023-12-30", "2023-12-31"], dtype=pl.Categorical),
    ],
    ids=["dates", "zoneless midnights", "another zone", "text", "categories"],
)
def test_a_labels_time_is_any_date_or_instant(filled, at):
    assert filled.join(pl.DataFrame({"name": "007", "at": at}), borrowers, at="at")["income"].to_list() == [
        None,
        7,
    ]


@pytest.mark.parametrize(
    ("at", "problem"),
    [
        (datetime(2023, 12, 31, 9), "timezone"),
        (1700000000, "1700000000"),
        ("soon", "soon"),
        (None, "required"),
        (hour(1), "five minutes"),
    ],
)
def test_a_doubtful_label_time_is_refused(filled, at, problem):
    with pytest.raises(ContractError, match=problem):
        filled.join(pl.DataFrame({"name": ["ada"], "at": [at]}), borrowers, at="at")


def test_a_label_time_with_no_zone_is_read_in_the_contracts(memory):
    class Local(Contract, timezone="America/New_York"):
        name: str
        updated_at: datetime
        income: int

    table = Table("local", Local, key="name", event_time="updated_at")
    memory.put(table, borrower("ada", 1, -5))
    asked = pl.DataFrame({"name": "ada", "at": [datetime(2023, 12, 31, 14), datetime(2023, 12, 31, 14, 1)]})
    assert memory.join(asked, table, at="at")["income"].to_list() == [None, 1]


def test_a_label_with_no_receipt_is_joined_at_its_time(filled):
    (receipt,) = filled.read(borrowers, ["007"]).receipts
    filled.update(borrowers, "007", {"income": 8})
    asked = pl.DataFrame({"name": "007", "at": [None, hour(0), hour(-1)], "receipt": [receipt, None, None]})
    assert filled.join(asked, borrowers, at="at", receipts="receipt")["income"].to_list() == [7, 8, 7]


@pytest.mark.parametrize(
    ("receipt", "kind"),
    [
        ("junk", "receipt"),
        (None, "missing"),
        ("17/market:1", "receipt_table"),
        ("17/borrowers:99", "receipt_table"),
    ],
)
def test_a_receipt_that_cannot_be_replayed_is_refused(filled, receipt, kind):
    with pytest.raises(ContractError) as refusal:
        filled.join(pl.DataFrame({"name": ["ada"], "receipt": [receipt]}), borrowers, receipts="receipt")
    assert refusal.value.errors["type"].to_list() == [kind]


@pytest.mark.parametrize(
    ("columns", "options", "problem"),
    [
        ({}, {"at": None}, "name its column"),
        ({}, {"at": 3}, "name of a column"),
        ({}, {"receipts": "name", "hindsight": True}, "choose one"),
        ({"r": [[1]]}, {"receipts": "r"}, "column of text"),
        ({"income": [1]}, {}, r'both the labels and table "borrowers"; drop .* use borrowers\.renamed'),
        ({"borrowers_status": [1]}, {"status": True}, "status column"),
        ({}, {"executor": 4}, "give a concurrent"),
    ],
)
def test_a_join_that_cannot_be_meant_is_refused(filled, columns, options, problem):
    with pytest.raises(UsageError, match=problem):
        filled.join(labels(("ada", 0)).hstack(pl.DataFrame(columns)), borrowers, **{"at": "at"} | options)


def test_a_misspelt_time_column_is_named(filled):
    with pytest.raises(ContractError, match="issued"):
        filled.join(labels(("ada", 0)), borrowers, at="issued")


def test_a_join_to_a_file_reports_its_counts_and_leaves_nothing_else(filled, tmp_path):
    filled.delete(borrowers, "007")
    report = filled.join(
        labels(("ada", -1), ("007", 0), ("zed", 0)), borrowers, at="at", out=tmp_path / "o.parquet"
    )
    counts = {"found": 1, "missing": 1, "expired": 0, "deleted": 1, "reconstructed": 1}
    assert report.to_json() == {"rows": 3, "rejected": 0, "commit": 3, "tables": {"borrowers": counts}}
    title, *table = str(report).splitlines()
    assert title == "3 rows joined as of commit 3"
    assert [line.split() for line in table] == [["table", *counts], ["borrowers", *"11011"]]
    assert [path.name for path in tmp_path.iterdir()] == ["o.parquet"]


def test_a_failed_join_leaves_no_output(filled, tmp_path):
    for name in ("out.csv", "parts"):
        with pytest.raises(ContractError):
            incomes(filled, borrowers, ("ada", 0), ("ada", 9), out=tmp_path / name)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(UsageError, match="name a new folder"):
        incomes(filled, borrowers, ("ada", 0), out=tmp_path)
    with pytest.raises(PersistenceError, match="absent"):
        incomes(filled, borrowers, ("ada", 0), out=tmp_path / "absent" / "out.csv")


def test_a_commit_in_the_middle_of_a_join_is_not_seen(on_file):
    on_file.put(borrowers, borrower("ada", 1, 0))

    def asked():
        on_file.put(borrowers, borrower("ada", 2, 0))
        yield {"name": "ada", "at": hour(0)}

    assert on_file.join(asked(), borrowers, at="at")["income"].item() == 1


def test_workers_give_the_rows_of_a_local_join(on_file, tmp_path, tiny):
    on_file.ingest(borrowers, [borrower(f"n{n % 90}", n, -n) for n in range(300)])
    asked = labels(*((f"n{n % 100}", -n) for n in range(250)))
    local = on_file.join(asked, borrowers, at="at", status=True)
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as workers:
        on_file.join(asked, borrowers, at="at", status=True, out=tmp_path / "parts", executor=workers)
        assert_frame_equal(on_file.join(asked, borrowers, at="at", status=True, executor=workers), local)
    parts = sorted((tmp_path / "parts").iterdir())
    assert len(parts) > 1
    assert_frame_equal(pl.read_parquet(parts), local)


def test_only_threads_can_share_a_store_in_memory(filled):
    with ThreadPoolExecutor(2) as threads:
        assert incomes(filled, borrowers, ("007", 0), executor=threads) == [7]
    with ProcessPoolExecutor(1) as processes, pytest.raises(UsageError, match="in memory"):
        incomes(filled, borrowers, ("007", 0), executor=processes)


def test_forked_workers_are_refused_since_they_can_hang(on_file):
    on_file.put(borrowers, borrower("ada", 1, 0))
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as forks,
        pytest.raises(UsageError, match="spawn"),
    ):
        incomes(on_file, borrowers, ("ada", 0), executor=forks)


def test_the_other_columns_of_pandas_labels_come_back_untouched(filled, tmp_path):
    others = {
        "group": pd.Categorical(["a", "b", "a"]),
        "mixed": [{"a": 1}, "x", 2],
        7: [date(2020, 1, 1)] * 3,
    }
    asked = pd.DataFrame({"name": ["ada", None, "007"], "at": hour(0), **others}, index=[5, 5, 5])
    joined = filled.join(asked, borrowers, at="at", rejects=tmp_path / "bad.csv")
    pd.testing.assert_frame_equal(
        joined[["at", *others]], asked[["at", *others]].iloc[[0, 2]], check_column_type=False
    )
    assert joined["income"].tolist() == [2**53 + 1, 7]


def test_checked_requests_can_be_labels(filled):
    assert filled.join([Request(name="007", state=None, amount=1)], risk, at=hour(0))["income"].item() == 7


def test_a_time_in_the_wrong_unit_is_refused_and_does_not_wrap_round(filled):
    at = pl.Series([2**62]).cast(pl.Datetime("ms", "UTC"))
    with pytest.raises(ContractError, match="in the years"):
        filled.join(pl.DataFrame({"name": "ada", "at": at}), borrowers, at="at")


def test_working_files_that_cannot_be_written_or_found_are_explained(tmp_path):
    spill = SpillStore(tmp_path / "unshared", room_bytes=0)
    with pytest.raises(PersistenceError, match="cannot write a join's working files"):
        spill.put("labels", labels(("ada", 0)))
    with pytest.raises(PersistenceError, match="every worker share"):
        spill.take("labels")


@pytest.mark.parametrize("name", ["train.parquet", "parts"])
def test_an_output_may_be_in_the_home_folder(filled, tmp_path, monkeypatch, name):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    filled.join(labels(("007", 0)), borrowers, at="at", out=f"~/{name}")
    assert pl.read_parquet(tmp_path / name)["income"].to_list() == [7]


def test_an_output_that_is_no_path_is_refused(filled):
    with pytest.raises(UsageError, match="out is True"):
        filled.join(labels(("007", 0)), borrowers, at="at", out=True)


def test_a_validator_on_one_request_field_does_not_change_how_the_others_are_judged(filled):
    class Plain(Request):
        purpose: str
        number: Annotated[int, Unique()]

    class Validated(Plain):
        purpose: Annotated[str, AfterValidator(lambda purpose: purpose)]

    asked = pl.DataFrame(
        {"name": "ada", "state": "CA", "amount": [1.0, None, -1.0], "purpose": "car", "number": 1}
    )
    plain, validated = (
        filled.join(asked, FeatureSet("risk", request=each, tables=[borrowers]), at=hour(0))
        for each in (Plain, Validated)
    )
    assert_frame_equal(plain, validated)
    assert plain.height == 3


@pytest.mark.parametrize("spare", ["income", "salary"])
def test_labels_that_lack_a_defaulted_field_are_refused_if_a_spare_column_may_hold_it(filled, spare):
    class Defaulted(Contract):
        state: str
        annual_inc: float = 0.0

    rates = FeatureSet("rates", request=Defaulted, tables=[market])
    asked = {"state": "CA", "at": hour(0)}
    assert filled.join([asked], rates, at="at")["annual_inc"].item() == 0
    assert filled.join([asked | {"annual_inc": 1, spare: 5}], rates, at="at")["annual_inc"].item() == 1
    for given in ([asked | {spare: 5}], pl.DataFrame([asked | {spare: 5}])):
        with pytest.raises(UsageError, match=f'"annual_inc".*"{spare}"'):
            filled.join(given, rates, at="at")
