"""Programs that the fault tests run, each in a process of its own."""

import os
import resource
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

from colonnade.store import Column, Keyspace, PersistenceError

NOBODY = 65534


def start(program, *arguments):
    command = [sys.executable, "-m", __spec__.name, program.__name__, *map(str, arguments)]
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True)


def run(program, *arguments):
    """The lines that the program prints."""
    with start(program, *arguments) as process:
        lines = process.stdout.read().splitlines()
    assert process.returncode == 0
    return lines


def essay(number):
    return f"{number} " * (number % 7 * 200)


def write_until_killed(path):
    """Each transaction writes its number to four rows of two families, and is acknowledged on stdout."""
    with Keyspace(path) as school:
        ledger, copies = map(school.get_column_family, ("ledger", "copies"))
        for number in count(ledger.row_count() + 1):
            with school.transaction():
                ledger.put_row(f"{number:08}", {"number": number})
                for key in "abc":
                    copies.put_row(key, {"number": number, "essay": essay(number)})
            print(number, flush=True)
            if number % 10 == 0:
                school.compact()


def write_and_die(path, first, count):
    """Commit some rows one by one, and die with them in the log."""
    school = Keyspace(path)
    grades = school.get_column_family("grades")
    for number in range(int(first), int(first) + int(count)):
        grades.put_row(f"{number:04}", {"math": number, "note": f"note {number:04}" * 20})
    os._exit(0)


def add_one(school, times):
    counters = school.get_column_family("counters")
    for _ in range(times):
        with school.transaction():
            counters.put("total", Column("n", counters.get_row("total")["n"] + 1))
        # Outside a transaction, a put must still not undo another's put to the same row.
        counters.put("wide", Column(os.urandom(8).hex(), True))


def count_in_threads(path, threads, times):
    with Keyspace(path) as school, ThreadPoolExecutor(int(threads)) as pool:
        list(pool.map(add_one, [school] * int(threads), [int(times)] * int(threads)))


def create_own_family(path):
    with Keyspace(path) as school:
        school.create_column_family(str(os.getpid()))


def in_child(action):
    """Fork, run `action` in the child, and return a function that waits for it to succeed."""
    if pid := os.fork():
        return lambda: _require_success(pid)
    try:
        action()
    except BaseException:  # noqa: BLE001 - the child must never return into the parent's code
        traceback.print_exc()
        os._exit(1)
    sys.stdout.flush()
    os._exit(0)


def _require_success(pid):
    assert os.waitpid(pid, 0)[1] == 0


def count_across_forks(path, children, times):
    """Fork while a thread is writing, and close the parent's keyspace while the children still write."""
    school = Keyspace(path)
    busy = threading.Thread(target=add_one, args=(school, int(times)))
    busy.start()
    waits = [in_child(lambda: add_one(school, int(times))) for _ in range(int(children))]
    busy.join()
    school.close()
    for wait in waits:
        wait()


def fork_inside_a_transaction(path):
    with Keyspace(path) as school, Keyspace() as in_memory:
        counters, private = school.get_column_family("counters"), in_memory.create_column_family("private")
        with school.transaction():
            counters.put("total", Column("n", 1))
            in_child(lambda: report(counters.row_count, lambda: Keyspace(path), school.column_family_names))()
        in_child(lambda: print(private.put("child", Column("n", 1))))()
        print(private.row_count())


def report(*attempts):
    for attempt in attempts:
        try:
            attempt()
        except PersistenceError as error:
            print(error)
        else:
            print("no error")


def write_to_a_full_disk(path, save_file):
    """A limit on file size fails writes as a full disk does, and needs no privileges."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with Keyspace(path) as school:
        grades = school.get_column_family("grades")
        unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, unlimited[1]))

        def carry_on_after_a_failure():
            with school.transaction():
                grades.put("before", Column("math", 1))
                report(lambda: grades.put_row("huge", dict.fromkeys("abc", bytes(2**24))))
                grades.put("after", Column("math", 1))

        report(
            lambda: grades.put("big", Column("essay", bytes(100_000))),
            carry_on_after_a_failure,
            lambda: school.save(save_file),
            lambda: school.compact(grace=0),
        )
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        grades.put("later", Column("math", 1))


def write_to_a_read_only_folder(folder):
    os.chdir(folder)
    with Keyspace() as in_memory:
        # Modules load on first use, and after the change of user they may be out of reach.
        in_memory.save("warm.json")
        Keyspace("school.db").close()
        Path.cwd().chmod(0o555)
        if os.geteuid() == 0:
            os.seteuid(NOBODY)
        report(
            lambda: Keyspace("school.db").create_column_family("clubs"),
            lambda: Keyspace("new.db"),
            lambda: in_memory.save("school.json"),
        )


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
