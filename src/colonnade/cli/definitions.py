"""The user's definitions file: the only code that a command imports."""

import sys
import traceback
from collections.abc import Mapping
from functools import cached_property
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, TypeVar

from colonnade.contracts import Contract
from colonnade.errors import UsageError, did_you_mean, nearest
from colonnade.features import Aggregate, FeatureSet, Table, View
from colonnade.features.changing import clashing_name, newest_of_each
from colonnade.features.declarations.table import FeatureSource
from colonnade.features.read.current import Readable

T = TypeVar("T")


class Definitions:
    """The contracts, tables, aggregates and feature sets of a Python file, run when one is first needed.

    Each is found by its variable's name, by its declared name, or in another file as `file.py:Name`.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    @property
    def tables(self) -> list[Table[Any]]:
        return newest_of_each(self._declared(Table))

    @property
    def sources(self) -> list[Readable]:
        """The tables and the aggregates, each in every declaration that the file has of it."""
        return [*self._declared(Aggregate), *self._declared(Table)]

    @property
    def feature_sets(self) -> list[FeatureSet]:
        return list({each.name: each for each in self._named(FeatureSet).values()}.values())

    def contract(self, name: str) -> type[Contract]:
        """A contract, or the contract of a feature set, a table or an aggregate."""
        source, name = self._split(name)
        known: dict[str, type[Contract] | FeatureSet | Readable]
        known = {**source._sources(), **source._named(FeatureSet), **source._contracts()}
        found = source._pick("contract", name, known)
        return found if isinstance(found, type) else found.contract

    def table(self, name: str) -> Table[Any]:
        source, name = self._split(name)
        if name not in source._named(Table) and (aggregate := source._named(Aggregate).get(name)):
            raise UsageError(
                f'"{name}" is an aggregate, which is computed; name its table, "{aggregate.table.name}"'
            )
        return source._pick("table", name, source._named(Table))

    def source(self, name: str) -> Readable:
        """A table or an aggregate."""
        source, name = self._split(name)
        if name not in source._sources() and (feature_set := source._named(FeatureSet).get(name)):
            parts = " or ".join(dict.fromkeys(view.source.name for view in feature_set.views))
            raise UsageError(f'"{name}" is a feature set, which holds no rows; name {parts or "a table"}')
        return source._pick("table", name, source._sources())

    def joinable(self, name: str) -> FeatureSet | list[FeatureSource]:
        """A feature set, or tables and aggregates with commas between them. A variable may hold a view."""
        source, name = self._split(name)
        views = {key: each for key, each in source._variables.items() if isinstance(each, View)}
        known: dict[str, FeatureSource] = {**views, **source._sources()}
        if "," in name:
            return [source._pick("table", each.strip(), known) for each in name.split(",")]
        choices: dict[str, FeatureSet | FeatureSource] = {**known, **source._named(FeatureSet)}
        found = source._pick("feature set or table", name, choices)
        return found if isinstance(found, FeatureSet) else [found]

    def _split(self, reference: str) -> tuple["Definitions", str]:
        path, _, name = reference.rpartition(":")
        return (Definitions(path), name) if path.endswith(".py") else (self, reference)

    def _pick(self, kind: str, name: str, known: Mapping[str, T]) -> T:
        if name in known:
            return known[name]
        if kind == "contract" and isinstance(self._variables.get(name), type):
            raise UsageError(
                f"{self.path}: {name} is not a contract; make it a subclass of colonnade.Contract"
            )
        if "table" in kind and not known:
            raise UsageError(
                f"{self.path} defines no table; add one like this, with the field that names a row as its "
                f"key:\n{self._example_table(name)}"
            )
        raise UsageError(f'{self.path} defines no {kind} "{name}"{did_you_mean(name, known)}')

    def _example_table(self, asked: str) -> str:
        """Lines to paste, for the file's own contract if one has a field to take as the event time."""
        timed = {
            name: [spec.name for spec in contract.describe().fields if spec.kind in ("datetime", "date")]
            for name, contract in self._contracts().items()
        }
        timed = {name: times for name, times in timed.items() if times} or {"Users": ["updated_at"]}
        contract = nearest(asked, timed) or next(iter(timed))
        name, event_time = contract.lower(), timed[contract][0]
        return (
            "from colonnade import Table\n"
            f'{name}_table = Table("{name}", {contract}, key="FIELD", event_time="{event_time}")'
        )

    def _contracts(self) -> dict[str, type[Contract]]:
        classes = {name: value for name, value in self._variables.items() if isinstance(value, type)}
        return {
            name: cls for name, cls in classes.items() if issubclass(cls, Contract) and cls is not Contract
        }

    def _sources(self) -> dict[str, Readable]:
        return {**self._named(Aggregate), **self._named(Table)}

    def _named(self, kind: type[T]) -> dict[str, T]:
        """The declarations of a kind, by variable and by name. Of an old and a new, a name means the new."""
        declared: list[Any] = self._declared(kind)
        found = {each.name: each for each in (declared if kind is FeatureSet else newest_of_each(declared))}
        return {name: value for name, value in self._variables.items() if isinstance(value, kind)} | found

    def _declared(self, kind: type[T]) -> list[T]:
        values: list[Any] = list(self._variables.values())
        values += [view.source for each in values if isinstance(each, FeatureSet) for view in each.views]
        values += [each.table for each in values if isinstance(each, Aggregate)]
        # Tables and aggregates go in the same places, and so share their names.
        same_namespace = FeatureSet if kind is FeatureSet else Table | Aggregate
        if name := clashing_name(value for value in values if isinstance(value, same_namespace)):
            raise UsageError(f'{self.path} declares "{name}" twice; give each declaration its own name')
        return list(dict.fromkeys(value for value in values if isinstance(value, kind)))

    @cached_property
    def _variables(self) -> dict[str, Any]:
        if not self.path.is_file():
            raise UsageError(
                f"there is no definitions file {self.path}; write one (`colonnade infer FILE > features.py` "
                "starts it), or name another with --definitions"
            )
        path = self.path.resolve()
        # Under its own name where that is free, so that its neighbours and workers find the same classes.
        taken = sys.modules.get(path.stem)
        name = (
            path.stem
            if taken is None or getattr(taken, "__definitions__", False)
            else f"_{path.stem}_definitions"
        )
        spec = spec_from_file_location(name, path)
        if spec is None:
            raise UsageError(
                f"the definitions file {self.path} is not a Python file; name one that ends in .py"
            )
        module = sys.modules[name] = module_from_spec(spec)
        vars(module)["__definitions__"] = True
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        try:
            # From the source every time: a cached .pyc misses an edit made within the same second.
            exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
        except Exception as error:  # The user's code can raise anything.
            raise UsageError(self._failure(error, path)) from error
        return vars(module)

    def _failure(self, error: Exception, path: Path) -> str:
        if isinstance(error, SyntaxError):
            file = self.path if error.filename == str(path) else error.filename
            return f"{file}, line {error.lineno}: {error.msg}"
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        place = f"{self.path}, line {lines[-1]}" if lines else self.path
        return f"{place}: {error if isinstance(error, UsageError) else f'{type(error).__name__}: {error}'}"


def load(flag: str | None) -> Definitions:
    """The definitions that `--definitions` names, else those of the settings."""
    from colonnade.settings import Settings

    return Definitions(Settings(definitions=flag).definitions)
