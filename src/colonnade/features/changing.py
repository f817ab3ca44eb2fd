"""Migrations: `apply`, `drop`, `rename` and `revert`. Each is one transaction."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

from colonnade.errors import UsageError, did_you_mean
from colonnade.features.connection import Connection
from colonnade.features.declarations.aggregate import Aggregate
from colonnade.features.declarations.feature_set import FeatureSet
from colonnade.features.declarations.table import FeatureSource, Table, View, checked_name, checked_table
from colonnade.features.errors import TableNotFoundError
from colonnade.features.reports import Applied, Dropped, Renamed, Reverted
from colonnade.features.storage import evolution
from colonnade.features.storage.aggregates import AggregateEntry
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.positions import forget_syncs, last_syncs
from colonnade.features.storage.versions import CatalogEntry
from colonnade.features.times import MICROSECOND, show_span
from colonnade.features.windows.keeping import build, is_kept

if TYPE_CHECKING:
    from colonnade.features.serving_log import ServedLog

S = TypeVar("S", bound=FeatureSource)


def newest_of_each(sources: Iterable[S]) -> list[S]:
    """One declaration for each name: the one with the most fields, and of those the last."""
    newest: dict[str, S] = {}
    for source in sources:
        if len(source.features) >= len(newest.setdefault(source.name, source).features):
            newest[source.name] = source
    return list(newest.values())


def clashing_name(declarations: Iterable[FeatureSource | FeatureSet]) -> str | None:
    """A name that is given to two things, and not to an old and a new declaration of one."""
    meanings: dict[str, object] = {}
    for each in declarations:
        meaning: object = each
        if isinstance(each, FeatureSource):
            meaning = each.table.name, each.key_fields, each.table.event_time
        if meanings.setdefault(each.name, meaning) != meaning:
            return each.name
    return None


def apply(
    connection: Connection, declarations: Sequence[FeatureSource | FeatureSet], *, dry_run: bool
) -> Applied:
    sources = dict.fromkeys(view.source for each in declarations for view in _views(each))
    aggregates = [source for source in sources if isinstance(source, Aggregate)]
    tables = newest_of_each(dict.fromkeys(source.table for source in sources))
    catalog = connection.catalog(create=not dry_run)
    with catalog.engine.snapshot():
        plan, planned_at = _plan(catalog, tables, aggregates), _versions(catalog, tables)
        if dry_run or (not plan.changed and all(is_kept(catalog, each) for each in aggregates)):
            return replace(plan, dry_run=dry_run)
    with connection.changing(*(table.name for table in tables)):
        # Checking rows takes long, so it is done again, with writers waiting, only if one has written since.
        if _versions(catalog, tables) != planned_at:
            plan = _plan(catalog, tables, aggregates)
        for table in (table for table in tables if table.name in plan.changed):
            catalog.declare(catalog.stored(table.name), table)
        for aggregate in aggregates:
            build(catalog, aggregate)
    return plan


def drop(connection: Connection, log: ServedLog, what: FeatureSource | str, *, dry_run: bool) -> Dropped:
    catalog = connection.catalog()
    if not isinstance(what, Table | Aggregate | str):
        raise UsageError(f"cannot drop {what!r}; give a table, an aggregate, or the name of one")
    name = what if isinstance(what, str) else what.name
    if not isinstance(what, Aggregate):
        if name in catalog.names():
            return _drop_table(connection, log, name, dry_run=dry_run)
        if catalog.entry(name) or name in last_syncs(catalog.engine):
            return _drop_name(catalog, name, dry_run=dry_run)
    return _drop_aggregate(catalog, what, dry_run=dry_run)


def rename(connection: Connection, old: Table[Any] | str, new: str) -> Renamed:
    catalog, name = connection.catalog(), old if isinstance(old, str) else checked_table(old).name
    with catalog.engine.transaction(name, checked_name(new, "table")):
        stored, _state = catalog.for_upkeep(old)
        if taken := catalog.entry(new):
            if not taken.renamed_to:
                raise UsageError(
                    f'there is already a table "{new}"; rename it, or remove it with store.drop("{new}") or '
                    f"`colonnade drop {new}`"
                )
            catalog.release(new)
        catalog.rename(stored, new)
    return Renamed(old=stored.name, new=new)


def revert(connection: Connection, table: Table[Any] | str, commit: int, *, dry_run: bool) -> Reverted:
    from colonnade.features.write import reverting

    catalog, table = connection.catalog(), table if isinstance(table, str) else checked_table(table)
    if isinstance(commit, bool) or not hasattr(commit, "__index__") or not 0 < commit < 2**63:
        raise UsageError(f"commit is {commit!r}; give a commit's number, as a write reports it")
    declared = None if isinstance(table, str) else table
    if dry_run:
        with catalog.engine.snapshot():
            return reverting.revert(catalog, *catalog.for_upkeep(table), int(commit), declared, dry_run=True)
    with connection.upkeep(table) as (stored, state):
        return reverting.revert(catalog, stored, state, int(commit), declared, dry_run=False)


def _views(declaration: FeatureSource | FeatureSet) -> Sequence[View]:
    return declaration.views if isinstance(declaration, FeatureSet) else [View.of(declaration)]


def _versions(catalog: Catalog, tables: Sequence[Table[Any]]) -> list[tuple[str, int, int]]:
    found = [catalog.stored(table.name) for table in tables if catalog.entry(table.name)]
    return [(stored.id, stored.version, stored.state().commit) for stored in found]


def _plan(catalog: Catalog, tables: Sequence[Table[Any]], aggregates: Sequence[Aggregate]) -> Applied:
    changed: dict[str, tuple[str, ...]] = {}
    listed: dict[str, Any] = defaultdict(tuple)
    for table in tables:
        declared = [AggregateEntry.of(each) for each in aggregates if each.table.name == table.name]
        if catalog.entry(table.name) is None:
            listed["new"] += (table.name,)
            listed["awaiting"] += tuple(each.name for each in declared)
            continue
        stored = catalog.stored(table.name)
        before = after = stored.entry()
        if evolution.check_applied(stored, before, table):
            after = before.changed_to(table.schema)
            words = evolution.changes_in_words(before.schema, table.schema)
            changed[table.name] = tuple(words or ["its contract's name, or its validators' code"])
        for each in declared:
            listed["unchanged" if each in after.aggregates else "built"] += (each.name,)
        for each in before.aggregates:
            if each.definition not in (wanted.definition for wanted in declared):
                listed["undeclared" if each in after.aggregates else "dropped"] += (each.label,)
        after = replace(after, aggregates=(*after.aggregates, *declared))
        listed["warnings"] += tuple(_warnings(before, after))
    return Applied(changed=changed, **listed)


def _warnings(before: CatalogEntry, after: CatalogEntry) -> Iterator[str]:
    """A warning for each thing that code with the table's previous declaration can no longer do."""
    if not after.earlier:
        return
    old, name = after.earlier[-1], after.schema.name
    for field in evolution.widened(before.schema, after.schema):
        yield (
            f"{name}: {field} cannot become an int again; code that declares it as one can no longer join, "
            "and fails on a key once that has a fraction"
        )
    if (ttl_us := after.schema.ttl_us) and ttl_us < (before.schema.ttl_us or inf):
        for each in (each for each in before.aggregates if each in after.aggregates):
            if longer := [w.name for w in each.definition.windows if (w.within_us or inf) > ttl_us]:
                yield (
                    f"{name}: code that reads {each.label} gets only the last "
                    f"{show_span(ttl_us * MICROSECOND)} in {', '.join(longer)}, and its models are not told"
                )
    known = set(evolution.why_not_write(before, old))
    for reason in evolution.why_not_write(after, old):
        if reason not in known:
            yield f"{name}: code with its previous declaration can no longer write: {reason}"


