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
        (".env", "COLONNADE_STOER=a.db", 'did you mean "store"'),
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
