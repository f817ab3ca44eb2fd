"""Catches changed code by what it does: made-up inputs, and the answers that the code gave to them.

`record` asks each `Code` and keeps its answers. `changes` asks again, later, and names what differs.
"""

import dis
import hashlib
import math
import warnings
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import Any, Self

import msgspec
from pydantic import BaseModel

from colonnade.contracts.column_types import BOUNDS, COLUMN_TYPES
from colonnade.contracts.contract import Contract
from colonnade.contracts.core.model import as_record
from colonnade.contracts.core.safe_defaults import type_checker
from colonnade.contracts.core.user_code import (
    default_functions,
    field_probe,
    is_type_check,
    record_probe,
    users_functions,
)
from colonnade.contracts.fields import ValueType
from colonnade.contracts.made_up import (
    ROWS,
    TEXTS,
    Row,
    Source,
    arguments_of,
    mixed_rows,
    text_digest,
    values_of,
    with_texts,
)
from colonnade.contracts.text_types import text_types

__all__ = ["Behaviour", "Code", "Row", "changes", "changes_values", "code_of", "digest_of", "record"]

TOLERANCE = 1e-9
_MAX_BASES = 3
_CLOCKS = {"now", "utcnow", "today", "time_ns", "localtime", "gmtime"}
# Reversed, so that a datetime is not taken for the date that it also is.
_TAGGED = {each.python.__name__: each.python for each in reversed(COLUMN_TYPES.values()) if not each.in_json}


@dataclass(frozen=True)
class Code:
    """User code to probe: a field's validators, or a plain function. `call` raises to refuse a row."""

    call: Callable[[Row], Any]
    #: The type of each value in a row.
    takes: Mapping[str, ValueType]
    #: The user's functions that `call` runs.
    functions: Sequence[Any]
    #: For some values, a check of their own. Rows are made of values that pass it.
    checks: Mapping[str, Callable[[Row], Any]] = field(default_factory=dict)
    #: Whether it computes a value from checked ones. Raising is then no answer, but a bug that may be fixed.
    is_function: bool = False
    #: For model validators, the fields whose values alone matter. Which rows are refused then does not.
    gives: Collection[str] | None = None

    @classmethod
    def of_function(cls, function: Any, call: Callable[[Row], Any], takes: Mapping[str, ValueType]) -> Self:
        def check_of(name: str) -> Callable[[Row], Any]:
            check = type_checker(takes[name])
            return lambda row: check(row[name])

        ruled = (name for name, value_type in takes.items() if value_type.rules.keys() & set(BOUNDS))
        return cls(call, takes, [function], {name: check_of(name) for name in ruled}, is_function=True)

    @cached_property
    def source(self) -> Source:
        return Source(self.functions)

    @cached_property
    def passing_rows(self) -> list[Row]:
        return [row for row in map(_plain, _rows(self)) if _answer(self.call, _typed(row))]


class Behaviour(msgspec.Struct, frozen=True):
    """What some code did: rows, each with its answer in a list, or an empty list if it was refused.

    Code that reads the clock, answers at random or refuses every row has a `fingerprint` in their place.
    """

    probes: list[tuple[Any, list[Any]]] = []
    fingerprint: str | None = None
    #: For a function, the digest of each text in its code that it treats unlike others.
    special: list[str] = []


def code_of(contract: type[Contract]) -> dict[str, Code]:
    """A contract's Python, by the field that it gives. The model validators are `model_validators`.

    A feature set's contract runs none itself, so this is its request's, each table's as `table.field`, and
    its derived features'.
    """
    if sources := contract.__sources__:
        checking = {prefix + name: code for prefix, each in sources for name, code in code_of(each).items()}
        return checking | dict(contract.__derived__)
    description = contract.describe()
    if not description.has_validators:
        return {}
    given = {spec.name: spec.type for spec in description.input_fields}
    checks = {name: field_probe(contract, name, patterns=True) for name in given}
    # A pattern that no made-up text fits would keep every row from the code behind it.
    for name, value_type in given.items():
        if value_type.kind != "str" or not any(_answer(checks[name], {name: text}) for text in TEXTS):
            checks[name] = field_probe(contract, name, patterns=False)
    validate = record_probe(contract)

    def of_rows(answer: Callable[[Any], Any]) -> Code:
        alone = {name: check for name, check in checks.items() if not description[name].reads_row}
        return Code(lambda row: answer(validate(row)), given, users_functions(contract), alone)

    codes = {}
    for spec in description.fields:
        name = spec.name
        if spec.computed or spec.reads_row:
            codes[name] = of_rows(attrgetter(name))
        elif spec.has_validators:
            codes[name] = Code(checks[name], {name: spec.type}, users_functions(contract, name))
        if spec.default_factory and not spec.reads_row:
            codes[f"{name}.default"] = Code(checks[name], {}, default_functions(contract, name))
    if description.model_validators:
        codes["model_validators"] = of_rows(lambda row: {name: getattr(row, name) for name in given})
    return codes


