"""`colonnade quality`: judge logged predictions by their outcomes."""

from collections.abc import Callable
from typing import Any

import click

from colonnade.cli.options import definitions_option, json_option, show, store_option
from colonnade.errors import UsageError

OUTCOME_OPTIONS = {
    "after": ("SPAN", "How long after a prediction its outcome is due, such as 60d. Newer ones wait."),
    "default": ("VALUE", "The outcome if none has come by then."),
    "since": ("TIME", "Only predictions from this time, or from this long ago, such as 7d."),
    "until": ("TIME", "Only predictions before this time."),
}


def outcome_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, (metavar, words) in reversed(OUTCOME_OPTIONS.items()):
        click.option(f"--{name}", metavar=metavar, help=words)(command)
    return command


def outcomes_named(name: str, definitions: str | None) -> Any:
    """A table, or a variable that holds a view of one with its key renamed."""
    from colonnade.cli.definitions import load

    found = load(definitions).joinable(name)
    if not isinstance(found, list) or len(found) > 1:
        raise UsageError(f'"{name}" cannot hold outcomes; name one table')
    return found[0]


@click.command(short_help="Judge a live model by its outcomes.")
@click.argument("name")
@click.argument("outcomes")
@click.option("--target", required=True, metavar="FIELD", help="The field of OUTCOMES that was predicted.")
@click.option(
    "--by",
    type=click.Choice(["hour", "day", "week", "month"]),
    default="day",
    show_default=True,
    help="The period.",
)
@outcome_options
@click.option(
    "--tolerance",
    type=float,
    default=0.1,
    show_default=True,
    metavar="SHARE",
    help="How much a model's error may grow before that is a fall.",
)
@click.option("--html", metavar="FILE", help="Also write the report as a page, with plots.")
@definitions_option
@store_option
@json_option
def quality(
    name: str,
    outcomes: str,
    html: str | None,
    definitions: str | None,
    store: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Compare the predictions that were logged under NAME with the table OUTCOMES, by period and version.

    Exits 1 if the live version has fallen by too much for chance.
    """
    from colonnade.cli.stores import open_store
    from colonnade.report import page_on_failure, require_page_name, write_quality_page
    from colonnade.serving.quality import quality

    require_page_name(html)
    with page_on_failure(html, f"Quality: {name}"), open_store(store) as opened:
        report = quality(opened, name, outcomes_named(outcomes, definitions), **options)
    show(str(report), report.to_json(), as_json=as_json)
    if html is not None:
        write_quality_page(report, html)
        click.echo(f"\nWrote {html}.", err=True)
    if report.failed:
        raise SystemExit(1)