def _drop_table(connection: Connection, log: ServedLog, name: str, *, dry_run: bool) -> Dropped:
    catalog = connection.catalog()
    with catalog.engine.snapshot() if dry_run else connection.dropping(name):
        stored = catalog.stored(name)
        state = stored.state()
        names = [name, *(each for each in stored.former_names if each not in catalog.names())]
        logged = sum(log.drop(each, state.commit + 1, dry_run=dry_run) for each in names)
    return Dropped(
        name=name,
        kind="table",
        rows=state.rows,
        changes=state.changes,
        aggregates=tuple(each.entry.label for each in stored.aggregates),
        logged_requests=logged,
        remains=() if dry_run else connection.remains_of(state),
        dry_run=dry_run,
    )


def _drop_name(catalog: Catalog, name: str, *, dry_run: bool) -> Dropped:
    """Free a name that has no rows: a renamed table's old one, or one whose syncs have brought nothing."""
    if not dry_run:
        with catalog.engine.transaction(name):
            # It may have had its first write meanwhile.
            if name not in catalog.names():
                forget_syncs(catalog.engine, name)
                if catalog.entry(name):
                    catalog.release(name)
    return Dropped(name=name, kind="name", dry_run=dry_run)


def _drop_aggregate(catalog: Catalog, what: FeatureSource | str, *, dry_run: bool) -> Dropped:
    with catalog.engine.snapshot():
        aggregate = _kept_aggregate(catalog, what)
    if not dry_run:
        with catalog.engine.transaction(aggregate.definition.table):
            stored = catalog.stored(aggregate.definition.table)
            entry = stored.entry()
            others = tuple(each for each in entry.aggregates if each != aggregate)
            catalog.save(stored, entry.changed(aggregates=others))
    return Dropped(name=aggregate.label, kind="aggregate", dry_run=dry_run)


def _kept_aggregate(catalog: Catalog, what: FeatureSource | str) -> AggregateEntry:
    tables = catalog.names()
    kept = [each.entry for table in tables for each in catalog.stored(table).aggregates]
    name = what if isinstance(what, str) else what.name
    if isinstance(what, Aggregate):
        found = [each for each in kept if each.definition.id == what.definition.id]
    else:
        found = [each for each in kept if isinstance(what, str) and what in (each.name, each.definition.id)]
    if not found:
        known = list(dict.fromkeys([*tables, *(each.name for each in kept)]))
        hint = did_you_mean(name, known) if known and name not in known else ""
        raise TableNotFoundError(f'the store keeps no such table or aggregate as "{name}"{hint}')
    if len(found) > 1:
        versions = "".join(
            f"\n  {each.definition.id}: {', '.join(f'{w.name} = {w}' for w in each.definition.windows)}"
            for each in found
        )
        raise UsageError(f'"{name}" names {len(found)} aggregates; drop one by its id:{versions}')
    return found[0]
