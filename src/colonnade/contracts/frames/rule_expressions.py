"""Translates a row rule to Polars, where its source uses only what Polars does exactly as Python does.

A null stands for "ask Python". It is put wherever Python would raise or the two could differ, as with None,
NaN, overflow or an int that no float holds, and it reaches the result unless Python would not have looked.
"""

import ast
import builtins
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from enum import Enum
from functools import lru_cache, reduce
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import polars as pl

from colonnade.contracts.column_types import NARROW, NESTED
from colonnade.contracts.fields import ContractSpec, FieldSpec, ValueType
from colonnade.contracts.frames.dtypes import dtype_of, in_python_range
from colonnade.contracts.rules import Rule, definition_of

_OPERATORS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_PARTS_OF_CONSTANTS = (
    *(ast.Constant, ast.Tuple, ast.List, ast.Set, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop),
    *(ast.keyword, ast.Load, ast.Name, ast.Attribute, ast.Call),
)
_DAY_US = 86_400_000_000
#: An expression repeats its parts, so that it doubles with each level of a rule's nesting.
_MOST_DEPTH = 9


class _Untranslatable(Exception):
    """Only Python can judge this rule."""


class _Term(NamedTuple):
    """A value for each row. Two compare as in Python if they are of one `kind`."""

    expr: pl.Expr
    #: A field's kind, with what else sets it apart, or its Enum.
    kind: Any
    #: Whether a null means None, and nothing else.
    exact: bool = False


def accepting(rule: Rule, contract: ContractSpec) -> pl.Expr | None:
    """True only for rows that keep the rule. It holds today's values of the rule's constants."""
    if not rule.fields or (body := definition_of(rule.code)) is None:
        return None
    try:
        return _Translator(rule.code, contract, {}).block(body)
    except _Untranslatable:
        return None


