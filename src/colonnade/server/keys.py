"""A table's keys as requests give them: in a query string, or in JSON as a value, a list or an object."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote_plus

from colonnade.contracts.json_spelling import record_reader
from colonnade.errors import did_you_mean
from colonnade.features import Table
from colonnade.server.intake import Intake
from colonnade.server.refusals import Problem, problems_among
from colonnade.server.schemas import FieldOf
from colonnade.store.limits import checked_key


class Keys:
    def __init__(self, table: Table[Any], intake: Intake[Any]) -> None:
        fields = [table.contract.describe()[field] for field in table.key]
        self.schemas = {field: FieldOf(table.contract, field) for field in table.key}
        self._table = table
        self._intake = intake
        self._read_json = record_reader(fields)
        self._read_text = record_reader(fields, all_text=True)

    def in_json(self, keys: list[Any]) -> list[Any]:
        if self._read_json is None:
            return keys
        return [self._read_json(key_record(self._table, key)) for key in keys]

    def in_query(self, query: bytes, *, optional: Sequence[str] = ()) -> dict[str, Any]:
        """The key's fields, and any of the `optional` parameters."""
        pairs = _parameters(query.decode(errors="replace"))
        given: dict[str, Any] = dict(pairs)
        if len(given) < len(pairs) or given.keys() - optional != self.schemas.keys():
            raise self._intake.refusal(self._misnamed(pairs, optional))
        return given if self._read_text is None else self._read_text(given)

    def one_in_query(self, query: bytes) -> Any:
        """The key alone: its value, which is quicker to check, if it has one field."""
        given = self.in_query(query)
        return given.popitem()[1] if len(given) == 1 else given

    def check(self, keys: Sequence[Any]) -> None:
        """Refuse the request if the table would refuse any of its keys."""
        table = self._table
        if problems := problems_among(keys, lambda key: checked_key(table.key_text(key)), field=table.key[0]):
            raise self._intake.refusal(problems)

    def _misnamed(self, pairs: list[tuple[str, str]], optional: Sequence[str]) -> list[Problem]:
        known, seen, problems = [*self._table.key, *optional], set(), []
        for name, value in pairs[: len(known) + 10]:
            if name not in known:
                message = f"Unknown parameter{did_you_mean(name[:200], known)}"
                problems.append(Problem(0, name, "extra_forbidden", value, message))
            elif name in seen:
                message = f"This is given twice; POST several keys to /tables/{self._table.name}/read"
                problems.append(Problem(0, name, "repeated", value, message))
            seen.add(name)
        return problems + [
            Problem(0, field, "missing", None, f"A key is required; add ?{field}=... to the address")
            for field in self._table.key
            if field not in seen
        ]


def _parameters(query: str) -> list[tuple[str, str]]:
    pairs = [part.partition("=")[::2] for part in query.split("&") if part]
    if "%" in query or "+" in query:
        return [(unquote_plus(name), unquote_plus(value)) for name, value in pairs]
    return pairs


def key_record(table: Table[Any], key: Any) -> Any:
    """A key as an object of its fields, if it has a value for each."""
    parts = key if isinstance(key, list) else [key]
    fits = not isinstance(key, dict) and len(parts) == len(table.key)
    return dict(zip(table.key, parts, strict=True)) if fits else key
