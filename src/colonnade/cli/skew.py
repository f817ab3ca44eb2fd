"""`colonnade skew`: compare a file, or what was served, with what a model was trained on."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from colonnade.cli.models import accept_changed_option, contract_option, open_model, trust_option
from colonnade.cli.options import definitions_option, file_options, json_option, show, store_option
from colonnade.errors import UsageError
from colonnade.paths import FilePath

if TYPE_CHECKING:
    from colonnade.model import Model


@click.command(short_help="Find and name how data differs from training.")
@click.argument("model_file", metavar="MODEL", type=click.Path())
@click.argument("file", required=False, type=click.Path())
@click.option("--html", metavar="FILE", help="Also write the report as a page, with a plot of each field.")
@contract_option
@trust_option
@accept_changed_option
@file_options("file")
@definitions_option
@store_option
@json_option
def skew(
    model_file: str, file: FilePath | None, html: str | None, store: str | None, as_json: bool, **opening: Any
) -> None:
    """Find how FILE differs from what MODEL was trained on, and name each cause.

    With no FILE, reads its requests in the store's serving log. Exits 1 if there is a finding, or if clearly
    more rows fail the contract than did in training.
    """
    from colonnade.report import page_on_failure, require_page_name, write_skew_page

    require_page_name(html)
    subject = f"{Path(model_file).name} against {'the serving log' if file is None else Path(str(file)).name}"
    with page_on_failure(html, f"Skew: {subject}"):
        model = open_model(model_file, **opening)
        report = model.skew(_served(model, Path(model_file).stem, store) if file is None else file)
    show(str(report), report.to_json(), as_json=as_json)
    if html is not None:
        write_skew_page(report, html, subject=subject)
        click.echo(f"\nWrote {html}.", err=True)
    if report.failed:
        raise SystemExit(1)


def _served(model: Model, file_name: str, location: str | None) -> list[dict[str, Any]]:
    from colonnade.cli.stores import open_store
    from colonnade.serving.traffic import last_name_of, logged_rows
    from colonnade.store.errors import StoreNotFoundError

    try:
        with open_store(location) as store:
            replaces = file_name if store.served.predictions.versions(file_name) else None
            return logged_rows(store, model, name=last_name_of(store, model) or replaces)
    except StoreNotFoundError as error:
        raise UsageError(f"name a FILE to compare, or a store with a serving log: {error}") from error