def record(codes: Mapping[str, Code]) -> dict[str, Behaviour]:
    return {name: _recorded(code) for name, code in codes.items()}


def changes(recorded: Mapping[str, Behaviour], codes: Mapping[str, Code]) -> dict[str, str]:
    """For each name whose code answers otherwise than it did, how."""
    found = {name: "its Python code is gone" for name in recorded if name not in codes}
    for name, code in codes.items():
        if change := _change(recorded[name], code) if name in recorded else "its Python code is new":
            found[name] = change
    return found


def changes_values(contract: type[Contract], name: str, code: Code) -> bool:
    """Whether this entry of `code_of(contract)` gives values that types alone would not, or only judges."""
    description = contract.describe()
    if name in description and description[name].computed:
        return True
    if not code.takes:
        return False
    rows = [_plain(row) for row in _rows(code)]
    passed = [(row, answer[0]) for row in rows if (answer := _answer(code.call, _typed(row)))]
    plain = description.without_validators().build()
    typed = {part: field_probe(plain, part, patterns=False) for part in code.takes}
    for row, answer in passed:
        for part, value in ({name: answer} if name in description else answer).items():
            given = {part: _typed(row[part])}
            if not _same(value, row[part]) and not _same([value], _answer(typed[part], given)):
                return True
    is_reached = any(answer not in (None, [], "") for _, answer in passed)
    return not is_reached and not all(map(_returns_an_argument, code.functions))


def digest_of(codes: Mapping[str, Code]) -> str:
    """A short name for what the code does, the same in every process."""

    def rounded(value: Any) -> Any:
        if isinstance(value, float):
            return f"{value:.9g}"
        if isinstance(value, dict):
            return sorted((key, rounded(each)) for key, each in value.items())
        if isinstance(value, list | tuple):
            return [rounded(each) for each in value]
        return value

    found = {name: [each.probes, each.fingerprint] for name, each in record(codes).items()}
    return hashlib.sha256(repr(rounded(found)).encode()).hexdigest()[:10]


def _returns_an_argument(function: Any) -> bool:
    """Whether a function that no made-up input gets through can be seen to give back what it was given."""
    if (code := getattr(function, "__code__", None)) is None:
        return is_type_check(function)
    arguments = set(code.co_varnames[: code.co_argcount])

    def names(step: dis.Instruction) -> tuple[Any, ...]:
        # One instruction may do two things, each to its own name.
        return step.argval if isinstance(step.argval, tuple) else (step.argval,)

    for last, step in pairwise(dis.get_instructions(code)):
        if step.opname in ("STORE_ATTR", "STORE_SUBSCR", "RETURN_CONST"):
            return False
        if step.opname.startswith("STORE_") and arguments.intersection(names(step)):
            return False
        if step.opname == "RETURN_VALUE" and not (
            last.opname.startswith("LOAD_") and last.argval in arguments
        ):
            return False
    return True


def _recorded(code: Code) -> Behaviour:
    source = code.source
    if source.names.isdisjoint(_CLOCKS):
        rows = [_plain(row) for row in _rows(code)]
        answers = [_answer(code.call, _typed(row)) for row in rows]
        again = [_answer(code.call, _typed(row)) for row in reversed(rows)]
        reached = any(answer not in ([], [None], [[]], [""]) for answer in answers)
        if reached and _same(answers, again[::-1]):
            probes = [each for each in zip(rows, answers, strict=True) if each[1] or not code.is_function]
            hidden = [source.hidden(*probe) for probe in probes]
            return Behaviour(hidden, special=_special_texts(code, hidden))
    return Behaviour(fingerprint=source.fingerprint())


def _change(old: Behaviour, code: Code) -> str | None:
    source = code.source
    if old.fingerprint not in (None, source.fingerprint()):
        return "its code was edited, and its answers cannot be compared"
    for kept, row, answer in source.revealed(old.probes):
        if code.is_function and (added := code.takes.keys() - row.keys()):
            return f"it now reads {', '.join(sorted(added))}"
        new = _answer(code.call, _typed(row)) if code.is_function else _answer_with_other_fields(code, row)
        if not _agree(answer, new if row == kept else with_texts(new, text_digest), code.gives):
            given = _typed(row)
            given = next(iter(given.values())) if len(given) == 1 else given
            was = "something else" if row != kept and answer else _in_words(answer)
            return f"{given!r} gave {was}, and now gives {_in_words(new)}"
    if old.special != _special_texts(code, old.probes):
        return "the texts that it treats specially are not the same ones"
    return None


