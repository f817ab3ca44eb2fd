"""The base of `Contract`: its hooks into pydantic, and the check of one record."""

from collections.abc import Callable, Sequence
from dataclasses import fields as dataclass_fields
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, ValidationError

from colonnade.contracts.core.class_rules import read_rules, require_keys, unique_rules, with_row_rules
from colonnade.contracts.core.compiled import Compiled
from colonnade.contracts.core.declarations import read_fields, require_enforceable
from colonnade.contracts.core.instances import changeable, is_watched, mark_updated, set_origin
from colonnade.contracts.core.revalidation import checked_instance
from colonnade.contracts.core.safe_defaults import guard_model, with_fast_path
from colonnade.contracts.core.schemas import DECLARATION, layer, model_validators, validator_of
from colonnade.contracts.core.validators import advised_error, shortened
from colonnade.contracts.fields import ContractSpec, zone_named
from colonnade.contracts.messages import MANY_KEYS
from colonnade.contracts.rules import Rule
from colonnade.errors import UsageError


class SafeModel(BaseModel):
    """A pydantic model whose fields all fit columns, and whose schema has the safe defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True, protected_namespaces=())

    __timezone__: ClassVar[str | None] = None
    #: The rules that are no method or marker: those of `unique=`, or of the description it was built from.
    __given_rules__: ClassVar[tuple[Rule, ...]] = ()
    __rules__: ClassVar[tuple[Rule, ...]] = ()
    __keeps_extra__: ClassVar[bool] = False
    #: Whether the class was made from a description, and not declared.
    __built__: ClassVar[bool] = False
    __compiled__: ClassVar[Compiled]
    #: A quicker check that is tried first. None with user code, which would run twice on a bad record.
    __accept__: ClassVar[Callable[..., Any] | None] = None

    def __init_subclass__(
        cls,
        *,
        timezone: str | None = None,
        unique: Sequence[Sequence[str]] = (),
        **config: Unpack[ConfigDict],
    ) -> None:
        super().__init_subclass__(**config)
        cls.__accept__ = None
        if "unique" in cls.model_config:
            raise UsageError(
                f'unique is no setting; write class {cls.__name__}(Contract, unique=[("hotel", "room")])'
            )
        inherited = (rule for base in reversed(cls.__mro__) for rule in vars(base).get("__given_rules__", ()))
        cls.__given_rules__ = tuple(dict.fromkeys([*inherited, *unique_rules(unique)]))
        extra: object = cls.model_config.get("extra")
        cls.__keeps_extra__ = extra == "keep" or (extra == "ignore" and cls.__keeps_extra__)
        if cls.__keeps_extra__:
            # A record has no place for them.
            cls.model_config["extra"] = "ignore"
        if timezone is not None:
            zone_named(timezone)
            cls.__timezone__ = timezone

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler, /) -> Any:
        schema: Any = handler.resolve_ref_schema(handler(source))
        if DECLARATION in schema.get("metadata", {}) or cls.__pydantic_generic_metadata__["parameters"]:
            return schema
        fields = read_fields(schema, handler.resolve_ref_schema, timezone=cls.__timezone__)
        declaration = ContractSpec(cls.__name__, fields, model_validators(schema))
        if not cls.__built__:
            require_enforceable(cls.__name__, fields)
            require_keys(cls.__given_rules__, declaration)
        cls.__rules__ = (*cls.__given_rules__, *read_rules(schema, declaration, handler.resolve_ref_schema))
        cls.__compiled__ = Compiled(declaration, changeable(cls, fields), is_watched(cls, declaration), {})
        guarded = guard_model(schema, declaration, handler.resolve_ref_schema)
        if row_rules := [f"after {rule.name}" for rule in cls.__rules__ if rule.kind == "rule"]:
            guarded = with_row_rules(guarded, cls)
            # To a contract that holds this one, they are validators of that field.
            declaration = replace(declaration, model_validators=(*declaration.model_validators, *row_rules))
        return {**guarded, "metadata": {**guarded.get("metadata", {}), DECLARATION: declaration}}

    @classmethod
    def __pydantic_on_complete__(cls) -> None:
        if "__compiled__" not in vars(cls):
            return
        schema: Any = cls.__pydantic_core_schema__
        declaration, config = cls.__compiled__.declaration, layer(schema, "model")["config"]
        if any(spec.type.innermost.fields for spec in declaration.fields):
            # A nested class that is no contract has the safe defaults only in this copy of its schema.
            cls.__pydantic_validator__ = validator_of(schema, config)
        if not declaration.has_validators:
            cls.__accept__ = validator_of(with_fast_path(schema, declaration.fields), config).validate_python

    # Type checkers keep pydantic's signatures, and so know each field as a keyword.
    if not TYPE_CHECKING:

        def __init__(self, /, **data):
            if accept := self.__accept__:
                try:
                    accept(data, self_instance=self)
                    return
                except ValidationError:
                    pass
            try:
                made = self.__pydantic_validator__.validate_python(data, self_instance=self)
            except ValidationError as error:
                raise advised_error(type(self), error) from None
            if made is not self:
                # A model validator gave a changed copy.
                self.__setstate__(made.__getstate__())

        # Otherwise pydantic takes this for the user's own `__init__`, and routes all validation through it.
        __init__.__pydantic_base_init__ = True

        @classmethod
        def model_validate(cls, obj, **options):
            """Judge one record: a mapping, a row of a pandas frame, or what is unchecked in an instance."""
            if type(obj) is not dict:
                if (
                    type(obj) is cls
                    and type(obj.__pydantic_fields_set__) is set
                    and not cls.__compiled__.changeable
                ):
                    return obj
                if isinstance(obj, cls):
                    return checked_instance(cls, obj)
                obj = as_record(obj)
            elif len(obj) > MANY_KEYS and "extra" not in options:
                obj = shortened(cls, obj)
            if not options and (accept := cls.__accept__):
                try:
                    return accept(obj)
                except ValidationError:
                    pass
            try:
                return cls.__pydantic_validator__.validate_python(obj, **options)
            except ValidationError as error:
                raise advised_error(cls, error) from None

        @classmethod
        def model_construct(cls, _fields_set=None, **values):
            """An instance whose values are checked, as a record's are, when Colonnade is given it."""
            instance = super().model_construct(_fields_set, **values)
            set_origin(instance, vars(instance), values, passed=False)
            return instance

        def model_copy(self, *, update=None, deep=False):
            """A copy. The values in `update` are checked, as a record's are, when Colonnade is given it."""
            copy = super().model_copy(update=update, deep=deep)
            if update:
                mark_updated(copy, self, update)
            return copy

        def copy(self, *, update=None, **options):
            copy = super().copy(update=update, **options)
            mark_updated(copy, self, update or {})
            return copy

        @classmethod
        def model_validate_json(cls, json_data, **options):
            """Judge one record that is written as JSON."""
            try:
                return super().model_validate_json(json_data, **options)
            except ValidationError as error:
                raise advised_error(cls, error) from None


def as_record(row: Any) -> Any:
    """A pandas row, a named tuple or a dataclass as a dict, and anything else as it is."""
    if isinstance(row, tuple) and hasattr(row, "_asdict"):
        return row._asdict()
    if type(row).__name__ == "Series" and type(row).__module__.startswith("pandas"):
        return dict(row.items())
    if hasattr(type(row), "__dataclass_fields__"):
        return {field.name: getattr(row, field.name) for field in dataclass_fields(row)}
    return row
