"""The `colonnade` command: finds a subcommand, and turns each error into a message and an exit code."""

import gc
from importlib import import_module
from typing import Any

import click

from colonnade.cli.signals import Signals
from colonnade.errors import ColonnadeError, DataError, did_you_mean

# Each command's module, imported only when that command runs. The order is that of `--help`.
_MODULES = {
    "demo": "demo",
    "infer": "infer",
    "validate": "validate",
    "ingest": "ingest",
    "sync": "sync",
    "apply": "apply",
    "get": "get",
    "join": "join",
    "train": "train",
    "score": "score",
    "skew": "skew",
    "serve": "serve",
    "audit": "audit",
    "predictions": "predictions",
    "quality": "quality",
    "tables": "tables",
    "delete": "remove",
    "erase": "remove",
    "revert": "apply",
    "rename": "apply",
    "drop": "apply",
    "compact": "upkeep",
    "verify": "upkeep",
    "backup": "upkeep",
    "restore": "upkeep",
    "repair": "upkeep",
    "copy": "copy",
    "cells": "cells",
    "completion": "completion",
}
_OBJECTS_PER_COLLECTION = 20_000
_SIGNALS = Signals()


class _Failure(click.ClickException):
    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        self.exit_code = exit_code  # type: ignore[misc]


class _Commands(click.Group):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Run as the whole of a process. Most of its objects are imported code, which is never garbage."""
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        _SIGNALS.listen()
        try:
            return super().__call__(*arguments, **options)
        finally:
            gc.freeze()

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _MODULES:
            command: click.Command = getattr(import_module(f"colonnade.cli.{_MODULES[cmd_name]}"), cmd_name)
            return command
        if not ctx.resilient_parsing:
            ctx.fail(f'no command "{cmd_name}"{did_you_mean(cmd_name, _MODULES)}')
        return None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ColonnadeError as error:
            raise _Failure(str(error), 1 if isinstance(error, DataError) else 2) from error
        except ValueError as error:
            from pydantic_core import ValidationError

            from colonnade.contracts import explain

            if not isinstance(error, ValidationError):
                raise
            raise _Failure(explain(error), 1) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            raise _Failure(str(error), 2) from error
        finally:
            _SIGNALS.exit_if_stopped()


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="colonnade", prog_name="colonnade")
def main() -> None:
    """A feature store in one file: a training row is what serving returned.

    Exit codes: 0 is fine, 1 is data that failed a check, 2 is anything else. A shell shows 130
    after Ctrl-C, and 143 after SIGTERM.
    """
