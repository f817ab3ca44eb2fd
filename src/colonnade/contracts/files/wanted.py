"""What the caller is looking for in a file."""

from collections.abc import Collection
from dataclasses import dataclass

from colonnade.contracts import Contract, FieldSpec, ValueType
from colonnade.contracts.files.header import fold
from colonnade.contracts.json_spelling import Reader, record_reader


@dataclass(frozen=True)
class Wanted:
    fields: dict[str, ValueType]
    """The contract's types, under every name that it accepts."""
    names: tuple[str, ...]
    """The names that a header is matched to."""
    times: tuple[str, ...]
    infer_others: bool
    read_json: Reader | None

    def infers(self, name: str) -> bool:
        """Whether this column, which the contract lacks, is to be given a type."""
        return self.infer_others or name in self.names

    @classmethod
    def of(
        cls,
        contract: type[Contract] | None,
        *,
        times: Collection[str],
        named: Collection[str],
        infer_others: bool,
    ) -> "Wanted":
        specs = contract.describe().fields if contract else ()
        fields = {name: spec.type for spec in specs for name in (spec.name, *spec.aliases)}
        extra = [name for name in dict.fromkeys([*times, *named]) if name not in fields]
        names = (*(name for spec in specs for name in _spellings(spec)), *extra)
        return cls(
            fields, names, tuple(name for name in extra if name in times), infer_others, record_reader(specs)
        )


def _spellings(spec: FieldSpec) -> Collection[str]:
    return {fold(name): name for name in (*spec.aliases, spec.name, spec.column)}.values()
