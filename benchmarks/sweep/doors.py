"""Each public call, endpoint and command, in an order in which each leaves what the next needs."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
from starlette.testclient import TestClient

import colonnade as cn
from benchmarks.sweep.shapes import Shape
from colonnade.cli.definitions import Definitions
from colonnade.contracts.files import write
from colonnade.server import audit, create_app

Doors = Iterator[tuple[str, Callable[[], object]]]
FEW = 100


class Job:
    """One shape's inputs, in the current folder."""

    def __init__(self, shape: Shape, scale: int) -> None:
        self.frame, source = shape.made(scale)
        Path("features.py").write_text(source)
        definitions = Definitions("features.py")
        self.table, self.features = definitions.table("table"), definitions.joinable("features")
        self.given = pl.DataFrame.to_pandas if shape.pandas else pl.DataFrame.clone
        self.has_commands = shape.commands
        self.file = f"rows.{shape.extension}"
        self.labels = self.frame.select(*self.table.key, asked="at", y=pl.int_range(pl.len()) % 3 == 0)
        self.records = self.frame.head(FEW).to_dicts()
        self.keys = self.frame.head(FEW).select(self.table.key).to_dicts()
        self.store = cn.FeatureStore("colonnade.db")

    def doors(self) -> Doors:
        for part in (self.contracts, self.tables, self.models, self.endpoints, self.upkeep, self.cells):
            yield from part()
        if self.has_commands:
            yield from self.commands()

    def contracts(self) -> Doors:
        contract, data = self.table.contract, self.given(self.frame)
        yield "model_validate, 100 times", lambda: list(map(contract.model_validate, self.records))
        yield "validate_frame", lambda: contract.validate_frame(data)
        yield "Write the file", lambda: write(self.frame, self.file)
        yield "validate_frame, of the file", lambda: contract.validate_frame(self.file)

    def tables(self) -> Doors:
        store, table, keys = self.store, self.table, self.keys
        data, labels = self.given(self.frame), self.given(self.labels)
        yield "ingest", lambda: store.ingest(table, data)
        yield "ingest, the same again", lambda: store.ingest(table, data)
        yield "put, 100 times", lambda: [store.put(table, record) for record in self.records]
        yield "update, 100 times", lambda: [store.update(table, key, {}) for key in keys]
        yield "get, 100 times", lambda: [store.get(table, key) for key in keys]
        yield "get_many, of 100", lambda: store.get_many(table, keys)
        yield "lookup, 100 times", lambda: [store.lookup(self.features, key) for key in keys]
        yield "get(as_of=)", lambda: store.get(table, keys[0], as_of="2024-06-01")
        yield "history, of a key", lambda: store.history(table, keys[0])
        yield "join", lambda: store.join(labels, self.features, at="asked")
        yield "join, to Parquet", lambda: store.join(labels, self.features, at="asked", out="train.parquet")

    def models(self) -> Doors:
        data, contract = self.given(pl.read_parquet("train.parquet")), self.features.contract
        trees = HistGradientBoostingClassifier(max_iter=10, early_stopping=False)
        rows, fitted = [each.row for each in self.store.lookup_many(self.features, self.keys)], []
        yield (
            "fit, 10 trees",
            lambda: fitted.append(cn.fit(data, contract=contract, target="y", estimator=trees)),
        )
        model = self.model = fitted[0]
        yield "score, 100 times", lambda: list(map(model.score, rows))
        yield "score_frame", lambda: model.score_frame(data)
        yield "skew", lambda: model.skew(data)
        yield "Model.save and load", lambda: (model.save("it.model"), cn.Model.load("it.model"))

    def endpoints(self) -> Doors:
        app = create_app(self.store, feature_sets=[self.features], models={"it": self.model})
        records = self.frame.head(FEW).with_columns(pl.col("at").dt.to_string("%+")).to_dicts()
        with TestClient(app, "http://localhost", client=("127.0.0.1", 1)) as client:
            for path, body in (
                ("/tables/table/rows", records),
                ("/tables/table/read", self.keys),
                ("/feature-sets/features/lookup", self.keys),
                ("/models/it/score", self.keys),
            ):
                yield (
                    f"HTTP {path.split('/')[-1]}, of 100",
                    lambda p=path, b=body: client.post(p, json=b).raise_for_status(),
                )
            for path in ("/", "/metrics", "/openapi.json"):
                yield f"HTTP {path}", lambda path=path: client.get(path).raise_for_status()
        yield "audit", lambda: audit(self.store, tables=[self.table], feature_sets=[self.features])

    def upkeep(self) -> Doors:
        store, table, keys = self.store, self.table, self.keys
        yield "delete, 100 times", lambda: [store.delete(table, key) for key in keys]
        yield "compact", store.compact
        yield "verify", store.verify
        yield "backup", lambda: store.backup("backup.db")
        yield "erase", lambda: store.erase(table, keys[0])

    def cells(self) -> Doors:
        frame = self.frame.select(pl.int_range(pl.len()).cast(pl.String).alias("key"), pl.exclude(pl.List))
        with cn.Keyspace("cells.db") as keyspace:
            family = keyspace.create_column_family("cells")
            yield "put_frame", lambda: family.put_frame(frame, key="key")
            yield "range_query, of all", lambda: sum(1 for _ in family.range_query())
            yield "to_frame", family.to_frame
            yield "Keyspace.save", lambda: keyspace.save("cells.json")
        yield "Keyspace.load", lambda: cn.Keyspace.load("cells.json").close()

    def commands(self) -> Doors:
        write(self.labels, "labels.csv")
        key = " ".join(map(str, self.keys[1].values()))
        for line in (
            "--help",
            f"infer {self.file}",
            f"validate Row {self.file}",
            f"ingest table {self.file}",
            f"get table {key}",
            "join features labels.csv --at asked -o train.parquet",
            "train features train.parquet --target y -o it.model",
            "score it.model train.parquet -o scores.csv",
            "skew it.model train.parquet",
            "audit",
            "tables",
            f"delete table {key}",
            f"erase table {key}",
            "compact",
            "verify",
            "backup again.db",
            "copy colonnade.db copy.db",
            "cells scan cells --store cells.db",
        ):
            command = [sys.executable, "-m", "colonnade", *line.split()]
            yield (
                f"colonnade {line.split()[0]}",
                lambda c=command: subprocess.run(c, check=True, stdout=subprocess.DEVNULL),
            )
