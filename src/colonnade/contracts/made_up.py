"""Made-up inputs for user code. They come from types, rules and the code's constants, never from data."""

import dis
import hashlib
import sysconfig
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property, partial
from random import Random
from types import CodeType, FunctionType, ModuleType
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from colonnade.contracts.column_types import BOUNDS, COLUMN_TYPES
from colonnade.contracts.fields import FieldSpec, ValueType, to_float32
from colonnade.contracts.text_types import made_up_text

Row = dict[str, Any]
ROWS = 200
_MAX_CONSTANTS = 100
_MAX_TEXT_CHARS = 200
# A function may count up to its argument, or raise something to that power.
_MAX_COUNT = 40_000
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))

_MOMENTS = [
    datetime(2021, 3, 14, 15, 9, 26, 535897, UTC),
    datetime(2024, 2, 29, 23, 45, tzinfo=UTC),
    datetime(2010, 7, 4, 0, 30, tzinfo=UTC),
    datetime(1999, 12, 31, 12, tzinfo=UTC),
    datetime(1965, 10, 2, 6, 5, tzinfo=UTC),
    datetime(2041, 1, 7, 18, tzinfo=UTC),
]
_NUMBERS = [37, 0, 1, -1, 2, 5, 12, 64, 99, 250, -480, 1987, 36_500, 720_000, 8_100_000, 1_600_000_000]
_FRACTIONS = [0.00731, 0.25, 0.5, 0.86, 2.5, 13.579, -0.4, 4321.98]
TEXTS = [
    *("Quartz", "jumpy vow", " Mixed Case-Text_7 ", "ZQ", "zqx", "", "Émile Zoë", "a,b;c|d/e", "n/a", "yes"),
    *("No", "42", "00501", "-3.75", "12.5%", "$1,234.50", "1.234,5", " 36 months", "10+ years", "ZQ-1234"),
    *("Someone@Example.com", "https://example.com/a?b=1", "+1 (555) 010-0199", "2021-03-14", "03/04/2021"),
]
_MADE_UP: dict[str, Sequence[Any]] = {
    "bool": [True, False],
    "bytes": [b"Quartz", b"", b"\x00\xff 7"],
    "date": [moment.date() for moment in _MOMENTS],
    "datetime": _MOMENTS,
    "naive": [moment.replace(tzinfo=None) for moment in _MOMENTS],
    "time": [moment.time() for moment in _MOMENTS],
    "timedelta": [timedelta(seconds=seconds) for seconds in (90, 0, 1.5, 7200, 200_000, 4e7, -600)],
    "uuid": [UUID(int=n * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128, version=4) for n in (1, 2, 3)],
}