def _answer_with_other_fields(code: Code, row: Row) -> list[Any]:
    """The answer to an old row, from a contract that may have gained or lost fields since."""
    kept = {name: row[name] for name in code.takes if name in row}
    fillers = [{}] if len(kept) == len(code.takes) else code.passing_rows
    return next(filter(None, (_answer(code.call, _typed(filler | kept)) for filler in fillers)), [])


def _agree(old: list[Any], new: list[Any], fields: Collection[str] | None) -> bool:
    if fields is None:
        return _same(old, new)
    return not (old and new) or all(_same(old[0][name], new[0][name]) for name in fields if name in old[0])


def _special_texts(code: Code, probes: Sequence[tuple[Any, list[Any]]]) -> list[str]:
    """The function's own texts that change its answer to a probe, where ordinary texts do not.

    No recorded probe can hold a text that the code has since gained, or be read once the code has lost it.
    """
    special = set()
    names = [name for name, each in code.takes.items() if each.kind == "str" and code.is_function]
    for _kept, row, _answer_then in code.source.revealed(probes if names else ()):
        for name in (name for name in names if row[name] == (code.takes[name].choices or TEXTS)[0]):
            usual, *others = (_answer(code.call, _typed(row | {name: text})) for text in TEXTS[:4])
            if all(_same(usual, other) for other in others):
                special |= {
                    text_digest(text.casefold())
                    for text in code.source.texts
                    if not _same(usual, _answer(code.call, _typed(row | {name: text})))
                }
    return sorted(special)


def _answer(call: Callable[[Row], Any], row: Row) -> list[Any]:
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        return [_plain(call(row))]
    return []


def _in_words(answer: list[Any]) -> str:
    return repr(_typed(answer[0])) if answer else "an error"


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_same(old[key], new[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_same, old, new))
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=TOLERANCE, abs_tol=TOLERANCE**2) or (old != old and new != new)
    return bool(old == new)


def _rows(code: Code) -> list[Row]:
    values = {name: values_of(value_type, code.source) for name, value_type in code.takes.items()}
    if code.is_function:
        values = {name: arguments_of(code.takes[name], each, code.source) for name, each in values.items()}
    for name, check in code.checks.items():
        values[name] = [each for each in values[name] if _answer(check, {name: each})] or values[name]
    if len(values) == 1:
        return [{name: each} for name in values for each in values[name]]
    return _swept(code, values) if code.is_function and values else mixed_rows(values, ROWS if values else 1)


def _swept(code: Code, values: Mapping[str, Sequence[Any]]) -> list[Row]:
    """Mixed rows, and then each value in turn: among ones, and in a few rows whose answers differ."""
    # A test of a text may guard the rest of the code, so its own texts are drawn more often.
    texts = code.source.texts
    likely = {
        name: [*each, *[text for text in each if isinstance(text, str) and text in texts] * 5]
        for name, each in values.items()
    }
    mixed = mixed_rows(likely, ROWS)
    answers = ((_answer(code.call, _typed(_plain(row))), row) for row in mixed)
    by_answer = {repr(answer): row for answer, row in answers if answer not in ([], [None])}
    ones = {name: next((one for one in each if one == 1), each[0]) for name, each in values.items()}
    bases = [ones, *list(by_answer.values())[:_MAX_BASES]]
    swept = [base | {name: one} for base in bases for name, each in values.items() for one in each]
    return list({repr(row): row for row in (*swept, *mixed)}.values())


def _plain(value: Any) -> Any:
    """As MessagePack holds it. A value of another type is `{"": [its type's name, its text]}`."""
    if type(value) is float or (type(value) is int and abs(value) < 2**63):
        return value
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, BaseModel):
        names = [*type(value).model_fields, *type(value).model_computed_fields]
        return {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | deque):
        return [_plain(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    if hasattr(value, "__dataclass_fields__"):
        return _plain(as_record(value))
    for name, cls in _TAGGED.items():
        if isinstance(value, cls):
            plain: Any = value.normalize() if isinstance(value, Decimal) else value
            return {"": [name, msgspec.to_builtins(plain)]}
    if isinstance(value, float) or (isinstance(value, int) and abs(value) >= 2**63):
        return float(value)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, tuple(text_types().values())):
        return str(value)
    return _plain(value.item()) if hasattr(value, "item") else type(value).__name__


def _typed(value: Any) -> Any:
    if isinstance(value, list):
        return [_typed(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "" in value:
        return msgspec.convert(value[""][1], _TAGGED[value[""][0]])
    return {key: _typed(each) for key, each in value.items()}
