import pickle
from datetime import datetime, timedelta

import pytest
from pydantic import BaseModel, computed_field

from colonnade import Contract, FeatureSet, Table
from colonnade.errors import UsageError
from tests.features.tables import Borrower, Request, borrowers, market, risk


class Odd(Contract):
    name: str
    maybe: str | None
    weight: float
    at: datetime

    @computed_field
    @property
    def initial(self) -> str:
        return self.name[0]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"key": "nmae"}, 'did you mean "name"'),
        ({"key": ()}, "name one field"),
        ({"key": ("name", "name")}, "different"),
        ({"key": "maybe"}, "may be None"),
        ({"key": "weight"}, "is float"),
        ({"key": "initial"}, "computed"),
        ({"event_time": "weight"}, "make it datetime or date"),
        ({"event_time": "name"}, "is str; make it datetime or date"),
        ({"available_at": "at"}, "a field of its own"),
        ({"ttl": 3600}, "timedelta"),
        ({"ttl": timedelta(0)}, "positive"),
        ({"ttl": timedelta.max}, "1,000 years"),
        ({"delay": timedelta(seconds=-1)}, "non-negative"),
        ({"retention": timedelta(0)}, "positive"),
    ],
)
def test_a_table_that_cannot_work_is_refused_where_it_is_declared(options, problem):
    with pytest.raises(UsageError, match=problem):
        Table("odd", Odd, **{"key": "name", "event_time": "at"} | options)


@pytest.mark.parametrize("name", ["", "two words", "a/b", "9lives", "x" * 101, None])
def test_a_name_must_suit_a_receipt_and_a_url(name):
    with pytest.raises(UsageError, match="cannot name a table"):
        Table(name, Borrower, key="name", event_time="updated_at")


def test_a_plain_pydantic_model_is_not_a_contract():
    with pytest.raises(UsageError, match=r"subclass of colonnade\.Contract"):
        Table("plain", BaseModel, key="name", event_time="at")


def test_a_feature_sets_contract_is_the_request_then_nullable_but_required_features():
    description = risk.contract.describe()
    assert description.names == ("name", "state", "amount", "income", "note", "rate", "loans")
    assert all(description[name].nullable and description[name].required for name in description.names[3:])
    assert description.feature_set == "risk"
    assert not description.has_validators


def test_a_request_must_hold_each_key_in_its_type():
    class Numbered(Contract):
        name: int

    with pytest.raises(UsageError, match=r'no field "state".*market\.renamed\(state='):
        FeatureSet("risk", request=Odd, tables=[market])
    with pytest.raises(UsageError, match="give both one type"):
        FeatureSet("risk", request=Numbered, tables=[borrowers])


def test_a_feature_that_the_labels_already_have_can_be_dropped_from_them(store, clock):
    store.put(borrowers, {"name": "ada", "updated_at": clock.now(), "income": 10})
    joined = store.join([{"name": "ada"}], borrowers, at=clock.now())
    with pytest.raises(UsageError, match='drop "income", "note" from the labels to have the store\'s'):
        store.join(joined, borrowers, at=clock.now())
    assert store.join(joined.drop("income", "note"), borrowers, at=clock.now()).equals(joined)


def test_clashing_names_are_refused_with_a_fix_that_works():
    lenders = Table("lenders", Borrower, key="name", event_time="updated_at")
    fix = r'lenders\.renamed\(income="lenders_income", note="lenders_note"\) or lenders\.prefixed'
    with pytest.raises(UsageError, match=f'"income", "note" come from both .*{fix}'):
        FeatureSet("risk", request=Request, tables=[borrowers, lenders])
    fixed = FeatureSet("risk", request=Request, tables=[borrowers, lenders.prefixed("lenders_")])
    assert fixed.contract.describe().names[-2:] == ("lenders_income", "lenders_note")


@pytest.mark.parametrize(
    ("tables", "problem"),
    [
        (lambda: [borrowers, borrowers], "used twice"),
        (lambda: ["borrowers"], "not a Table"),
        (lambda: [borrowers.renamed(incme="pay")], 'did you mean "income"'),
        (lambda: [borrowers.renamed(income="_pay")], "underscore"),
    ],
)
def test_a_feature_set_refuses_tables_that_it_cannot_use(tables, problem):
    with pytest.raises(UsageError, match=problem):
        FeatureSet("risk", request=Request, tables=tables())


def test_a_feature_sets_contract_says_which_fields_each_lookup_gives():
    view = borrowers.renamed(name="state").prefixed("g_")
    (lookup,) = FeatureSet("risk", request=Request, tables=[view]).contract.describe().lookups
    assert (lookup.table, lookup.key, lookup.fields) == ("g_borrowers", ("state",), ("g_income", "g_note"))


def test_declarations_that_have_been_used_still_pickle():
    assert borrowers.key_text("ada") == "ada"
    assert risk.contract is risk.contract
    copy = pickle.loads(pickle.dumps(risk))
    assert repr(copy) == "FeatureSet('risk', request=Request, tables=[borrowers, market])"
    assert repr(copy.tables[0]) == "Table('borrowers', Borrower, key=('name',))"
    assert copy.contract.describe() == risk.contract.describe()