class Source:
    """The constants and names in some functions, and in those of the user's that they call."""

    def __init__(self, functions: Iterable[Any]) -> None:
        self.numbers: set[float] = set()
        self.names: set[str] = set()
        self._texts: set[str] = set()
        self._steps: set[str] = set()
        self._seen: dict[int, Any] = {}
        for function in functions:
            self._read(function, own=True)

    @cached_property
    def texts(self) -> dict[str, None]:
        return dict.fromkeys(sorted(self._texts)[: 10 * _MAX_CONSTANTS])

    @cached_property
    def words(self) -> dict[str, None]:
        """Texts that the code may treat specially. One may be a secret, so only their digests are kept."""
        return dict.fromkeys(word for text in self.texts for word in _uses_of(text))

    @cached_property
    def _by_digest(self) -> dict[str, str]:
        return {text_digest(word): word for text in self._texts for word in _uses_of(text)}

    def hidden(self, row: Any, answer: list[Any]) -> tuple[Any, list[Any]]:
        """A probe as it is stored: with a digest in place of each text that came from the code."""
        kept = with_texts(row, lambda text: text_digest(text) if self._is_its_own(text) else text)
        return (row, answer) if kept == row else (kept, with_texts(answer, text_digest))

    def _is_its_own(self, text: str) -> bool:
        return text in self.words and text not in TEXTS

    def revealed(self, probes: Iterable[tuple[Any, list[Any]]]) -> Iterator[tuple[Any, Any, list[Any]]]:
        """The stored row, the real row and the answer of each probe whose texts are still in the code."""
        for kept, answer in probes:
            try:
                row = with_texts(kept, lambda text: self._by_digest[text] if text[:1] == "\0" else text)
            except KeyError:
                continue
            yield kept, row, answer

    def fingerprint(self) -> str:
        return hashlib.sha256(repr(sorted(self._steps | self.names)).encode()).hexdigest()

    def _read(self, value: Any, *, own: bool = False) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, str | int | float):
            self._steps.add(repr(value))
            if isinstance(value, str):
                self._read_texts([value])
            elif abs(value) < 2**62:
                self.numbers.add(float(value))
        elif isinstance(value, timedelta):
            self.numbers.add(value.total_seconds())
        elif isinstance(value, dict | set | list):
            # These may fill up as the program runs, so they are no part of the fingerprint.
            self._read_texts(value)
        elif isinstance(value, tuple | frozenset):
            self._read_all(value)
        elif isinstance(value, partial):
            self._read(value.func, own=own)
            self._read_all([*value.args, *value.keywords.values()])
        elif callable(value) and not isinstance(value, type):
            self._read_function(value, own=own)

    def _read_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self._read(value)

    def _read_texts(self, values: Collection[Any]) -> None:
        self._texts.update(each for each in values if isinstance(each, str) and len(each) <= _MAX_TEXT_CHARS)

    def _read_function(self, given: Any, *, own: bool) -> None:
        function = getattr(given, "__func__", given)
        function = getattr(function, "__wrapped__", function)
        is_python = isinstance(function, FunctionType)
        if not is_python or (not own and function.__code__.co_filename.startswith(_INSTALLED)):
            name = getattr(function, "__name__", type(function).__name__)
            self.names.add("time_ns" if name == "time" else name)
            return
        names = set(self._read_code(function.__code__))
        self.names |= names
        owners = getattr(getattr(given, "__self__", None), "__mro__", ())
        scopes = [function.__globals__, *(vars(cls) for cls in owners if cls not in BaseModel.__mro__)]
        modules = [scopes[0][name] for name in names if isinstance(scopes[0].get(name), ModuleType)]
        scopes += [vars(module) for module in modules if module.__name__ == "time" or _is_users(module)]
        self._read_all(scope[name] for scope in scopes for name in names & scope.keys())
        self._read_all(function.__defaults__ or ())
        with suppress(ValueError):  # A cell may be empty.
            self._read_all(cell.cell_contents for cell in function.__closure__ or ())

    def _read_code(self, code: CodeType) -> Iterator[str]:
        yield from code.co_names
        for step in dis.get_instructions(code):
            if isinstance(step.argval, CodeType):
                yield from self._read_code(step.argval)
            elif step.opname in ("BINARY_OP", "COMPARE_OP"):
                self._steps.add(step.argrepr)
            elif step.opcode in dis.hasconst or step.opname == "LOAD_SMALL_INT":
                self._read(step.argval)


