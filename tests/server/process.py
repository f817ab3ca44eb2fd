"""A real `colonnade serve`, on a free port of 127.0.0.1."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
import psutil

from tests.server import definitions

PATIENCE_S = 120


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen
    url: str
    errors: Path

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    def client(self, **options):
        return httpx2.Client(base_url=self.url, timeout=PATIENCE_S, trust_env=False, **options)

    def complaints(self):
        """Standard error, less the notes on idle tables with which the command starts."""
        return re.sub(r"\A(.*(is past its TTL|has no rows in).*\n)*", "", self.errors.read_text())

    def workers(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "resource_tracker" not in " ".join(child.cmdline())]

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_S)


@contextmanager
def serving(folder, *options, definitions_file=definitions.__file__, **variables):
    command = [sys.executable, "-m", "colonnade", "serve", "--port", "0", "--json"]
    errors = Path(folder) / "server-errors.txt"
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("COLONNADE_")}
    with (
        errors.open("w") as stderr,
        subprocess.Popen(
            [*command, "--definitions", definitions_file, *options],
            cwd=folder,
            env=inherited | {"COLONNADE_STORE": "colonnade.db"} | variables,
            stdout=subprocess.PIPE,
            stderr=stderr,
        ) as process,
    ):
        try:
            announcement = process.stdout.readline()
            assert announcement, errors.read_text()
            yield Server(process, json.loads(announcement)["url"], errors)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(PATIENCE_S)
            process.kill()
