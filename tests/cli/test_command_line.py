import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

import colonnade as cn
from colonnade.cli.main import main
from tests.cli.reference import PAGE, contexts, current_page


def test_the_reference_is_what_the_commands_say():
    assert PAGE.read_text() == current_page(), "run: python -m tests.cli.reference"


def test_every_command_and_option_has_help():
    for context in contexts():
        options = [each for each in context.command.params if isinstance(each, click.Option)]
        assert all(each.help for each in [context.command, *options]), context.command_path


def test_every_command_that_reports_takes_json():
    without = {
        each.info_name for each in contexts() if "as_json" not in {p.name for p in each.command.params}
    }
    assert without <= {"cells", "completion", "demo", "infer", "serve"}


def test_help_loads_no_library_but_click():
    command = [sys.executable, "-X", "importtime", "-m", "colonnade", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert packages & {"click", "pydantic", "pydantic_core", "apsw", "msgspec", "polars", "numpy"} == {
        "click"
    }


def test_the_version_is_the_package_s(cli):
    assert cn.__version__ in cli("--version").output


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_completion_prints_a_script(cli, shell):
    assert "_COLONNADE_COMPLETE" in cli("completion", shell).stdout


def test_a_command_s_name_is_completed():
    typed = {"_COLONNADE_COMPLETE": "bash_complete", "COMP_WORDS": "colonnade ing", "COMP_CWORD": "1"}
    assert CliRunner().invoke(main, prog_name="colonnade", env=typed).output == "plain,ingest\n"