@dataclass(frozen=True, eq=False, repr=False)
class _Translator:
    """Follows one path through a rule's statements."""

    function: FunctionType
    contract: ContractSpec
    variables: Mapping[str, _Term]
    depth: int = 0

    def block(self, steps: Sequence[ast.stmt]) -> pl.Expr:
        match steps:
            case [ast.Return(ast.expr() as value), *_]:
                return self.test(value)
            case [ast.If(test, body, otherwise), *rest]:
                inner = self.deeper()
                return _either(self.test(test), inner.block([*body, *rest]), inner.block([*otherwise, *rest]))
            case [ast.Assign([ast.Name(name)], value), *rest]:
                term = self.term(value)
                result = replace(self.deeper(), variables={**self.variables, name: term}).block(rest)
                return result if term.exact else pl.when(term.expr.is_not_null()).then(result)
        raise _Untranslatable

    def deeper(self) -> "_Translator":
        if self.depth == _MOST_DEPTH:
            raise _Untranslatable
        return replace(self, depth=self.depth + 1)

    def test(self, node: ast.expr) -> pl.Expr:
        if (term := self.term(node)).kind != "bool":
            raise _Untranslatable
        return term.expr

    def term(self, node: ast.expr) -> _Term:
        inner = self.deeper()
        if self.is_constant(node):
            return _literal(self.constant(node))
        match node:
            case ast.Name(name) if name in self.variables:
                return self.variables[name]
            case ast.Attribute(ast.Name(name), field) if name == self.function.__code__.co_varnames[0]:
                return _column(self.contract[field])
            case ast.Attribute(value, "days") if (span := inner.term(value)).kind == "timedelta":
                return _Term(_count(span) // _DAY_US, "int")
            case ast.BoolOp(op, values):
                return _Term(_chained(list(map(inner.test, values)), until=isinstance(op, ast.Or)), "bool")
            case ast.UnaryOp(ast.Not(), value):
                return _Term(~inner.test(value), "bool")
            case ast.UnaryOp(ast.USub(), value):
                return _arithmetic(operator.mul, inner.term(value), _literal(-1))
            case ast.IfExp(test, body, otherwise):
                return _Term(_either(inner.test(test), inner.test(body), inner.test(otherwise)), "bool")
            case ast.Compare(first, ops, others):
                pairs = map(inner.comparison, ops, [first, *others], others)
                return _Term(_chained(list(pairs), until=False), "bool")
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _arithmetic(_OPERATORS[type(op)], inner.term(left), inner.term(right))
            case ast.Call(function, [value], []) if self.is_constant(function):
                return _called(self.constant(function), inner.term(value))
        raise _Untranslatable

    def comparison(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> pl.Expr:
        term = self.term(left)
        if type(op) in _OPERATORS:
            return _compared(_OPERATORS[type(op)], term, self.term(right))
        other = self.constant(right)
        if isinstance(op, ast.Is | ast.IsNot):
            # Only these are sure to be the same object wherever they are equal.
            if not (other is None or (isinstance(other, bool | Enum) and _literal(other).kind == term.kind)):
                raise _Untranslatable
            other = [other]
        if type(other) not in (tuple, list, set, frozenset) or not 0 < len(other) <= 100:
            raise _Untranslatable
        found = reduce(operator.or_, [_compared(operator.eq, term, _literal(each)) for each in other])
        return found if isinstance(op, ast.In | ast.Is) else ~found

    def is_constant(self, node: ast.expr) -> bool:
        code = self.function.__code__
        return _names_in(node).isdisjoint(code.co_varnames + code.co_cellvars)

    def constant(self, node: ast.expr) -> Any:
        """The value of an expression that is the same for every row, and runs none of the user's code."""
        parts = list(ast.walk(node))
        if not self.is_constant(node) or not all(isinstance(part, _PARTS_OF_CONSTANTS) for part in parts):
            raise _Untranslatable
        for part in reversed(parts):
            if isinstance(part, ast.Call) and self.value(part.func) not in (date, datetime, time, timedelta):
                raise _Untranslatable
            if isinstance(part, ast.Attribute) and not isinstance(self.value(part.value), ModuleType | type):
                raise _Untranslatable
        return self.value(node)

    def value(self, node: ast.expr) -> Any:
        function = self.function
        try:
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            names = {name: cell.cell_contents for name, cell in cells}
            return eval(compile(ast.Expression(node), "", "eval"), function.__globals__, names)
        except Exception:  # noqa: BLE001 - the rule will raise it too, if it gets this far
            raise _Untranslatable from None


@lru_cache(maxsize=4096)
def _names_in(node: ast.expr) -> frozenset[str]:
    """Cached, since a rule is translated anew for each frame, and this would be most of that."""
    return frozenset(part.id for part in ast.walk(node) if isinstance(part, ast.Name))


def _either(test: pl.Expr, if_true: pl.Expr, if_false: pl.Expr) -> pl.Expr:
    return pl.when(test).then(if_true).when(~test).then(if_false)


def _chained(tests: list[pl.Expr], *, until: bool) -> pl.Expr:
    """`or` goes on `until` True, and `and` until False. Polars' own would forgive a null on the way."""
    *earlier, result = tests
    for test in reversed(earlier):
        result = pl.when(test.is_not_null()).then(test | result if until else test & result)
    return result


def _column(spec: FieldSpec) -> _Term:
    column, cls, kind = pl.col(spec.name), spec.type.cls, spec.kind
    if isinstance(cls, type) and issubclass(cls, Enum):
        return _Term(column, _enum_kind(cls), exact=True)
    if kind == "list":
        return _Term(column, "list", exact=True)
    if cls or kind in NESTED:
        return _Term(column, None, exact=True)
    if spec.type.form in NARROW:
        column = column.cast(pl.Int64 if kind == "int" else pl.Float64)
    if "allow_inf_nan" in spec.type.rules:
        return _Term(column.fill_nan(None), kind)
    return _Term(column, f"decimal {spec.type.decimal_places}" if kind == "decimal" else kind, exact=True)


def _enum_kind(cls: type[Enum]) -> object:
    """None for one that has an equality of its own."""
    return cls if cls.__eq__ in (object.__eq__, str.__eq__, int.__eq__) else None


def _literal(value: Any) -> _Term:
    if isinstance(value, Enum):
        return _literal(value.value)._replace(kind=_enum_kind(type(value)))
    kind = type(value).__name__
    match value:
        case None:
            return _Term(pl.lit(None), "None", exact=True)
        case _ if type(value) not in (bool, int, float, str, bytes, date, datetime, timedelta):
            pass
        case bool() | bytes():
            return _Term(pl.lit(value), kind, exact=True)
        case int() if abs(value) < 2**63:
            return _Term(pl.lit(value, pl.Int64), kind, exact=True)
        case float() if value == value:
            return _Term(pl.lit(value, pl.Float64), kind, exact=True)
        case str() if value == value.encode(errors="replace").decode():
            return _Term(pl.lit(value), kind, exact=True)
        case datetime():
            if value.tzinfo in (None, UTC):
                return _Term(pl.lit(value), "datetime" if value.tzinfo else "naive", exact=True)
        case date():
            return _Term(pl.lit(value), kind, exact=True)
        case timedelta() if abs(value.days) < 2**62 // _DAY_US:
            return _Term(pl.lit(value, pl.Duration("us")), kind, exact=True)
    raise _Untranslatable


def _compared(compare: Any, left: _Term, right: _Term) -> pl.Expr:
    is_equality = compare in (operator.eq, operator.ne)
    if {left.kind, right.kind} == {"int", "float"}:
        left, right = _as_float(left), _as_float(right)
    if is_equality and right.kind == "None":
        same = left.expr.is_null() if left.exact else pl.when(left.expr.is_not_null()).then(False)
        return same if compare is operator.eq else ~same
    is_ordered = isinstance(left.kind, str)
    if left.kind != right.kind or left.kind in (None, "None", "list") or not (is_equality or is_ordered):
        raise _Untranslatable
    if is_equality and left.exact and right.exact:
        compare = pl.Expr.eq_missing if compare is operator.eq else pl.Expr.ne_missing
    result: pl.Expr = compare(left.expr, right.expr)
    return result


def _as_float(term: _Term) -> _Term:
    if term.kind == "float":
        return term
    return _Term(pl.when(term.expr.is_between(-(2**53), 2**53)).then(term.expr.cast(pl.Float64)), "float")


def _arithmetic(apply: Any, left: _Term, right: _Term) -> _Term:
    kinds, is_sum = {left.kind, right.kind}, apply in (operator.add, operator.sub)
    if kinds == {"int"} and apply is not operator.truediv:
        return _Term(_whole(apply, left.expr, right.expr), "int")
    if kinds <= {"int", "float"} and apply not in (operator.floordiv, operator.mod):
        floats = [_as_float(left).expr, _as_float(right).expr]
        if apply is operator.truediv:
            quotient = pl.struct(a=floats[0], b=floats[1].replace(0.0, None))
            return _Term(quotient.map_batches(_divided, pl.Float64).fill_nan(None), "float")
        return _Term(apply(*floats).fill_nan(None), "float")
    if is_sum and kinds == {"timedelta"}:
        return _Term(_whole(apply, _count(left), _count(right)).cast(pl.Duration("us")), "timedelta")
    if is_sum and left.kind in ("date", "datetime", "naive"):
        unit_us = _DAY_US if left.kind == "date" else 1
        if apply is operator.sub and right.kind == left.kind:
            return _Term(((_count(left) - _count(right)) * unit_us).cast(pl.Duration("us")), "timedelta")
        if right.kind == "timedelta":
            dtype = dtype_of(ValueType(left.kind))
            moved = _whole(apply, _count(left), _count(right) // unit_us)
            return _Term(pl.when(in_python_range(moved, dtype)).then(moved).cast(dtype), left.kind)
    raise _Untranslatable


def _count(times: _Term) -> pl.Expr:
    return times.expr.to_physical().cast(pl.Int64)


def _whole(apply: Any, left: pl.Expr, right: pl.Expr) -> pl.Expr:
    """Arithmetic on ints, where it cannot overflow. Polars itself gives a null for a division by zero."""
    is_division = apply in (operator.floordiv, operator.mod)
    size = left.cast(pl.Float64) if is_division else apply(left.cast(pl.Float64), right.cast(pl.Float64))
    return pl.when(size.abs() < 2.0**62).then(apply(left, right))


def _divided(pairs: pl.Series) -> pl.Series:
    """Polars may multiply by a reciprocal, which rounds twice."""
    import numpy as np

    with np.errstate(all="ignore"):
        return pl.Series(np.divide(*(part.to_numpy() for part in pairs.struct.unnest())))


def _called(function: object, term: _Term) -> _Term:
    if function is builtins.abs and term.kind in ("int", "float"):
        return _Term(_arithmetic(operator.mul, term, _literal(1)).expr.abs(), term.kind)
    if function is builtins.len and term.kind in ("str", "list"):
        length = term.expr.str.len_chars() if term.kind == "str" else term.expr.list.len()
        return _Term(length.cast(pl.Int64), "int")
    raise _Untranslatable
