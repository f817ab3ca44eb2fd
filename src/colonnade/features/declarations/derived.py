"""A derived feature: an annotated Python function of a row's other fields. Nothing here loads Polars."""

import dis
import inspect
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise
from math import isfinite
from typing import Any, NamedTuple, get_type_hints
from uuid import UUID

from pydantic import PydanticUserError, ValidationError, create_model

from colonnade.contracts import NESTED, Contract, FieldSpec, ValueType, from_cell, to_cell, value_judge
from colonnade.contracts.behaviour import Code, Row
from colonnade.errors import UsageError
from colonnade.features.declarations.table import without_caches
from colonnade.features.errors import DerivedFeatureError
from colonnade.features.times import to_datetime, to_us

NOW = "now"
END = "_window_end_us"
"""The column that holds the time at which a row's windows end. The parameter `now` reads it."""

_CLOCKS = {f"{cls}.{call}" for cls in ("datetime", "Timestamp") for call in ("now", "utcnow", "today")}
_CLOCKS |= {"date.today", "time.time", "time.time_ns"}
_PLAIN = [each for cls in (bool, int, float, str) for each in (cls, cls | None)]
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 100


class Parameter(NamedTuple):
    """One parameter of a function: the column that it reads, and what makes an argument of a cell."""

    column: str
    allows_none: bool
    convert: Callable[[Any], Any] | None


class Derived:
    """`function` as a feature: its name is the feature's, and its return type the field's.

    With `hides_input`, its errors show no value, as a contract's do under `hide_input_in_errors`.
    """

    def __init__(self, function: Callable[..., Any], *, hides_input: bool) -> None:
        self.function = function
        self._hides_input = hides_input
        self.name = _checked_name(function)
        self.takes = {name: self._spec_of(name).type for name in self._parameter_names()}
        """The type of each parameter, in order."""
        self.gives = self._result.describe().fields[0].without_validators()
        if clock := _clock_read_by(function):
            raise self.refusal(
                f"it calls {clock}(), so a join would give it the time of the join; give it the parameter "
                f'"{NOW}: datetime" instead'
            )

    def __getstate__(self) -> dict[str, Any]:
        return without_caches(self)

    @property
    def reads(self) -> list[str]:
        """The fields that its parameters name."""
        return [name for name in self.takes if name != NOW]

    def field_beside(self, fields: Mapping[str, FieldSpec]) -> FieldSpec:
        """Its own field in a row that has `fields`, once each parameter is seen to fit the one it names."""
        given = self._given(fields)
        for name, wanted in self.takes.items():
            if not _fits(given[name], wanted):
                fitting = replace(given[name], nullable=wanted.nullable)
                raise self.refusal(
                    f'parameter "{name}" is annotated {wanted}, and would be given {given[name]}; '
                    f"annotate it as {fitting}"
                )
        may_skip = any(given[name].nullable and not wanted.nullable for name, wanted in self.takes.items())
        spec = replace(self.gives, name=self.name)
        return spec.nullable_required() if may_skip else spec

    def code_beside(self, fields: Mapping[str, FieldSpec]) -> Code:
        """It as code to probe, with made-up values of the fields that it reads."""

        def call(row: Row) -> Any:
            cells = _as_cells(row)
            return self.cell_in(cells | {END: to_us(row[NOW])} if NOW in row else cells, 0)

        return Code.of_function(self.function, call, self._given(fields))

    def refusal(self, problem: str) -> UsageError:
        return UsageError(f'derived feature "{self.name}": {problem}')

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(END, False, to_datetime)
            if name == NOW
            else Parameter(name, wanted.nullable, _argument_maker(wanted))
            for name, wanted in self.takes.items()
        )

    @cached_property
    def call(self) -> Callable[..., Any]:
        """The function, with every argument by position."""
        function, names = self.function, tuple(self.takes)
        kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
        if inspect.Parameter.KEYWORD_ONLY not in kinds:
            return function
        cut = kinds.index(inspect.Parameter.KEYWORD_ONLY)
        return lambda *given: function(*given[:cut], **dict(zip(names[cut:], given[cut:], strict=True)))

    @cached_property
    def plain_type(self) -> type | None:
        """The class of the results that are their own cells, where the return type has no further rule."""
        declared = self._result.describe().fields[0].type
        is_bare = replace(declared, nullable=False) == ValueType(declared.kind)
        return {"float": float, "int": int, "bool": bool, "str": str}.get(declared.kind) if is_bare else None

    def cell_in(self, row: Mapping[str, Any], position: int) -> Any:
        """Its value for a row of cells, which is at `position` in what the caller was given."""
        arguments = []
        for column, allows_none, convert in self.parameters:
            if (cell := row[column]) is None:
                if not allows_none:
                    return None
            elif convert:
                cell = convert(cell)
            arguments.append(cell)
        try:
            result = self.call(*arguments)
        except Exception as error:
            raise self.raised(error, arguments, position) from error
        if (cls := type(result)) is self.plain_type and (cls is bool or (cls is float and isfinite(result))):
            return result
        return self.cell_of(result, arguments, position)

    def cell_of(self, result: Any, arguments: Sequence[Any], position: int) -> Any:
        """A result as its column holds it, once it is seen to be of the return type."""
        try:
            return self._check(result)
        except ValidationError as error:
            reason = f" ({error.errors()[0]['msg']})"
        except TypeError:
            reason = ""
        outcome = f"gave {self._shown(result)}, which is no {self.gives.type}{reason}"
        raise self._failure(f"{outcome}; change its code or its return type", arguments, position)

    def raised(self, error: BaseException, arguments: Sequence[Any], position: int) -> DerivedFeatureError:
        detail = "" if self._hides_input else f": {error}"
        failure = self._failure(f"raised {type(error).__name__}{detail}", arguments, position)
        failure.__cause__ = error
        return failure

    def _given(self, fields: Mapping[str, FieldSpec]) -> dict[str, ValueType]:
        return {name: ValueType("datetime") if name == NOW else fields[name].type for name in self.takes}

    def _shown(self, value: Any) -> str:
        return "..." if self._hides_input else _SHORT.repr(value)

    def _failure(self, outcome: str, arguments: Sequence[Any], position: int) -> DerivedFeatureError:
        given = (f"{name}={self._shown(each)}" for name, each in zip(self.takes, arguments, strict=True))
        call = f"{self.name}({', '.join(given)})"
        return DerivedFeatureError(f'derived feature "{self.name}", row {position}: {call} {outcome}')

    @cached_property
    def _check(self) -> Callable[[Any], Any]:
        judge, convert = value_judge(self._result, "value"), to_cell(self.gives.type)
        takes_text = self.gives.kind == "str"

        def check(result: Any) -> Any:
            # A contract reads "7" as a number, since files hold text. From a function it is a mistake.
            if type(result) is str and not takes_text:
                raise TypeError
            return convert(judge(result)) if convert else judge(result)

        return check

    @cached_property
    def _result(self) -> type[Contract]:
        return self._contract_of("return")

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        try:
            return get_type_hints(self.function, include_extras=True)
        except (NameError, SyntaxError, TypeError) as error:
            raise self.refusal(
                f"its annotations cannot be read ({error}); use types that its module defines or imports"
            ) from None

    def _parameter_names(self) -> Iterable[str]:
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise self.refusal(f"{parameter} names no field; give each field a parameter of its own")
            yield name

    def _spec_of(self, name: str) -> FieldSpec:
        return self._contract_of(name).describe().fields[0]

    def _contract_of(self, name: str) -> type[Contract]:
        """A contract of one field, which has the annotation of a parameter or of the result."""
        place, example = (
            ("its return type", f"def {self.name}(...) -> float")
            if name == "return"
            else (f'the type of parameter "{name}"', f"{name}: {'datetime' if name == NOW else 'float'}")
        )
        if name not in self._annotations:
            raise self.refusal(f"{place} is missing; annotate it, as in {example}")
        annotation = self._annotations[name]
        try:
            return (_plain_contract if annotation in _PLAIN else _contract_with)(annotation)
        except UsageError as error:
            problem = str(error).partition(": ")[2]
        except PydanticUserError:
            problem = "no column can hold this type; use a type that a contract's field can have"
        raise self.refusal(f"{place} is {inspect.formatannotation(annotation)}, and {problem}")


