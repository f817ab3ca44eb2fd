"""`colonnade serve`: features and scores over HTTP."""

from __future__ import annotations

import atexit
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from colonnade.cli.models import accept_changed_option, open_model, trust_option
from colonnade.cli.options import definitions_option, json_option, store_option
from colonnade.cli.stores import place_of, store_of
from colonnade.errors import ColonnadeError, UsageError

if TYPE_CHECKING:
    from colonnade.model import Model
    from colonnade.server import App
    from colonnade.settings import Settings

_IDLE = {
    "empty": 'Table "{name}" has no rows in {store}; add some with `colonnade ingest`.',
    "expired": 'Every row of table "{name}" is past its TTL, so its features are null; ingest newer rows.',
}


@click.command(short_help="Serve features and scores over HTTP.", context_settings={"allow_extra_args": True})
@click.option(
    "--host",
    metavar="ADDRESS",
    help="The address to listen on. Any but this machine's own needs COLONNADE_TOKEN. [default: 127.0.0.1]",
)
@click.option("--port", type=int, metavar="N", help="The port, or 0 for any free one. [default: 8000]")
@click.option("--workers", type=int, metavar="N", help="How many processes answer. [default: 1]")
@click.option(
    "--model",
    "model_files",
    type=click.Path(),
    metavar="[NAME=]FILE",
    multiple=True,
    help="A model to serve, at /models/NAME/score. Repeat it for more. [default NAME: the file's stem]",
)
@click.option(
    "--shadow",
    "shadow_files",
    metavar="NAME=FILE",
    multiple=True,
    help="A model that is scored and logged beside the one of that name, and never answers.",
)
@click.option(
    "--reload",
    is_flag=True,
    default=None,
    help="Load the definitions and the models again when their files change.",
)
@trust_option
@accept_changed_option
@definitions_option
@store_option
@json_option
def serve(
    model_files: tuple[str, ...],
    shadow_files: tuple[str, ...],
    trust: tuple[str, ...],
    accept_changed: tuple[str, ...],
    as_json: bool,
    **flags: Any,
) -> None:
    """Serve the tables, aggregates, feature sets and models over HTTP, until Ctrl-C or SIGTERM.

    COLONNADE_TOKEN guards reading, and COLONNADE_WRITE_TOKEN guards writing. Open the address in a browser to
    see the endpoints, the tables' freshness and each model's skew.
    """
    from colonnade.server import create_app
    from colonnade.server.runner import claim_address, run
    from colonnade.settings import Settings

    for extra in click.get_current_context().args:
        raise click.UsageError(f"serve takes only options; if {extra} is a model, write --model {extra}")
    models, shadows = _by_name(model_files), _by_name(shadow_files)
    if len(models) == len(shadows) == 1 and "=" not in shadow_files[0]:
        shadows = dict(zip(models, shadows.values(), strict=True))
    settings = claim_address(Settings(**flags, models=models or None, shadows=shadows or None))
    opener = partial(
        open_model, definitions=str(settings.definitions), trust=trust, accept_changed=accept_changed
    )
    # Once here, so that a mistake is a message from this command and not a crash in each worker.
    with store_of(settings) as store:
        app = create_app(store, settings=settings, **_to_serve(settings, opener, is_start=True))
        for name, state in app.idle_tables().items():
            click.echo(_IDLE[state].format(name=name, store=place_of(store)), err=True)
    run(partial(_in_worker, settings, opener), settings, announce=partial(_announce, as_json=as_json))
    # Workers that close the file at the same moment each leave its write-ahead log to the other.
    with suppress(ColonnadeError), store_of(settings) as store:
        if store.is_file:
            store.tables()


def _in_worker(settings: Settings, opener: Callable[[str], Model]) -> App:
    from colonnade.cli.reloading import Reloader
    from colonnade.server import create_app

    store = store_of(settings)
    atexit.register(store.close)  # The last to close it folds the write-ahead log into the one file.
    files = [settings.definitions, *settings.models.values(), *settings.shadows.values()]
    reloader = Reloader(files, settings.definitions.parent)
    app = create_app(store, settings=settings, **_to_serve(settings, opener))

    def reload() -> None:
        app.reload(**(served := _to_serve(settings, opener)))
        versions = [f"{name} is {model.version}" for name, model in served["models"].items()]
        versions += [f"the shadow of {name} is {model.version}" for name, model in served["shadows"].items()]
        click.echo("; ".join(["the new files were loaded", *versions]), err=True)

    if settings.reload:
        reloader.start(reload, app.reload_failed)
    return app


def _to_serve(
    settings: Settings, opener: Callable[[str], Model], *, is_start: bool = False
) -> dict[str, Any]:
    """The arguments of `App.reload`, from the files. On a reload, a shadow with no file is retired."""
    from colonnade.cli.definitions import Definitions
    from colonnade.cli.reloading import stamp_of

    models = {name: opener(str(file)) for name, file in settings.models.items()}
    shadows = {
        name: opener(str(file)) for name, file in settings.shadows.items() if is_start or stamp_of(file)
    }
    served: dict[str, Any] = {"models": models, "shadows": shadows}
    declared = Definitions(settings.definitions)
    # A model with a plain contract carries all that it needs.
    are_plain = models and not any(model.feature_set for model in models.values())
    if are_plain and "definitions" not in settings.model_fields_set and not declared.path.exists():
        return served
    if not (models or declared.tables or declared.feature_sets):
        raise UsageError(f"there is nothing to serve; declare a Table in {declared.path}, or give --model")
    return served | {"tables": declared.sources, "feature_sets": declared.feature_sets}


def _by_name(given: tuple[str, ...]) -> dict[str, str]:
    files = {}
    for each in given:
        name, _, file = each.partition("=")
        if not file or Path(each).exists():
            name, file = Path(each).stem, each
        if name in files:
            raise UsageError(f'two models would both be served as "{name}"; name one, as in other={file}')
        files[name] = file
    return files


def _announce(url: str, *, as_json: bool) -> None:
    click.echo(json.dumps({"url": url}) if as_json else f"Serving on {url} (Ctrl-C stops it)")
