"""`colonnade copy`: move a store to another engine, or rebuild its online copy."""

from dataclasses import asdict

import click

from colonnade.cli.options import json_option, show


@click.command()
@click.argument("source", metavar="FROM", type=click.Path())
@click.argument("target", metavar="TO", type=click.Path())
@click.option("--drop", is_flag=True, help="Empty the online copy at TO, and stop keeping it.")
@click.option(
    "--forget", is_flag=True, help="Stop keeping an online copy that is gone, or is another store's."
)
@json_option
def copy(source: str, target: str, drop: bool, forget: bool, as_json: bool) -> None:
    """Copy a whole store, history included, and check the copy.

    FROM is a database file or a postgresql:// location. TO is a new one of either. The copy is one
    snapshot: what is written to FROM after it starts is not in it.

    If TO is a valkey:// location, the store's online copy there is made anew.
    """
    from colonnade.features import FeatureStore
    from colonnade.store.engines.copying import copy_store
    from colonnade.store.engines.url import is_valkey, redacted

    if drop or forget:
        with FeatureStore(source, online=target) as store:
            store.drop_online(unreachable=forget)
        done = f"The store keeps no online copy at {redacted(target)}."
        show(done, {"emptied": not forget}, as_json=as_json)
        return
    if is_valkey(target):
        with FeatureStore(source, online=target) as store:
            keys = store.rebuild_online()
        lines = [f"{name}: {count:,} keys" for name, count in keys.items()]
        done = f"Rebuilt the online copy at {redacted(target)}, and checked it against the store."
        show("\n".join([*lines, done]), {"keys": keys}, as_json=as_json)
        return
    copied = copy_store(source, target)
    show(
        f"Copied {redacted(source)} to {redacted(target)}, and checked every byte.\n{copied}",
        asdict(copied),
        as_json=as_json,
    )
