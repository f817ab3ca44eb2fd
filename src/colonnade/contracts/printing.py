"""A field's rules and default in words, for a description and for a list of changes."""

from typing import Any

from colonnade.contracts.fields import FieldSpec, ValueType
from colonnade.contracts.messages import shown

_SIGNS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "min_length": "length >=", "max_length": "length <="}


def rule_in_words(name: str, value: Any) -> str:
    if name in _SIGNS:
        return f"{_SIGNS[name]} {str(value).removesuffix('.0')}"
    words = name.replace("_", " ")
    return words if value is True else f"{words} {value}"


def default_in_words(spec: FieldSpec) -> str:
    if spec.required:
        return "required"
    if spec.default_factory:
        return f"default from {spec.default_factory}"
    return f"default {'None' if spec.default is None else shown(spec.type.for_display(spec.default))}"


def rules_in_words(spec: FieldSpec) -> str:
    words = _type_in_words(spec.type)
    words += [f"alias {shown(alias)}" for alias in spec.aliases]
    flags = {"id": spec.identifies, "unique": spec.unique, "computed": spec.computed}
    words += [word for word, said in flags.items() if said]
    return ", ".join(words if spec.required else [*words, default_in_words(spec)])


def _type_in_words(value_type: ValueType) -> list[str]:
    order = [*_SIGNS, *sorted(value_type.rules.keys() - _SIGNS.keys())]
    rules = {name: value_type.for_display(value) for name, value in value_type.rules.items()}
    words = ["strict"] if value_type.strict else []
    words += [rule_in_words(name, rules[name]) for name in order if name in rules]
    for marker in ("unit", "format", "timezone"):
        if said := getattr(value_type, marker):
            words.append(f'{marker} "{said}"')
    words += [f"validator {name}" for name in value_type.validators]
    if value_type.item:
        words += [f"each {word}" for word in _type_in_words(value_type.item)]
    return words + [f"{spec.name} ({said})" for spec in value_type.fields if (said := rules_in_words(spec))]
