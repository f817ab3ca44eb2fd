"""Whether a contract can serve a model that was fitted with another.

A plain contract must be the same one. A feature set need only give the model's inputs, and whatever they are
computed from or looked up by, as they were given at the fit.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from colonnade.contracts import Contract, Description, FieldSpec, ValueType
from colonnade.contracts.behaviour import Behaviour, Code, changes, changes_values, code_of
from colonnade.model.encoding import inputs_of
from colonnade.model.errors import ContractDriftError


def require_same(
    old: Description,
    recorded: Mapping[str, Behaviour] | None,
    contract: type[Contract],
    accepted: Collection[str],
) -> None:
    """Raise unless `contract` can serve a model that was fitted with `old`.

    `recorded` is what the code did at the fit, and `accepted` names the code that may differ.
    """
    new, feature_set = contract.describe(), old.feature_set
    # A class that was built from a description brings no code to compare.
    has_code = new.has_validators or contract.__sources__
    # Rules only judge, and so give the model no other values.
    old, new = replace(old, rules=()), replace(new, rules=())
    if recorded is not None:
        old, new = _without_validator_names(old), _without_validator_names(new)
    if new.feature_set:
        names = needed(old)
        if recorded is not None:
            unneeded = set(old.names) - names
            recorded = {
                key: each for key, each in recorded.items() if key.removesuffix(".default") not in unneeded
            }
        old = only(old if recorded is None else old.without_validators(), names)
        new = only(new, names)
    if differences := old.changes_to(_without_harmless_changes(new, old) if new.feature_set else new):
        lookup = f'look the request up in "{feature_set}" and ' if feature_set else ""
        raise ContractDriftError(
            f"{contract.__name__} differs from the contract that the model was fitted with:\n"
            + "".join(f"  {difference}\n" for difference in differences)
            + f"Either {lookup}use that contract, or train again."
        )
    in_code = _changed_code(recorded, contract, old) if recorded is not None and has_code else {}
    found = in_code | old.redefined_in(new)
    if refused := [name for name in found if name not in accepted]:
        flags = " ".join(f"--accept-changed {name}" for name in refused)
        what = "code" if in_code.keys() >= set(refused) else "definition"
        raise ContractDriftError(
            f"the {what} of {contract.__name__} has changed since the model was fitted:\n"
            + "".join(f"  {name}: {found[name]}\n" for name in refused)
            + f"Undo the change, or {'join and ' if feature_set else ''}train again. "
            "If the values still mean what they did, load the "
            f"model with accept_changed={refused} or, in a command, {flags}"
        )


def needed(description: Description) -> set[str]:
    """A model's inputs, and the fields that they are derived from or looked up by."""
    reads = {field: lookup.key for lookup in description.lookups for field in lookup.fields}
    reads |= {each.name: each.reads for each in description.definitions if each.reads}
    names = {spec.name for spec in inputs_of(description.fields)}
    while more := {read for name in names for read in reads.get(name, ())} - names:
        names |= more
    return names


def only(description: Description, names: Collection[str]) -> Description:
    """These fields, with their lookups and definitions."""
    lookups = [
        replace(lookup, fields=fields)
        for lookup in description.lookups
        if (fields := tuple(field for field in lookup.fields if field in names))
    ]
    defined = {*names, *(f"{lookup.table}.key" for lookup in lookups)}
    return replace(
        description,
        fields=tuple(spec for spec in description.fields if spec.name in names),
        lookups=tuple(lookups),
        definitions=tuple(each for each in description.definitions if each.name in defined),
    )


def code_behind(contract: type[Contract], description: Description) -> dict[str, Code]:
    """The code of `contract` that a model of `description` depends on."""
    if not contract.__sources__:
        return code_of(contract)
    origins = {"model_validators"}
    for name in needed(description):
        origins.update(contract.__origins__.get(name, [name]))
    codes = {
        name: code for name, code in code_of(contract).items() if name.removesuffix(".default") in origins
    }
    for prefix, _ in contract.__sources__:
        if code := codes.get(name := f"{prefix}model_validators"):
            codes[name] = replace(code, gives=[field for field in code.takes if prefix + field in origins])
    return codes


def _changed_code(
    recorded: Mapping[str, Behaviour], contract: type[Contract], old: Description
) -> dict[str, str]:
    found = changes(recorded, code_behind(contract, old))
    # A new validator that only judges lets fewer values through, and changes none.
    for prefix, source in contract.__sources__:
        for name, code in code_of(source).items():
            is_new = prefix + name in found and prefix + name not in recorded and code.takes
            if is_new and not changes_values(source, name, code):
                del found[prefix + name]
    return found


def _without_harmless_changes(new: Description, old: Description) -> Description:
    """`new`, with `old`'s bounds, choices, field order and name, none of which changes a value."""

    def of_type(now: ValueType, was: ValueType) -> ValueType:
        shaping = ("strip_whitespace", "to_lower", "to_upper")
        rules = {name: rule for name, rule in was.rules.items() if name not in shaping}
        return replace(
            now,
            nullable=now.nullable or was.nullable,
            rules=rules | {name: now.rules[name] for name in shaping if name in now.rules},
            choices=was.choices,
            item=now.item and was.item and of_type(now.item, was.item),
        )

    def of_field(now: FieldSpec, was: FieldSpec) -> FieldSpec:
        # A default is a value that the model is given. Having none is only stricter.
        given = was if now.required else now
        return replace(given, type=of_type(now.type, was.type), identifies=was.identifies)

    fields = tuple(of_field(new[was.name], was) for was in old.fields if was.name in new)
    return replace(new, fields=fields, feature_set=old.feature_set)


def _without_validator_names(description: Description) -> Description:
    """With only the kind of each validator. Where its answers are known, its name does not matter."""

    def kinds(validators: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(validator.partition(" ")[0] for validator in validators)

    def of_type(old: ValueType) -> ValueType:
        item = old.item and of_type(old.item)
        return replace(old, validators=kinds(old.validators), item=item, fields=of_fields(old.fields))

    def of_fields(fields: tuple[FieldSpec, ...]) -> tuple[FieldSpec, ...]:
        return tuple(replace(spec, type=of_type(spec.type)) for spec in fields)

    return replace(
        description,
        fields=of_fields(description.fields),
        model_validators=kinds(description.model_validators),
    )
