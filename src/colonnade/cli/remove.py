"""`colonnade delete` and `colonnade erase`: the two ways to remove a key."""

import click

from colonnade.cli.options import definitions_option, json_option, store_option
from colonnade.cli.stores import key_argument, open_store, show_written, table_argument, typed_key


@click.command()
@table_argument
@key_argument
@click.option("--event-time", metavar="TIME", help="When the key stopped being true. [default: now]")
@store_option
@definitions_option
@json_option
def delete(
    table_name: str,
    key: tuple[str, ...],
    event_time: str | None,
    store: str | None,
    definitions: str | None,
    as_json: bool,
) -> None:
    """Stop serving KEY. Earlier labels still see its history."""
    from colonnade.cli.definitions import load

    table = load(definitions).table(table_name)
    typed = typed_key(table, key)
    with open_store(store) as features:
        # A delete may be a table's first write, but at a prompt that is a mistyped store or table.
        known = features.read(table, [typed]).answers[0].status != "missing"
        report = features.delete(table, typed, event_time=event_time)
    note = "" if known else "\nThe key had no row. The delete is kept, to stop an older row that comes late."
    show_written(f"{report}{note}", report.to_json(), features, as_json=as_json)


@click.command()
@table_argument
@key_argument
@store_option
@definitions_option
@json_option
def erase(
    table_name: str, key: tuple[str, ...], store: str | None, definitions: str | None, as_json: bool
) -> None:
    """Remove every byte of KEY, for good.

    Its row, its history and its entries in the serving log all go, so past training sets can no longer be
    rebuilt with it. If TABLE is an aggregate, every row that was ever in the group KEY goes. Backups are
    not touched.
    """
    from colonnade.cli.definitions import load

    table = load(definitions).source(table_name)
    with open_store(store) as features:
        report = features.erase(table, typed_key(table, key))
    show_written(str(report), report.to_json(), features, as_json=as_json)
