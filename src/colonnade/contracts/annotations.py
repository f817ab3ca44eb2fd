"""`checked`, which enforces the `Frame[Loan]` annotations of a function."""

import inspect
from collections.abc import Callable
from functools import cache, partial, wraps
from types import GenericAlias, NoneType, SimpleNamespace, UnionType
from typing import (
    Any,
    TypeVar,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

from colonnade.contracts.contract import Contract, Frame, FrameOptions
from colonnade.contracts.frames.second_pass import marked_if_handed_out
from colonnade.errors import ColonnadeError, UsageError

F = TypeVar("F", bound=Callable[..., Any])
_Validate = Callable[[Any], Any]

_GATHERED_IN: dict[object, type] = {
    inspect.Parameter.VAR_POSITIONAL: list,
    inspect.Parameter.VAR_KEYWORD: dict,
}


@overload
def checked(function: F, /) -> F: ...
@overload
def checked(**options: Unpack[FrameOptions]) -> Callable[[F], F]: ...
def checked(function: Any = None, /, **options: Unpack[FrameOptions]) -> Any:
    """Validates each argument that is annotated as a `Frame`, and likewise the result.

    The function is given the typed frames. Rows that have been through the contract's validators do not go
    through them again. The `options` are those of `validate_frame`.
    """
    if function is None:
        return partial(checked, **options)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(f"{function.__qualname__} is a generator; call validate_frame on what it yields")
    signature = inspect.signature(function)
    # On the first call, since an annotation may name a class that is defined further down.
    checks = cache(lambda: _checks_of(function, signature, options))

    def passed(name: str, value: Any) -> Any:
        try:
            return checks()[name](value) if name in checks() else value
        except ColonnadeError as error:
            error.add_note(f"in {'the result' if name == 'return' else name} of {function.__qualname__}()")
            raise

    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs)
        given.arguments = {name: passed(name, value) for name, value in given.arguments.items()}
        return function(*given.args, **given.kwargs)

    @wraps(function)
    def checking(*args: Any, **kwargs: Any) -> Any:
        return passed("return", call(*args, **kwargs))

    @wraps(function)
    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return passed("return", await call(*args, **kwargs))

    return awaiting if inspect.iscoroutinefunction(function) else checking


def _checks_of(function: Any, signature: inspect.Signature, options: FrameOptions) -> dict[str, _Validate]:
    found, scope = {}, inspect.unwrap(function).__globals__
    for name, annotation in function.__annotations__.items():
        try:
            hint = get_type_hints(SimpleNamespace(__annotations__={name: annotation}), scope)[name]
        except NameError as error:
            if "Frame[" in str(annotation):
                raise UsageError(f"{error}; define or import it at the top of the module") from None
            continue
        if container := name != "return" and _GATHERED_IN.get(signature.parameters[name].kind):
            hint = GenericAlias(container, hint)
        if check := _check_of(hint, options):
            found[name] = check
    if not found:
        raise UsageError("no annotation is a Frame; write one such as Frame[Loan], or drop @checked")
    return found


def _check_of(hint: Any, options: FrameOptions) -> _Validate | None:
    """What validates the frames in a value of this type. None if it has none."""
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if origin is Frame:
        if not (parts and isinstance(parts[0], type) and issubclass(parts[0], Contract)):
            raise UsageError(f"{hint} names no contract; write it as Frame[Loan]")
        return lambda data: parts[0].validate_frame(marked_if_handed_out(parts[0], data), **options)
    inner = [_check_of(part, options) for part in parts]
    if not any(inner):
        return None
    each = next(filter(None, inner))
    if origin in (Union, UnionType) and len(parts) == 2 and NoneType in parts:
        return lambda value: None if value is None else each(value)
    if origin is list or (origin is tuple and parts[-1] is ...):
        return lambda values: origin(map(each, values))
    if origin is tuple:
        return lambda values: tuple(
            check(one) if check else one for check, one in zip(inner, values, strict=True)
        )
    if origin is dict:
        return lambda values: {key: each(value) for key, value in values.items()}
    raise UsageError(f"cannot check {hint}; a Frame goes alone, beside None, or in a list, a tuple or a dict")
