"""A fitted estimator that carries its contract, and scores nothing that the contract refuses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from colonnade.contracts import Contract, Description
from colonnade.contracts.cells import cells_of
from colonnade.errors import UsageError
from colonnade.model import file
from colonnade.model.errors import ContractDriftError, ContractNeededError
from colonnade.model.evaluation import Evaluation
from colonnade.model.scores import Score, scores_of
from colonnade.paths import FilePath

if TYPE_CHECKING:
    from polars import DataFrame

    from colonnade.contracts.frames import CheckedBatch
    from colonnade.skew import Profile, SkewReport

Record = Mapping[str, Any] | Contract


class Model:
    """Made by `fit` or `Model.load`."""

    def __init__(self, contents: file.Contents, contract: type[Contract] | None) -> None:
        self._contents = contents
        self._fitted = contents.fitted
        self.description: Description = contents.description
        self.contract = contract or self.description.build()
        self.feature_set = self.description.feature_set
        self.target = self._fitted.target.name
        self.task = self._fitted.target.task
        self.classes = self._fitted.target.classes
        self.estimator = self._fitted.estimator
        self.columns = self._fitted.encoder.columns
        self.rows = contents.rows
        self.rows_rejected = contents.rows_rejected
        self._cell_readers: dict[type, Callable[[Any], dict[str, Any]]] = {}
        self._admit(self.contract)

    def score(self, record: Record) -> Score:
        """Score a mapping, once it passes the contract, or an instance of the contract, which already has."""
        return self.score_many((record,))[0]

    def score_many(self, records: Iterable[Record]) -> list[Score]:
        """`score` for each record, in one call to the estimator."""
        rows = [self._cells(record) for record in records]
        if not rows:
            return []
        matrix = self._fitted.encoder.encode_records(rows)
        return scores_of(self._fitted.predictor.predict(matrix), self.classes)

    def score_frame(self, data: Any, *, rejects: FilePath | None = None) -> Any:
        """A row of scores for each row of `data`. A bad row set aside in `rejects` scores null."""
        import polars as pl

        from colonnade.contracts.frames import like

        frames, rows, size = [], [], 0
        for batch, scores in self.score_batches(data, rejects=rejects):
            frames.append(scores)
            if rejects is not None:
                rows.append(batch.rows)
            size += batch.size
        scores = pl.concat(frames)
        if scores.height < size:
            every_row = pl.DataFrame({"row": pl.int_range(size, eager=True)})
            numbered = scores.with_columns(row=pl.concat(rows))
            scores = every_row.join(numbered, on="row", how="left", maintain_order="left").drop("row")
        return like(data, scores)

    def score_batches(
        self, data: Any, *, rejects: FilePath | None = None, others: bool = False
    ) -> Iterator[tuple[CheckedBatch, DataFrame]]:
        """Each checked batch of `data` with its valid rows' scores, for more rows than memory holds."""
        from colonnade.contracts.frames import accepted_batches

        for batch in accepted_batches(self.contract, data, rejects=rejects, ignore_extra=True, others=others):
            yield batch, self._fitted.score_frame(batch.valid)

    def evaluate(self, data: Any, *, rejects: FilePath | None = None) -> Evaluation:
        """Judge the model on rows that hold the target."""
        from colonnade.model.examples import read_examples

        examples = read_examples(data, contract=self.contract, target=self.target, rejects=rejects)
        return self._fitted.evaluate(examples.features, examples.targets)

    def skew(self, data: Any) -> SkewReport:
        """How `data` differs from the training rows, in ways that the contract lets through."""
        from colonnade.skew import compare

        return compare(self.contract, self.profile, data)

    @cached_property
    def profile(self) -> Profile:
        from colonnade.skew import Profile

        return Profile.from_json(self._contents.profile)

    def save(self, path: FilePath) -> None:
        """Write the model to one file, whole or not at all."""
        file.write(self._contents, path)

    @classmethod
    def load(
        cls,
        path: FilePath,
        *,
        contract: type[Contract] | None = None,
        trust: Iterable[str | type] = (),
    ) -> Model:
        """Read a saved model. `trust` names types, or their packages, that may load beyond the fixed list."""
        listed = [trust] if isinstance(trust, str | type) else trust
        names = [each if isinstance(each, str) else f"{each.__module__}.{each.__name__}" for each in listed]
        contents = file.read(path, trust=names)
        name = contents.description.name
        if contract is None and contents.description.has_validators:
            raise ContractNeededError(
                f"{path} was fitted with {name}, which runs Python code that a model file does not "
                f"hold; pass the class: Model.load(path, contract={name})",
                name,
                contents.description.feature_set,
            )
        return cls(contents, contract)

    def __repr__(self) -> str:
        return f"<Model of {self.target} from {self.description.name}: {self.task}, {self.rows:,} rows>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._contents, self.contract if self.description.has_validators else None)

    def _cells(self, record: Record) -> dict[str, Any]:
        if type(record) not in self._cell_readers:
            if isinstance(record, Contract):
                self._admit(type(record))
            else:
                record = self.contract.model_validate(record)
        return self._cell_readers[type(record)](record)

    def _admit(self, contract: type[Contract]) -> None:
        """Trust instances of `contract` from now on, if it is the one that the model was fitted with."""
        require_contract(contract)
        if changes := self.description.changes_to(contract.describe()):
            lookup = f'look the request up in "{self.feature_set}" and ' if self.feature_set else ""
            raise ContractDriftError(
                f"{contract.__name__} differs from the contract that the model was fitted with:\n"
                + "".join(f"  {change}\n" for change in changes)
                + f"Either {lookup}use that contract, or train again."
            )
        self._cell_readers[contract] = cells_of(contract)


def require_contract(contract: object) -> None:
    if not (isinstance(contract, type) and issubclass(contract, Contract)):
        raise UsageError(
            f"contract must be a Contract class, not {contract!r}; for a feature set, pass its .contract"
        )
