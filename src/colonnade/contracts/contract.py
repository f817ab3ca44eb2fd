"""The class that users subclass."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Unpack, overload

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, ValidationError

from colonnade.contracts.core.declarations import read_fields, require_enforceable
from colonnade.contracts.core.instances import changeable, is_watched, mark_updated, set_origin
from colonnade.contracts.core.markers import zone_named
from colonnade.contracts.core.safe_defaults import gated, guard_model
from colonnade.contracts.core.schemas import DESCRIPTION, layer, model_validators, validator_of
from colonnade.contracts.description import Description, Lookup
from colonnade.contracts.messages import MANY_KEYS, with_advice, without_most_unknown
from colonnade.errors import UsageError

if TYPE_CHECKING:
    from os import PathLike

    import polars as pl

    from colonnade.contracts.frames import CheckedFrame


class Contract(BaseModel):
    """A frozen pydantic model with safe defaults, which judges a record and each row of a frame alike.

    `class C(Contract, timezone="UTC")` names the zone in which zoneless times are read.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True, protected_namespaces=())

    __timezone__: ClassVar[str | None] = None
    __feature_set__: ClassVar[str | None] = None
    __lookups__: ClassVar[tuple[Lookup, ...]] = ()
    #: For a feature set's contract, those whose validators made its values, each with its fields' prefix.
    __sources__: ClassVar[tuple[tuple[str, type["Contract"]], ...]] = ()
    __description__: ClassVar[Description]
    #: Whether the class was made from a description, and not declared.
    __built__: ClassVar[bool] = False
    #: The fields whose values can be changed in place, and whether an instance keeps a copy to notice it.
    __changeable__: ClassVar[tuple[str, ...]] = ()
    __watched__: ClassVar[bool] = False
    #: A quicker validator that is tried first. A refused record is judged again, so never with user code.
    __accept__: ClassVar[Callable[..., Any] | None] = None
    #: What the frame edge has prepared for this class. It lives here so that it ends with the class.
    __prepared__: ClassVar[dict[object, Any]]

    def __init_subclass__(cls, *, timezone: str | None = None, **config: Unpack[ConfigDict]) -> None:
        super().__init_subclass__(**config)
        cls.__accept__ = None
        if timezone is not None:
            zone_named(timezone)
            cls.__timezone__ = timezone

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler, /) -> Any:
        schema: Any = handler.resolve_ref_schema(handler(source))
        if DESCRIPTION in schema.get("metadata", {}) or cls.__pydantic_generic_metadata__["parameters"]:
            return schema
        fields = read_fields(schema, handler.resolve_ref_schema, timezone=cls.__timezone__)
        if not cls.__built__:
            require_enforceable(cls.__name__, fields)
        description = Description(
            cls.__name__, fields, model_validators(schema), cls.__feature_set__, cls.__lookups__
        )
        cls.__description__, cls.__prepared__ = description, {}
        cls.__changeable__ = changeable(cls, fields)
        cls.__watched__ = is_watched(cls, fields, has_model_validators=bool(description.model_validators))
        guarded = guard_model(schema, fields, description.model_validators, handler.resolve_ref_schema)
        return {**guarded, "metadata": {**guarded.get("metadata", {}), DESCRIPTION: description}}

    @classmethod
    def __pydantic_on_complete__(cls) -> None:
        if "__description__" not in vars(cls):
            return
        schema: Any = cls.__pydantic_core_schema__
        description, config = cls.__description__, layer(schema, "model")["config"]
        if any(spec.type.innermost.fields for spec in description.fields):
            # A nested class that is no contract has the safe defaults only in this copy of its schema.
            cls.__pydantic_validator__ = validator_of(schema, config)
        if not description.has_validators:
            cls.__accept__ = validator_of(gated(schema, description.fields), config).validate_python

    @classmethod
    def describe(cls) -> Description:
        """Each field's type, rules and path, as a value that can be printed, stored and compared."""
        if not cls.__pydantic_complete__:
            # Using the validator retries a forward reference, and raises pydantic's error if it still fails.
            cls.__pydantic_validator__.title  # noqa: B018
        if "__description__" not in vars(cls):
            raise UsageError(f"{cls.__name__} is generic; give it its types, as in {cls.__name__}[float]")
        return cls.__description__

    @classmethod
    def check_frame(cls, data: Any, *, ignore_extra: bool = False) -> "CheckedFrame":
        """Split a frame, a list of records or a file into `.valid`, `.rejected` and `.errors`."""
        from colonnade.contracts.frames import check_frame

        return check_frame(cls, data, ignore_extra=ignore_extra)

    @overload
    @classmethod
    def validate_frame(cls, data: "pl.LazyFrame", *, ignore_extra: bool = False) -> "pl.LazyFrame": ...
    @overload
    @classmethod
    def validate_frame(
        cls, data: "pl.DataFrame | list[Any] | str | PathLike[str]", *, ignore_extra: bool = False
    ) -> "pl.DataFrame": ...
    @overload
    @classmethod
    def validate_frame(cls, data: Any, *, ignore_extra: bool = False) -> Any: ...
    @classmethod
    def validate_frame(cls, data: Any, *, ignore_extra: bool = False) -> Any:
        """The typed frame, of the kind that went in, or a `ContractError` with every problem."""
        from colonnade.contracts.frames import validate_frame

        return validate_frame(cls, data, ignore_extra=ignore_extra)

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
                raise _advised(type(self), error) from None
            if made is not self:
                # A model validator gave a changed copy.
                self.__setstate__(made.__getstate__())

        # Otherwise pydantic takes this for the user's own `__init__`, and routes all validation through it.
        __init__.__pydantic_base_init__ = True

        @classmethod
        def model_validate(cls, obj, **options):
            """Judge one record: a mapping, a row of a pandas frame, or what is unchecked in an instance."""
            if type(obj) is not dict:
                if type(obj) is cls and type(obj.__pydantic_fields_set__) is set and not cls.__changeable__:
                    return obj
                if isinstance(obj, cls):
                    from colonnade.contracts.core.validators import checked_instance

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
                raise _advised(cls, error) from None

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
                raise _advised(cls, error) from None


def as_record(row: Any) -> Any:
    """A pandas row or a named tuple as a dict, and anything else as it is."""
    if isinstance(row, tuple) and hasattr(row, "_asdict"):
        return row._asdict()
    if type(row).__name__ == "Series" and type(row).__module__.startswith("pandas"):
        return dict(row.items())
    return row


def shortened(contract: type[Contract], record: dict[Any, Any]) -> dict[Any, Any]:
    """A record of very many keys without most of the unknown ones, if any of them would be refused."""
    description = contract.describe()
    refuses = contract.model_config.get("extra") == "forbid" and not description.reshapes_records
    return without_most_unknown(record, description.fields) if refuses else record


def _advised(contract: type[Contract], error: ValidationError) -> ValidationError:
    fields = vars(contract)["__description__"].fields if "__description__" in vars(contract) else ()
    return with_advice(error, fields, hide_input=contract.model_config.get("hide_input_in_errors", False))
