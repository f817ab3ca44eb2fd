import re
from pathlib import Path

import pytest

import colonnade as cn

pytestmark = pytest.mark.usefixtures("cli")


def test_flags_beat_variables_beat_dotenv_beat_pyproject(monkeypatch):
    assert cn.Settings().store == "colonnade.db"
    Path("pyproject.toml").write_text('[tool.colonnade]\nstore = "project.db"')
    assert cn.Settings().store == "project.db"
    Path(".env").write_text("OTHER_TOOL=1\nCOLONNADE_STORE=dotenv.db")
    assert cn.Settings().store == "dotenv.db"
    monkeypatch.setenv("COLONNADE_STORE", "variable.db")
    assert cn.Settings(store=None).store == "variable.db"
    assert cn.Settings(store="flag.db").store == "flag.db"


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        (".env", "COLONNADE_PORT=eighty", "port: 'eighty' .*COLONNADE_PORT"),
        (".env", "COLONNADE_STOER=a.db", "did you mean COLONNADE_STORE"),
        ("pyproject.toml", "[tool.colonnade]\nprot = 1", 'did you mean "port"'),
        ("pyproject.toml", "[tool.colonnade", "not valid TOML"),
    ],
)
def test_a_bad_setting_is_named_with_its_variable(file, text, said):
    Path(file).write_text(text)
    with pytest.raises(cn.ColonnadeError, match=said):
        cn.Settings()


def test_a_missing_setting_is_named_with_its_variable():
    class Mine(cn.Settings):
        bucket: str

    with pytest.raises(cn.ColonnadeError, match="bucket is missing; set COLONNADE_BUCKET"):
        Mine()


def test_secrets_are_not_shown():
    assert "hunter2" not in repr(cn.Settings(store="postgresql://me:hunter2@db/x", token="hunter2" * 4))


def test_every_setting_is_in_the_manual():
    page = (Path(__file__).parents[1] / "docs" / "cli.md").read_text()
    assert set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) == set(cn.Settings.model_fields)


@pytest.mark.parametrize("in_dotenv", [False, True])
@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("COLONNADE_WRITE_TOKEN", "", "COLONNADE_WRITE_TOKEN is empty"),
        ("COLONNADE_TOKEN", "", "COLONNADE_TOKEN is empty"),
        ("COLONNADE_STORE", "", "COLONNADE_STORE is empty"),
        ("COLONNADE_WRITETOKEN", "hunter2", "did you mean COLONNADE_WRITE_TOKEN"),
        ("COLONNADE_WRITETOKEN", "", "did you mean COLONNADE_WRITE_TOKEN"),
        ("COLONADE_WRITE_TOKEN", "hunter2", "did you mean COLONNADE_WRITE_TOKEN"),
        ("COLONNADE_PASSWORD", "hunter2", "COLONNADE_PASSWORD is not a setting"),
    ],
)
def test_an_empty_or_misspelt_variable_stops_the_server(cli, monkeypatch, variable, value, said, in_dotenv):
    if in_dotenv:
        Path(".env").write_text(f"{variable}={value}")
    else:
        monkeypatch.setenv(variable, value)
    result = cli("serve", "--port", 0)
    assert result.exit_code == 2
    assert said in result.output
    assert "hunter2" not in result.output


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        (".env", "A=1\nCOLONNADE_WRITE_TOKEN hunter2", "line 2: write a setting as NAME=value"),
        (".env", "COLONNADE_WRITE_TOKEN:hunter2", "line 1: write a setting as NAME=value"),
        (".env", "COLONNADE_WRITE_TOKEN=${NEVER_SET}", "is empty"),
        ("pyproject.toml", '[tool.colonade]\nwrite_token = "hunter2"', "did you mean [tool.colonnade]"),
        ("pyproject.toml", '[tool.colonnade]\nwrite-token = "hunter2"', 'did you mean "write_token"'),
        ("pyproject.toml", '[tool.colonnade]\nwrite_token = ""', "cannot be blank"),
    ],
)
def test_a_token_that_a_file_fails_to_give_stops_the_server(cli, file, text, said):
    Path(file).write_text(text)
    output = cli("serve", "--port", 0).output
    assert said in output
    assert "hunter2" not in output


def test_a_token_behind_a_byte_order_mark_is_read():
    Path(".env").write_text("COLONNADE_TOKEN=hunter2", encoding="utf-8-sig")
    assert cn.Settings().token.get_secret_value() == "hunter2"


def test_the_variables_of_a_kubernetes_service_are_no_misspellings(monkeypatch):
    monkeypatch.setenv("COLONNADE_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("COLONNADE_DB_PORT", "tcp://127.0.0.1:5432")
    monkeypatch.setenv("COLONNADE_DB_PORT_5432_TCP_PROTO", "tcp")
    assert cn.Settings().host == "127.0.0.1"


FEATURES = """
from datetime import date
import colonnade as cn

class Shop(cn.Contract):
    shop: str
    day: date

shops = cn.Table("shops", Shop, key="shop", event_time="day")
"""


def lay_out(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("definitions", "files", "store"),
    [
        ("proj/features.py", {}, "proj/colonnade.db"),
        ("proj/features.py", {"proj/.env": "COLONNADE_STORE=own.db"}, "proj/own.db"),
        ("proj/src/features.py", {"proj/pyproject.toml": "[tool.colonnade]\nstore='own.db'"}, "proj/own.db"),
        (
            "proj/features.py",
            {"proj/.env": "COLONNADE_STORE=own.db", "here/.env": "COLONNADE_STORE=other.db"},
            "proj/own.db",
        ),
        ("proj/features.py", {".env": "COLONNADE_STORE=other.db"}, "proj/colonnade.db"),
        ("shared/features.py", {"here/.env": "COLONNADE_STORE=own.db"}, "here/own.db"),
        ("here/src/features.py", {}, "here/colonnade.db"),
    ],
)
def test_definitions_bring_their_project_s_store(cli, tmp_path, monkeypatch, definitions, files, store):
    lay_out({definitions: FEATURES, "here/shops.csv": "shop,day\na,2024-01-01\n", **files})
    monkeypatch.chdir("here")
    flag = "--definitions", f"../{definitions}"
    assert f"Store: {tmp_path / store}" in cli("ingest", "shops", "shops.csv", *flag).output
    assert "2024-01-01" in cli("get", "shops", "a", *flag).output
    assert "2024-01-01" in cli("get", f"../{definitions}:shops", "a").output
    assert "shops" in cli("tables", *flag).output
    assert list(tmp_path.rglob("*.db")) == [tmp_path / store]


def test_a_store_given_by_flag_or_variable_is_found_from_the_current_folder(monkeypatch):
    lay_out({"proj/.env": "COLONNADE_STORE=own.db\nCOLONNADE_PORT=9"})
    monkeypatch.setenv("COLONNADE_DEFINITIONS", "proj/features.py")
    assert (cn.Settings(store="flag.db").store, cn.Settings().port) == ("flag.db", 9)
    monkeypatch.setenv("COLONNADE_STORE", "variable.db")
    assert cn.Settings().store == "variable.db"
