"""A location that is wrong gets a clear error, and its password is in no message."""

import subprocess
import sys
import traceback
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colonnade.errors import PersistenceError, UsageError
from colonnade.store.engines import open_engine
from colonnade.store.engines.url import ServerUrl, redacted
from colonnade.store.engines.valkey import nodes
from tests.servers import HOST, free_ports

SECRET = "hunter2"


def refusal(location, kind):
    """All that a traceback would show of the error."""
    with pytest.raises(kind) as caught:
        open_engine(location)
    shown = "".join(traceback.format_exception(caught.value))
    assert SECRET not in shown
    return shown


@pytest.fixture
def nowhere():
    return f"{HOST}:{free_ports(1)[0]}"


@given(st.text(":/?#@&=%[] \nx", max_size=4), st.sampled_from(["", "ada"]))
def test_a_password_of_any_spelling_is_hidden(odd, user):
    assert redacted(f"valkey://{user}:{SECRET}{odd}{SECRET}@db:1/0") == f"valkey://{user}:***@db:1/0"


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("loans.db", "loans.db"),
        ("postgresql://db:5432/loans", "postgresql://db:5432/loans"),
        ("valkey://hunter2@db", "valkey://***@db"),
        (
            "postgresql://db/x?password=hun@ter2&sslmode=require",
            "postgresql://db/x?password=***&sslmode=require",
        ),
        ("postgresql://db/x?sslpassword=hunter2", "postgresql://db/x?sslpassword=***"),
    ],
)
def test_only_what_may_be_a_password_is_hidden(location, shown):
    assert redacted(location) == shown


def test_a_backup_to_a_server_is_refused_without_its_password():
    with closing(open_engine(None)) as engine, pytest.raises(UsageError, match=r"ada:\*\*\*@db.*not a file"):
        engine.backup(f"postgresql://ada:{SECRET}@db")


def test_the_keyspace_is_taken_out_and_other_options_are_kept():
    url = ServerUrl.parse(f"PostgreSQL://ada:{SECRET}@db/x?sslmode=require&keyspace=risk&port=1")
    assert (url.keyspace, url.for_driver) == (
        "risk",
        f"postgresql://ada:{SECRET}@db/x?sslmode=require&port=1",
    )
    assert SECRET not in repr(url)


@pytest.mark.parametrize("scheme", ["postgresql", "valkey"])
class TestMistakes:
    def test_a_server_that_is_not_there_is_named(self, scheme, nowhere):
        assert f"ada:***@{nowhere}" in refusal(f"{scheme}://ada:{SECRET}@{nowhere}", PersistenceError)

    @pytest.mark.parametrize("odd", "@/?#[")
    def test_a_password_that_is_not_encoded_gets_the_fix(self, scheme, nowhere, odd):
        assert "percent-encode" in refusal(f"{scheme}://ada:{SECRET}{odd}{SECRET}@{nowhere}", UsageError)

    def test_an_unknown_option_is_refused(self, scheme, nowhere):
        assert "address" in refusal(f"{scheme}://ada:{SECRET}@{nowhere}?keyspase=risk", UsageError)

    @pytest.mark.parametrize("name", ["", "Risk", 'a"b', "{a}", "x" * 64])
    def test_a_keyspace_is_a_plain_name(self, scheme, nowhere, name):
        assert "cannot name a keyspace" in refusal(f"{scheme}://{nowhere}?keyspace={name}", UsageError)


def test_a_name_in_the_path_is_not_taken_for_a_valkey_keyspace(nowhere):
    assert "?keyspace=name" in refusal(f"valkey://{nowhere}/loans", UsageError)


@pytest.mark.parametrize("scheme", ["valkeys", "rediss"])
def test_tls_checks_the_name_on_the_certificate(scheme, nowhere):
    connection_class, options, _ = nodes._parse(ServerUrl.parse(f"{scheme}://{nowhere}"), 1.0)
    assert connection_class(**options).check_hostname


def test_a_stray_percent_sign_gets_the_fix(nowhere):
    assert "%25" in refusal(f"postgresql://ada:{SECRET}%zz@{nowhere}", UsageError)


@pytest.mark.service
@pytest.mark.parametrize("name", ["postgres", "valkey"])
def test_a_wrong_password_is_said_to_be_wrong(request, name):
    server = request.getfixturevalue(name)
    assert (
        "password" in refusal(server.url.replace(server.password, SECRET), PersistenceError).splitlines()[-1]
    )


@pytest.mark.parametrize(
    ("module", "use", "extra"),
    [
        ("psycopg", "cn.Keyspace('postgresql://' + at)", "postgres"),
        ("valkey", "cn.Keyspace('valkey://' + at)", "valkey"),
        ("valkey", "cn.FeatureStore(online='valkey://' + at).engine", "valkey"),
        (
            "distributed",
            "from colonnade.features.join.cluster import *; dask_executor(at).__enter__()",
            "dask",
        ),
    ],
)
def test_a_missing_extra_is_named_with_its_install_command(module, use, extra, nowhere):
    program = f"import sys; sys.modules[{module!r}] = None; import colonnade as cn; at = {nowhere!r}; {use}"
    last_line = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr.strip()
    assert last_line.endswith(f'pip install ".[{extra}]"')
