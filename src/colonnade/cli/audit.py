"""`colonnade audit`: check that training would see what was served."""

import click

from colonnade.cli.options import definitions_option, json_option, show, store_option


@click.command(short_help="Check that training would see what was served.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Replay only the newest N answers.")
@definitions_option
@store_option
@json_option
def audit(limit: int | None, definitions: str | None, store: str | None, as_json: bool) -> None:
    """Replay the serving log through the training join, and report every value that differs.

    Exits 1 if there is a difference, and 2 if features were served and none could be replayed.
    """
    from colonnade import serving
    from colonnade.cli.definitions import load
    from colonnade.cli.stores import open_store

    declared = load(definitions)
    with open_store(store) as opened:
        report = serving.audit(
            opened, tables=declared.sources, feature_sets=declared.feature_sets, limit=limit
        )
    show(str(report), {"clean": report.clean, **vars(report)}, as_json=as_json)
    if not report.clean:
        raise SystemExit(1)
    if report.is_blind:
        raise SystemExit(2)