def values_of(value_type: ValueType, source: Source) -> list[Any]:
    """Values of the type, in and around its rules, and text too if a validator sees the raw input."""
    kind, rules = value_type.kind, value_type.rules
    bounds = [rules[name] for name in BOUNDS if name in rules]
    values: list[Any]
    if value_type.choices:
        values = list(map(value_type.cls, value_type.choices) if value_type.cls else value_type.choices)
    elif value_type.item:
        items, random = values_of(value_type.item, source), Random(0)
        lengths = [0, 1, 2, 3, 5] if "min_length" not in rules else [rules["min_length"]]
        values = [random.choices(items, k=length) for length in lengths for _ in range(12 if length else 1)]
    elif kind == "dict":
        # An empty key is how a probe marks a value that MessagePack has no type for.
        entries = values_of(value_type.entries, source)
        values = [{each["key"]: each["value"] for each in some if each["key"] != ""} for some in entries]
    elif value_type.is_held_as_text:
        values = [made_up_text(value_type, number * 0x0A3779B9 % 2**32) for number in range(1, 25)]
    elif kind == "struct":
        given: Iterable[FieldSpec] = (spec for spec in value_type.fields if not spec.computed)
        values = mixed_rows({spec.column: values_of(spec.type, source) for spec in given}, ROWS)
    elif kind in ("int", "float", "decimal"):
        values = _numbers(value_type, [float(bound) for bound in bounds], source)
    elif kind == "str":
        sized = [("Qz7" * rules["min_length"])[: rules["min_length"]]] if "min_length" in rules else []
        values = [*TEXTS, *sized, *source.words]
    else:
        values = [*_MADE_UP.get(kind, [COLUMN_TYPES[kind].example]), *bounds]
    if value_type.reads_raw:
        values += [*TEXTS, *source.words, *_NUMBERS] if kind != "str" else _NUMBERS
    return values + [None] * (value_type.nullable or value_type.reads_raw)


def arguments_of(value_type: ValueType, values: list[Any], source: Source) -> list[Any]:
    """`values` for a function's parameter. Times lie apart by its constants, since it will subtract them."""
    if value_type.kind == "int":
        return [each for each in values if each not in _NUMBERS or each < _MAX_COUNT]
    if value_type.kind not in ("datetime", "date", "timedelta"):
        return values
    # Steps of 16 days and an hour reach every hour, weekday and month.
    spans_s = [step * 385 * 3600.0 for step in range(24)]
    edges = [edge + step for edge in sorted(source.numbers)[: _MAX_CONSTANTS // 4] for step in (-0.5, 0.5)]
    spans_s += [edge * unit_s for edge in edges for unit_s in (1, 60, 3600, 86_400)]
    spans = [timedelta(seconds=span_s) for span_s in spans_s if abs(span_s) < 1e10]
    moments = [_MOMENTS[0] - span for span in spans]
    days = [moment.date() for moment in moments]
    more: dict[str, Sequence[Any]] = {"timedelta": spans, "datetime": moments, "date": days}
    return list(dict.fromkeys([*values, *more[value_type.kind]]))


def mixed_rows(values: Mapping[str, Sequence[Any]], rows: int) -> list[Row]:
    random = Random(0)
    return [{name: random.choice(each) for name, each in values.items()} for _ in range(rows)]


def text_digest(text: str) -> str:
    return "\0" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return value if "" in value else {key: with_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [with_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def _numbers(value_type: ValueType, bounds: list[float], source: Source) -> list[Any]:
    edges = [*bounds, *sorted(source.numbers)[:_MAX_CONSTANTS]]
    numbers = [*_NUMBERS, *_FRACTIONS, *(edge + step for edge in edges for step in (0, -1, 1, -0.001, 0.001))]
    numbers += [edge * times for edge in edges for times in (0.9, 1.1)]
    if len(bounds) == 2:
        numbers += [bounds[0] + (bounds[1] - bounds[0]) * share for share in (0.03, 0.31, 0.5, 0.77, 0.98)]
    numbers = [number for number in numbers if abs(number) < 2**62]
    if step := value_type.rules.get("multiple_of"):
        numbers = [round(number / float(step)) * float(step) for number in numbers]
    places = min(value_type.decimal_places, 3)
    make: Any = {"int": round, "float": float, "decimal": lambda n: Decimal(f"{n:.{places}f}")}
    return list(
        dict.fromkeys(map(to_float32 if value_type.form == "Float32" else make[value_type.kind], numbers))
    )


def _is_users(module: Any) -> bool:
    return not (getattr(module, "__file__", None) or _INSTALLED[0]).startswith(_INSTALLED)


def _uses_of(text: str) -> Iterator[str]:
    """The text itself, as a number's suffix or prefix, and as the format of a date."""
    yield from (text, f"12{text}", f"{text}12")
    if "%y" in text.lower():
        with suppress(ValueError):
            yield from (moment.strftime(text) for moment in _MOMENTS)
