"""`colonnade compact`, `verify`, `backup`, `restore` and `repair`: the care of a whole store."""

from pathlib import Path

import click

from colonnade.cli.options import definitions_option, json_option, show, store_option
from colonnade.cli.stores import (
    command_settings,
    confirm,
    open_store,
    project_option,
    show_written,
    yes_option,
)
from colonnade.errors import PersistenceError


@click.command()
@store_option
@definitions_option
@json_option
def compact(store: str | None, definitions: str | None, as_json: bool) -> None:
    """Merge history, apply retention and give the space back.

    It compacts the tables of the definitions file, with their retention there. With no such file, it
    compacts every table, with the retention of its last write.
    """
    from colonnade.cli.definitions import load

    declared = load(definitions)
    tables = declared.tables if definitions or declared.path.exists() else []
    with open_store(store) as features:
        report = features.compact(*tables)
    show_written(report, features, as_json=as_json)


@click.command()
@store_option
@project_option
@json_option
def verify(store: str | None, as_json: bool) -> None:
    """Check every page, and every current row against history."""
    with open_store(store) as features:
        report = features.verify()
    show(str(report), report.to_json(), as_json=as_json)


@click.command()
@click.argument("file", type=click.Path())
@store_option
@project_option
@json_option
def backup(file: str, store: str | None, as_json: bool) -> None:
    """Write one snapshot of the store to a new FILE.

    It is safe beside writers. FILE is itself a store, and `colonnade restore` puts it back.
    """
    with open_store(store) as features:
        features.backup(file)
    show(f"Backed up to {file}.", {"backup": file}, as_json=as_json)


@click.command()
@click.argument("backup", type=click.Path())
@store_option
@project_option
@yes_option
@json_option
def restore(backup: str, store: str | None, yes: bool, as_json: bool) -> None:
    """Verify BACKUP, and make the store a copy of it.

    What the store holds now is destroyed. The change is atomic, and is refused while the store is open.
    """
    from colonnade.store.engines.url import real_path
    from colonnade.store.restoring import restoring

    location = command_settings(store=store).store
    with restoring(backup, location) as draft:
        _verify_tables(draft)
        restored = _contents(draft)
        target, before = real_path(location), ""
        if target.exists():
            held = _contents(target)
            before = f"\nBefore, it had {held}."
            if not yes:
                confirm(f"This destroys {target}: {held}.\n{backup} has {restored}.", yes=False)
    show(f"Restored {target} from {backup}: {restored}.{before}", {"restored": str(target)}, as_json=as_json)


@click.command()
@store_option
@project_option
@yes_option
@json_option
def repair(store: str | None, yes: bool, as_json: bool) -> None:
    """Give new checksums to a file that another SQLite tool has copied or written.

    The file's structure, its long values and its history are checked first, and each table's current rows
    against that history. If any of those is damaged, nothing is changed.
    """
    from colonnade.store.restoring import repairing

    location = command_settings(store=store).store
    with repairing(location) as draft:
        _verify_tables(draft)
        confirm(
            f"{location} passes every check but its page checksums, and has {_contents(draft)}.\n"
            "New checksums would hide damage to a short value outside a feature table's rows, "
            "so if the disk is in doubt, restore a backup instead.",
            yes=yes,
        )
    show(f"Repaired {location}.", {"repaired": location}, as_json=as_json)


def _verify_tables(path: Path) -> None:
    from colonnade.features import FeatureStore

    with FeatureStore(path) as features:
        features.verify()


def _contents(path: Path) -> str:
    from contextlib import closing
    from datetime import UTC, datetime

    from colonnade.store.engines import open_engine
    from colonnade.store.reserved import INTERNAL_PREFIX

    try:
        with closing(open_engine(path, create=False)) as engine:
            names = [name for name in engine.families() if not name.startswith(INTERNAL_PREFIX)]
            commit = engine.last_commit()
    except PersistenceError:
        return "a file that does not open as a store"
    families = ", ".join(names) or "no tables"
    if commit is None:
        return families
    return (
        f"{families}, up to commit {commit.number} of {datetime.fromtimestamp(commit.time_s, UTC):%F %T} UTC"
    )
