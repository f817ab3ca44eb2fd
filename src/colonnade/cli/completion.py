"""`colonnade completion`: tab completion for a shell."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that gives a shell tab completion.

    \b
    bash, zsh:  eval "$(colonnade completion bash)"
    fish:       colonnade completion fish | source
    """
    click.echo(_SHELLS[shell](ctx.find_root().command, {}, "colonnade", "_COLONNADE_COMPLETE").source())