def _contract_with(annotation: Any) -> type[Contract]:
    return create_model("Derived", __base__=Contract, value=(annotation, ...))


# Making a contract takes a millisecond, and most annotations are of a few types.
_plain_contract = cache(_contract_with)


def _checked_name(function: object) -> str:
    name = getattr(function, "__name__", None)
    if not callable(function) or isinstance(function, type) or not (name and name.isidentifier()):
        raise UsageError(
            f"{function!r} cannot be a derived feature; write a function with def, named as the feature"
        )
    if name.startswith("_") or name == NOW:
        raise UsageError(f'a derived feature cannot be named "{name}"; rename the function')
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise UsageError(f'derived feature "{name}": it must return its value; use neither async nor yield')
    return str(name)


def _clock_read_by(function: Callable[..., Any]) -> str | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    steps = pairwise(dis.get_instructions(code)) if code else ()
    named = (f"{one.argval}.{two.argval}" for one, two in steps if two.opname in ("LOAD_ATTR", "LOAD_METHOD"))
    return next((name for name in named if name in _CLOCKS), None)


def _as_cells(made_up: Any) -> Any:
    """Made-up values differ from cells only in their UUIDs."""
    if type(made_up) in (float, int, str):
        return made_up
    if isinstance(made_up, dict):
        return {_as_cells(name): _as_cells(each) for name, each in made_up.items()}
    if isinstance(made_up, list):
        return list(map(_as_cells, made_up))
    return str(made_up) if isinstance(made_up, UUID) else made_up


def _fits(given: ValueType, wanted: ValueType) -> bool:
    """Whether every value of `given` but None is one of `wanted`. As in Python, a float may be an int."""
    if wanted.choices is not None:
        return given.kind == wanted.kind and set(given.choices or [None]) <= set(wanted.choices)
    if wanted.is_held_as_text:
        return given.form == wanted.form
    if given.kind != wanted.kind:
        return (given.kind, wanted.kind) == ("int", "float")
    inner = [(given.item, wanted.item)] if given.item and wanted.item else []
    if [spec.name for spec in given.fields] != [spec.name for spec in wanted.fields]:
        return False
    inner += [(one.type, other.type) for one, other in zip(given.fields, wanted.fields, strict=True)]
    return all(_fits(one, other) and one.nullable <= other.nullable for one, other in inner)


def _argument_maker(wanted: ValueType) -> Callable[[Any], Any] | None:
    """Lists and nested values are copied: a function that sorts its argument must not change the row."""
    convert = from_cell(wanted)
    if wanted.kind not in NESTED:
        return convert
    is_flat = wanted.item is not None and wanted.item.kind not in NESTED
    copy: Callable[[Any], Any] = list if is_flat else deepcopy
    return copy if convert is None else lambda cell: convert(copy(cell))
