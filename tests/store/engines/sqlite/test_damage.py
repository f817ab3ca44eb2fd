"""Whatever a database file holds, a read gives the right answer or `PersistenceError`."""

import random
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from colonnade.store import Column, Keyspace, PersistenceError
from colonnade.store.engines import open_engine
from tests.store import others, processes
from tests.store.model import contents_of, outcome

PAGE = 4096
KEYS = [f"{number:04}" for number in range(300)]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A file with inner pages, leaves, values that span pages, tombstones, blobs and free pages."""
    path = tmp_path_factory.mktemp("whole") / "school.db"
    dice = random.Random(0)
    with Keyspace(path) as school, school.transaction():
        grades = school.create_column_family("grades")
        for number, key in enumerate(KEYS):
            grades.put_row(key, {"math": number, "scan": dice.randbytes(200 if number % 50 else 10_000)})
        grades.delete_column("0007", "math")
        grades.delete_row("0050")
    with closing(open_engine(path)) as engine:
        engine.append(engine.families()["grades"], dice.randbytes(5000), dice.randbytes(10_000))
    return path.read_bytes()


def read_everything(path, content, *, untouched=True):
    """Each answer, or the name of its error, and then the outcome of `verify`."""
    path.write_bytes(content)
    try:
        school = Keyspace(path)
    except PersistenceError:
        assert path.read_bytes() == content or not untouched
        return [], "PersistenceError"

    def grades():
        return school.get_column_family("grades")

    with school, closing(open_engine(path)) as engine:
        reads = [
            school.column_family_names,
            lambda: contents_of(grades()),
            lambda: list(grades().range_query(reverse=True)),
            lambda: grades().get_rows(KEYS),
            *(lambda key=key: grades().get_row(key) for key in KEYS[::10]),
            lambda: engine.entries(engine.families().get("grades", 0)),
            lambda: engine.read_blobs(engine.families().get("grades", 0), [1]),
        ]
        answers, verdict = list(map(outcome, reads)), outcome(school.verify)
        outcome(lambda: grades().put("0150", Column("math", 0)))
        return answers, verdict


def judged(path, content, right, **options):
    answers, verdict = read_everything(path, content, **options)
    if any(
        answer not in ("PersistenceError", expected) for answer, expected in zip(answers, right, strict=False)
    ):
        return "wrong, and verify says so" if verdict else "wrong"
    if verdict is None:
        return "harmless" if answers == right else "refused, and verify is silent"
    return "refused"


def with_page(content, number, page):
    return content[: number * PAGE] + page + content[(number + 1) * PAGE :]


def flip(content, dice):
    at = dice.randrange(dice.choice([100, len(content), len(content)]))
    return content[:at] + bytes([content[at] ^ 1 << dice.randrange(8)]) + content[at + 1 :]


def cut(content, dice):
    return content[: dice.randrange(0, len(content), dice.choice([1, PAGE]))]


def zero(content, dice):
    return with_page(content, dice.randrange(len(content) // PAGE), bytes(PAGE))


def misplace(content, dice):
    source, target = dice.sample(range(len(content) // PAGE), 2)
    return with_page(content, target, content[source * PAGE : (source + 1) * PAGE])


def test_flips_cuts_and_zeroed_pages_never_give_a_wrong_answer(whole, path, full):
    dice, (right, _) = random.Random(0), read_everything(path, whole)
    harms = dice.choices([flip, flip, cut, zero], k=1000 if full else 40)
    verdicts = Counter(judged(path, harm(whole, dice), right) for harm in harms)
    print(verdicts)
    assert "refused" in verdicts
    assert verdicts.keys() <= {"refused", "harmless"}


def test_damage_is_still_refused_after_another_tool_has_checkpointed_a_crashed_store(whole, tmp_path, full):
    crashed = tmp_path / "crashed.db"
    crashed.write_bytes(whole)
    processes.run(processes.write_and_die, crashed, 100, 60)
    others.glance(crashed)
    content, log = crashed.read_bytes(), (tmp_path / "crashed.db-wal-kept").read_bytes()
    dice, (right, verdict) = random.Random(0), read_everything(crashed, content)
    assert (verdict, "PersistenceError" in right) == (None, False)
    verdicts = Counter()
    for number, harm in enumerate(dice.choices([flip, flip, cut, zero], k=1000 if full else 20)):
        (tmp_path / f"{number}.db-wal-kept").write_bytes(log)
        verdicts[judged(tmp_path / f"{number}.db", harm(content, dice), right, untouched=False)] += 1
        for file in tmp_path.iterdir():
            file.unlink()
    print(verdicts)
    assert "refused" in verdicts
    assert verdicts.keys() <= {"refused", "harmless"}


def test_no_page_can_be_zeroed_unnoticed_although_zeros_pass_the_page_checksum(whole, path):
    right, _ = read_everything(path, whole)
    verdicts = {
        judged(path, with_page(whole, number, bytes(PAGE)), right) for number in range(len(whole) // PAGE)
    }
    assert verdicts <= {"refused", "harmless"}


def test_verify_finds_a_valid_page_in_the_wrong_place(whole, path, full):
    dice, (right, _) = random.Random(0), read_everything(path, whole)
    verdicts = Counter(judged(path, misplace(whole, dice), right) for _ in range(1000 if full else 30))
    print(verdicts)
    assert verdicts.keys() <= {"refused", "harmless", "wrong, and verify says so"}


@pytest.mark.parametrize("step", [-1, 1])
def test_a_leaf_in_the_wrong_place_gives_no_key_another_row_and_no_scan_disorder(path, step):
    with closing(open_engine(path)) as engine:
        family = engine.create_family("rows")
        engine.write(family, [(key, f"<{key}>".encode() * 40) for key in KEYS])
    whole = path.read_bytes()
    pages = [whole[at : at + PAGE] for at in range(0, len(whole), PAGE)]
    leaves = [number for number, page in enumerate(pages) if page[0] == 10 and b"><" in page]
    for target, source in zip(leaves[2:-2], leaves[2 + 2 * step :], strict=False):
        path.write_bytes(with_page(whole, target, pages[source]))
        with closing(open_engine(path)) as engine:
            for key in KEYS:
                right = None, f"<{key}>".encode() * 40
                assert outcome(engine.read, family, key) in ("PersistenceError", *right)
                for found in (
                    outcome(engine.read_many, family, [key]),
                    outcome(engine.read_across, [(family, key)]),
                ):
                    assert found == "PersistenceError" or found[0] in right
            for reverse in (False, True):
                scanned = outcome(list, engine.scan(family, reverse=reverse))
                if scanned != "PersistenceError":
                    keys = [key for page in scanned for key, _ in page]
                    assert keys == sorted(set(keys), reverse=reverse)


def test_verify_reads_the_disk_and_not_its_cache(whole, path):
    path.write_bytes(whole)
    with Keyspace(path) as school:
        school.verify()
        path.write_bytes(whole.replace(b"math", b"moth", 1))
        with pytest.raises(PersistenceError, match="is damaged"):
            school.verify()


def another_programs_database(path, _whole):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE families (name)")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path, _: path.write_bytes(b""), "is an empty file; remove it"),
        (lambda path, _: path.write_bytes(b"\x80"), "not a Colonnade store"),
        (lambda path, _: path.write_text("name,math\n" * 1000), "not a Colonnade store"),
        (another_programs_database, "not a Colonnade store"),
        (
            lambda path, whole: path.write_bytes(whole[:63] + b"\3" + whole[64:]),
            "has format 3.*upgrade Colonnade",
        ),
        (lambda path, whole: path.write_bytes(whole[:20] + b"\0" + whole[21:]), "checksums are off"),
        (lambda path, whole: path.write_bytes(whole[:-1]), "ends inside a page"),
    ],
)
def test_a_file_that_is_not_ours_or_is_newer_is_refused_and_left_untouched(whole, path, make, message):
    make(path, whole)
    before = path.read_bytes(), path.stat().st_mtime_ns
    with pytest.raises(PersistenceError, match=message):
        Keyspace(path)
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before
    assert list(path.parent.iterdir()) == [path]
