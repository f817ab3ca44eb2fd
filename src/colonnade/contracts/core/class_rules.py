"""Gathers the rules of a class, and puts its row rules into its schema, after all else."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, cast

from pydantic import BaseModel
from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError

from colonnade.contracts.core.compiled import declaration_of, hides_values, is_contract
from colonnade.contracts.core.markers import MARKERS, References
from colonnade.contracts.core.schemas import (
    Resolve,
    Schema,
    every_part,
    fields_in,
    layer,
    with_step,
    without_step,
)
from colonnade.contracts.fields import ContractSpec, FieldSpec
from colonnade.contracts.rules import Rule, RuleInput, broken, marked_rules
from colonnade.errors import UsageError

M = TypeVar("M", bound=BaseModel)
_ROW_RULES = "colonnade_row_rules"


def unique_rules(keys: Any) -> Iterator[Rule]:
    """What `unique=` says."""
    for key in keys if isinstance(keys, list | tuple) else [keys]:
        if not (isinstance(key, list | tuple) and key and all(isinstance(name, str) for name in key)):
            raise UsageError(f'unique={keys!r}: give a list of keys, as in unique=[("hotel", "room")]')
        yield Rule("unique", f"({', '.join(key)})", tuple(dict.fromkeys(key)))


def read_rules(schema: Schema, declaration: ContractSpec, resolve: Resolve) -> Iterator[Rule]:
    """The rules among a class's methods and its fields' markers."""
    for name, field in fields_in(schema).items():
        _refuse_nested(declaration.name, declaration[name])
        for marker in _references_in(field, resolve):
            target = marker.contract.describe()[marker.field]
            words = f"{marker.contract.__name__}.{marker.field}"
            if declaration[name].kind != target.kind or target.type.item or target.type.fields:
                raise UsageError(
                    f"{declaration.name}.{name} is {declaration[name].type}, and {words} is {target.type}; "
                    "a reference is between single values of one type"
                )
            yield Rule("references", f"{name} to {words}", (name,), code=marker)
    yield from marked_rules(layer(schema, "model")["cls"], declaration.names)


def _references_in(schema: Schema, resolve: Resolve) -> Iterator[References]:
    for part in every_part(schema):
        if isinstance(part.get("type"), str):
            yield from (
                each for each in part.get("metadata", {}).get(MARKERS, ()) if type(each) is References
            )
            if part["type"] == "definition-ref":
                yield from _references_in(resolve(part), resolve)


def _refuse_nested(owner: str, spec: FieldSpec) -> None:
    inner = spec.type.innermost
    if inner.kind == "struct" and inner.cls:
        enforces = is_contract(inner.cls)
        for rule in inner.cls.__rules__ if enforces else marked_rules(inner.cls, ()):
            if rule.kind != "rule" or not enforces:
                fix = "put it on the outer one" if enforces else f"make {inner.cls.__name__} a Contract"
                raise UsageError(f"{owner}.{spec.name}: {rule} does not hold in a nested class; {fix}")
    for each in inner.fields:
        _refuse_nested(f"{owner}.{spec.name}", each)


def require_keys(rules: Sequence[Rule], declaration: ContractSpec) -> None:
    for rule in rules:
        for spec in [declaration[name] for name in rule.fields if rule.kind == "unique"]:
            if spec.type.item or spec.type.fields:
                raise UsageError(
                    f"{declaration.name}: {rule} takes single values, and {spec.name} is not one"
                )


def with_row_rules(schema: Schema, contract: type[BaseModel]) -> Schema:
    return with_step(schema, _ROW_RULES, "after", lambda instance: keeping_rules(contract, instance))


def without_row_rules(schema: Schema) -> Schema:
    return without_step(schema, _ROW_RULES)


def keeping_rules(contract: Any, instance: M) -> M:
    """The instance, or a `ValidationError` with each of the contract's row rules that it breaks."""
    hides, errors = hides_values(contract), []
    for rule in contract.__rules__:
        if rule.kind == "rule" and (message := broken(rule, instance, hides_values=hides)):
            error = PydanticCustomError(cast(Any, rule.name), cast(Any, message))
            specs = (declaration_of(contract)[name] for name in rule.fields)
            read = RuleInput(
                {spec.name: spec.type.for_display(getattr(instance, spec.name)) for spec in specs}
            )
            errors.append(InitErrorDetails(type=error, loc=(), input=read))
    if errors:
        raise ValidationError.from_exception_data(contract.__name__, errors, hide_input=hides)
    return instance
