import sqlite3
from contextlib import closing
from itertools import count

import pytest

from colonnade import FeatureStore
from tests.locations import needs
from tests.servers import S3, Kafka

_serial = count()


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with FeatureStore(tmp_path / "colonnade.db") as opened:
        yield opened


@pytest.fixture(scope="session")
def s3():
    with needs(S3)() as server:
        yield server


@pytest.fixture
def lake(s3, monkeypatch):
    """The URL of an empty prefix on the S3 server."""
    for name, value in s3.settings.items():
        monkeypatch.setenv(name, value)
    return f"s3://lake/test_{next(_serial)}"


@pytest.fixture
def kafka():
    with Kafka() as cluster:
        yield cluster


class Database:
    """An empty database of one kind, written to by its own driver."""

    def __init__(self, kind, request):
        self.kind = kind
        self.time = "text" if kind == "sqlite" else "timestamptz"
        if kind == "postgres":
            self.url = request.getfixturevalue("postgres").url
            self.run(f"create database {(name := f'source_{next(_serial)}')}")
            self.url = f"{self.url.rpartition('/')[0]}/{name}"
        else:
            self.path = request.getfixturevalue("tmp_path") / f"source.{kind}"
            self.url = f"{kind}:///{self.path}"

    def connect(self):
        import duckdb
        import psycopg

        if self.kind == "postgres":
            return psycopg.connect(self.url, autocommit=True)
        if self.kind == "duckdb":
            return duckdb.connect(self.path, config={"autoinstall_known_extensions": False})
        return sqlite3.connect(self.path, isolation_level=None)

    def run(self, *statements):
        with closing(self.connect()) as connection:
            for statement in statements:
                connection.execute(statement)

    def create_payments(self):
        self.run(f'create table payments (id bigint, card text, "at" {self.time}, amount bigint)')

    def insert(self, payments):
        rows = (
            ", ".join("null" if value is None else repr(value) for value in row.values()) for row in payments
        )
        self.run(f"insert into payments values ({'), ('.join(rows)})")


@pytest.fixture(params=[pytest.param("postgres", marks=pytest.mark.service), "sqlite", "duckdb"])
def database(request):
    return Database(request.param, request)


@pytest.fixture
def pg(request):
    return Database("postgres", request)


@pytest.fixture
def lite(request):
    return Database("sqlite", request)


@pytest.fixture
def duck(request):
    return Database("duckdb", request)
