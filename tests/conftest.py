import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from colonnade.cli.main import main
from colonnade.testing import FakeClock
from tests.servers import cloud_settings, free_ports

pytest_plugins = ["tests.locations"]

untimed = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow], "stateful_step_count": 20}
settings.register_profile("quick", max_examples=100, derandomize=True, database=None, **untimed)
settings.register_profile("thorough", max_examples=2000, derandomize=False, **untimed)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--full", action="store_true", help="run the fault and parity tests at their full counts"
    )


def is_whole_suite(config):
    options = config.option
    return not (options.file_or_dir or options.keyword or options.markexpr or options.collectonly)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    return min(os.cpu_count(), 4) if is_whole_suite(config) else 0


def pytest_configure(config):
    if not is_whole_suite(config) and (coverage := config.pluginmanager.get_plugin("_cov")):
        coverage.options.cov_fail_under = 0
        coverage.options.cov_report.clear()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("REQUIRE_SERVICES") and item.get_closest_marker("service"):
        report.outcome, report.longrepr = "failed", f"REQUIRE_SERVICES is set. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def no_cloud():
    """No test reaches a real bucket or a real login: unless it starts an S3 server, S3 is a closed port."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
            patch.delenv(name)
        for name, value in cloud_settings(*free_ports(1)).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which docs/internals/contributing.md describes."""
    folder = os.environ.get("PUBLIC_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set PUBLIC_DATA to the folder of public data sets")
    return Path(folder)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `colonnade ...` in an empty folder. An error that would print a traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("COLONNADE_")]:
        monkeypatch.delenv(name)

    def run(*arguments, input=None):
        return CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)

    return run


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*quiet, "--disable-gpu"])
