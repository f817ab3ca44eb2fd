"""The page docs/commands.md, made from the commands. `python -m tests.cli.reference` rewrites it."""

from pathlib import Path

import click

from colonnade.cli.main import main

PAGE = Path(__file__).parents[2] / "docs" / "commands.md"
HEADING = "# Commands\n\nThis is each command's `--help`. [Settings](cli.md) has what they share.\n"


def contexts(command=main, name="colonnade", parent=None):
    context = click.Context(command, parent, name, terminal_width=100, **command.context_settings)
    if parent:
        yield context
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            yield from contexts(command.get_command(context, each), each, context)


def current_page():
    sections = (f"\n## {each.command_path}\n\n```text\n{each.get_help()}\n```\n" for each in contexts())
    return HEADING + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(current_page())
