"""Rules across fields, rows and tables: how one is declared, and a row rule's verdict on one row."""

import ast
import dis
import hashlib
import inspect
import linecache
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from enum import Enum
from functools import cached_property, lru_cache
from itertools import pairwise
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from colonnade.contracts.scalars import plain
from colonnade.errors import UsageError

F = TypeVar("F", bound=Callable[[Any], bool])
RuleKind = Literal["rule", "references", "unique", "frame_rule"]

#: The errors that an odd value, such as None, a zero or an empty list, makes code raise.
_FROM_VALUES = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
#: A default argument, so that `@rule()` gets our message and not a TypeError.
_LEFT_OUT: Any = None


def rule(method: F = _LEFT_OUT) -> F:
    """Marks a method that must give True for each record and each row. Its docstring is the message."""
    _mark(method, "rule", takes=["self"])
    return method


if TYPE_CHECKING:
    # Only so do type checkers allow a function with no `self` in a class.
    from builtins import staticmethod as frame_rule
else:

    def frame_rule(function=_LEFT_OUT):
        """Marks a function that gives a Polars expression: a bool for each row, or one for the frame."""
        _mark(function, "frame_rule", takes=[])
        return staticmethod(function)


__all__ = ["Rule", "RuleInput", "broken", "definition_of", "frame_rule", "marked_rules", "rule"]


def _mark(function: Any, kind: RuleKind, *, takes: list[str]) -> None:
    if not isinstance(function, FunctionType) or len(inspect.signature(function).parameters) != len(takes):
        name = getattr(function, "__name__", "name")
        line = f"def {name}({', '.join(takes)}){'' if takes else ', which takes no self, cls or frame'}"
        raise UsageError(f"write @{kind}, with no brackets, straight above {line}")
    vars(function)["__rule__"] = kind


@dataclass(frozen=True)
class Rule:
    """One of a contract's rules, as a description holds it."""

    kind: RuleKind
    #: A function's name; for `unique`, its fields; for `references`, "field to Contract.field".
    name: str
    #: The fields that it is on. None are named for a frame rule, or a row rule that hands `self` on.
    fields: tuple[str, ...] = ()
    #: Of a function's source and its constants, to notice an edit. Empty if it has no source.
    digest: str = ""
    #: The first paragraph of a function's docstring. It is not stored, so that rewording it changes nothing.
    summary: str = field(default="", compare=False)
    #: The function, or the `References`. A stored description has neither.
    code: Any = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.kind.replace('_', ' ')} {self.name}"

    @cached_property
    def message(self) -> str:
        return self.summary or f"Breaks the rule {self.name}"

    def in_words(self, note: str = "") -> str:
        return f"{self}{note}: {self.summary}" if self.summary else f"{self}{note}"

    def __reduce__(self) -> tuple[Any, ...]:
        """A description goes to other processes, which need not have the user's code."""
        return Rule, (self.kind, self.name, self.fields, self.digest, self.summary)

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "name": self.name, "fields": list(self.fields), "digest": self.digest}


class RuleInput(dict[str, Any]):
    """The values that a broken rule read, which its error shows."""

    def __str__(self) -> str:
        return ", ".join(
            f"{name}={value.value if isinstance(value, Enum) else value}" for name, value in self.items()
        )


def broken(rule: Rule, row: Any, *, hides_values: bool) -> str | None:
    """The error's message, or None if the row keeps the rule. Raising, or giving no bool, breaks it."""
    try:
        verdict = rule.code(row)
    except _FROM_VALUES as error:
        said = "" if hides_values or not str(error) else f": {error}".encode(errors="replace").decode()
        return f"{rule.message} (the rule raised {type(error).__name__}{said})"
    if verdict is True or verdict is False or type(verdict := plain(verdict)) is bool:
        return None if verdict else rule.message
    gave = type(verdict).__name__
    fix = "; a Polars expression goes in a frame_rule" if gave == "Expr" else ""
    return f"{rule.message} (the rule gave {gave}, not bool{fix})"


def marked_rules(cls: type, names: Collection[str]) -> Iterator[Rule]:
    """The rules among the methods of a class with these fields. A subclass replaces one by its name."""
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    for name, member in members.items():
        if name.startswith("__"):
            continue
        function = member
        while isinstance(function, staticmethod | classmethod):
            function = function.__func__
        if kind := _kind_of(function):
            if not isinstance(function, FunctionType):
                raise UsageError(f"{cls.__name__}.{name}: leave only @{kind} on it")
            summary = " ".join(inspect.cleandoc(function.__doc__ or "").partition("\n\n")[0].split())
            read = _attributes_read(function.__code__) if kind == "rule" else set()
            fields = tuple(each for each in names if each in read) if read <= set(names) else ()
            yield Rule(kind, name, fields, _digest(function), summary, function)


def _kind_of(member: Any) -> RuleKind | None:
    """The mark on a function, also under other decorators, which must not switch a rule off."""
    if isinstance(member, property):
        return _kind_of(member.fget)
    if isinstance(member, cached_property):
        return _kind_of(member.func)
    if isinstance(member, staticmethod | classmethod):
        return _kind_of(member.__func__)
    return getattr(member, "__dict__", {}).get("__rule__") if callable(member) else None


def _attributes_read(code: CodeType) -> set[str]:
    """What a method takes from `self`. Empty if it does anything else with it."""
    if not code.co_argcount or (own := code.co_varnames[0]) in code.co_cellvars:
        return set()
    # These reach `self` without naming it.
    if not {"super", "locals", "vars", "eval"}.isdisjoint(code.co_names):
        return set()
    read = set()
    for step, following in pairwise(dis.get_instructions(code)):
        # One instruction may load two names.
        *before, last = step.argval if isinstance(step.argval, tuple) and step.argval else [step.argval]
        if "FAST" in step.opname and own in (*before, last):
            if own in before or not following.opname.startswith("LOAD_ATTR"):
                return set()
            read.add(following.argval)
    return read


def definition_of(function: FunctionType) -> list[ast.stmt] | None:
    """A function's statements. None if it has no source, or its file has changed since it was loaded."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    return _definitions(source).get(code)


@lru_cache(maxsize=16)
def _definitions(source: str) -> dict[CodeType, list[ast.stmt]]:
    """Each function's statements, by the code that they compile to."""
    try:
        tree = ast.parse(source)
        codes = [compile(tree, "", "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return {}
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    bodies = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            bodies[node.name, first_line] = node.body[ast.get_docstring(node) is not None :]
    return {code: body for code in codes if (body := bodies.get((code.co_name, code.co_firstlineno)))}


def _digest(function: FunctionType) -> str:
    if (body := definition_of(function)) is None:
        return ""
    named = {node.id for step in body for node in ast.walk(step) if isinstance(node, ast.Name)}
    # A constant is spelt in capitals. Any other global may change as the program runs.
    values = [function.__globals__.get(name) for name in sorted(named) if name.isupper()]
    constants = [value for value in values if isinstance(value, str | int | float | date | timedelta)]
    return hashlib.sha256(repr([*map(ast.unparse, body), *constants]).encode()).hexdigest()[:10]
