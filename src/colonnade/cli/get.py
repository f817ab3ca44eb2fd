"""`colonnade get`: one key's row, now or at an earlier time."""

from typing import Any

import click

from colonnade.cli.options import definitions_option, hindsight_option, json_option, show, store_option
from colonnade.cli.stores import key_argument, open_store, table_argument, typed_key
from colonnade.errors import UsageError


@click.command()
@table_argument
@key_argument
@click.option("--as-of", metavar="TIME", help="A date or an instant, as in 2024-01-31 or 2024-01-31T09:30Z.")
@click.option("--explain", is_flag=True, help="Say which write won and why, or which events counted.")
@hindsight_option
@store_option
@definitions_option
@json_option
def get(
    table_name: str,
    key: tuple[str, ...],
    as_of: str | None,
    explain: bool,
    hindsight: bool | None,
    store: str | None,
    definitions: str | None,
    as_json: bool,
) -> None:
    """Print the row that TABLE, which may be an aggregate, serves for KEY.

    A composite key is one value per field, in declared order. Having no row is an answer, not an error: it
    prints whether the key is missing, expired or deleted.
    """
    from colonnade.cli.definitions import load
    from colonnade.contracts import cells_of
    from colonnade.phrases import aligned

    table = load(definitions).source(table_name)
    typed = typed_key(table, key)
    with open_store(store) as features:
        if explain:
            explanation = features.explain(table, typed, as_of=as_of, hindsight=hindsight)
            show(str(explanation), explanation.to_json(), as_json=as_json)
            return
        if as_of is None and not hindsight:
            status, row = features.read(table, [typed]).answers[0][:2]
        else:
            past = features.explain(table, typed, as_of=as_of, hindsight=hindsight)
            if past.caution:
                raise UsageError(past.caution)
            status, row = past.status, past.row
    if row is None:
        text = f'{table.name}, key "{" ".join(key)}": no row ({status}); --explain says why'
        show(text, {"status": status, "row": None}, as_json=as_json)
        return
    values = cells_of(table.contract)(row)
    text = aligned([(name, _shown(value)) for name, value in values.items()])
    show(text, {"status": status, "row": values}, as_json=as_json)


def _shown(value: Any) -> str:
    from colonnade.contracts import json_spelling

    in_json = isinstance(value, str | bytes | list | dict | None)
    return json_spelling.as_json(value).decode() if in_json else str(value)
