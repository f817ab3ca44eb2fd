"""A source that is no table works in a lookup and a join, through the protocol alone."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import polars as pl
import pytest

from colonnade import Contract, FeatureSet
from colonnade.features.declarations.table import FeatureSource
from tests.features.tables import borrower, borrowers, hour


class Asked(Contract):
    who: str
    factor: int


class Scaled(Contract):
    scaled: int


class ScaledIncome(FeatureSource):
    """A field that its table lacks, and that depends on the request, as a window's end does."""

    name = "scaled_income"
    table = borrowers
    key_fields = ("name",)
    features = ("scaled",)
    description = Scaled.describe()

    def reader(self, table_reader):
        return ScaledReader(table_reader)

    def replayer(self, table_replayer):
        return ScaledReplayer(table_replayer)


class ScaledReader:
    reads_more = True

    def __init__(self, table):
        self.table, self.stored, self.signature = table, table.stored, table.signature

    def answers(self, key_texts, seen, now_us, requests):
        answers, found = self.table.answers(key_texts, seen, now_us)
        pairs = zip(found, requests, strict=True)
        return answers, [cells and {"scaled": cells["income"] * asked["factor"]} for cells, asked in pairs]


class ScaledReplayer:
    def __init__(self, table):
        self.table, self.row_bytes, self.ranges = table, table.row_bytes, table.ranges

    def ask(self, keys, labels):
        return self.table.ask(keys, labels).with_columns(labels["factor"])

    def replays(self, ranges, reach, run):
        return [ScaledReplay(replay, replay.upto) for replay in self.table.replays(ranges, reach, run)]


@dataclass
class ScaledReplay:
    table: object
    upto: int

    def load(self, stored, spill):
        answer = self.table.load(stored, spill)

        def scaled(questions):
            replayed = answer(questions)
            rows = replayed.rows.with_columns(scaled=pl.col("income") * questions["factor"])
            return replayed._replace(rows=rows)

        return scaled


@pytest.mark.parametrize("on_workers", [False, True])
def test_a_source_of_another_kind_is_served_and_replayed_beside_its_table(on_file, on_workers):
    sources = [ScaledIncome().renamed(name="who").prefixed("my_"), borrowers.renamed(name="who")]
    features = FeatureSet("scaled", request=Asked, tables=sources)
    on_file.put(borrowers, borrower("ada", 7, -1))
    requests = [{"who": "ada", "factor": 3}, {"who": "zed", "factor": 2}]
    served = on_file.lookup_many(features, requests)
    assert [(each.row.my_scaled, each.row.income) for each in served] == [(21, 7), (None, None)]

    on_file.put(borrowers, borrower("ada", 8, 0))
    logged = [request | {"receipt": each.receipt} for request, each in zip(requests, served, strict=True)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        joined = on_file.join(logged, features, receipts="receipt", executor=pool if on_workers else None)
    assert joined.drop("receipt").to_dicts() == [each.row.model_dump() for each in served]
    assert on_file.join(requests, features, at=hour(0))["my_scaled"].to_list() == [24, None]
