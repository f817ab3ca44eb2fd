"""Other programs that use a store's file."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

SELECT = "SELECT count(*) FROM families"
_ATTACH = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
for statement in sys.argv[2].split(";"):
    connection.execute(statement).fetchall()
print("ready", flush=True)
sys.stdin.read()
connection.close()
"""


@contextmanager
def another_process(path, sql=SELECT):
    """Stock SQLite runs some SQL, and keeps the file open until the block ends."""
    command = [sys.executable, "-IS", "-c", _ATTACH, path, sql]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        yield
    assert process.returncode == 0


@contextmanager
def this_process(path, sql=SELECT):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        for statement in sql.split(";"):
            connection.execute(statement).fetchall()
        yield


def glance(path, sql=SELECT):
    with another_process(path, sql):
        pass


def files_of(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir() if not file.name.endswith("-shm")}


def copy_over(source, path):
    """As `cp` does: the same file, with other bytes."""
    shutil.copyfile(source, path)


def move_over(source, path):
    Path(shutil.copyfile(source, f"{path}.new")).replace(path)
