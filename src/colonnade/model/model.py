"""A fitted estimator that carries its contract, and scores nothing that the contract refuses."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from colonnade.contracts import Contract, Description, cells_of
from colonnade.contracts.behaviour import record
from colonnade.contracts.marks import CHECKED_BY
from colonnade.errors import UsageError
from colonnade.model import file
from colonnade.model.defaults import record_validator, refuse_defaulted
from colonnade.model.drift import code_behind, needed, only, require_same
from colonnade.model.errors import ContractDriftError, ContractNeededError
from colonnade.model.joined import join_mark, marks_in, require_joined
from colonnade.model.metrics import Evaluation
from colonnade.model.predictors.forest import Forest
from colonnade.model.predictors.linear import Linear
from colonnade.model.scoring import Score, scores_of
from colonnade.paths import FilePath

if TYPE_CHECKING:
    from polars import DataFrame

    from colonnade.contracts.frames import CheckedBatch
    from colonnade.skew import Profile, SkewReport

Record = Mapping[str, Any] | Contract
C = TypeVar("C", bound=Contract)


class Model:
    """A fitted estimator with its contract and encoder. `fit` and `Model.load` make one."""

    def __init__(
        self, contents: file.Contents, contract: type[Contract] | None, accepted: Collection[str] = ()
    ) -> None:
        self._accepted = frozenset(accepted)
        self._contents = contents
        self._fitted = contents.fitted
        self.description: Description = contents.description
        self.version = contents.version
        self.evaluation = contents.evaluation
        self.leaks = contents.leaks
        self.feature_set = self.description.feature_set
        self.target = self._fitted.target.name
        self.task = self._fitted.target.task
        self.classes = self._fitted.target.classes
        self.positive = self._fitted.target.positive
        self.estimator = self._fitted.estimator
        self.columns = self._fitted.encoder.columns
        self.rows = contents.rows
        self.rows_rejected = contents.rows_rejected
        inputs = needed(self.description)
        self._supplied = [name for name in contents.supplied if name.partition(".")[0] in inputs]
        self._cell_readers: dict[type, Callable[[Any], dict[str, Any]]] = {}
        #: What `_checked_by` may be: as at the fit, or as any admitted code gives it.
        self._marks = [contents.checked_by] if contents.checked_by else []
        if contract:
            self.admit(contract)
        self.contract = self._own_part_of(contract) if contract else self.description.build()
        self._cell_readers[self.contract] = cells_of(self.contract)
        self._validate = self.validator(self.contract)

    @property
    def is_compiled(self) -> bool:
        """Whether it scores from plain arrays, and so runs no estimator's code, which might be slow."""
        return isinstance(self._fitted.predictor, Forest | Linear)

    def score(self, record: Record) -> Score:
        """Score a mapping, once it passes the contract, or an instance of the contract, which already has."""
        return self.score_many((record,))[0]

    def score_many(self, records: Iterable[Record]) -> list[Score]:
        """`score` for each record, in one call to the estimator."""
        rows = [self._cells(record) for record in records]
        if not rows:
            return []
        matrix = self._fitted.encoder.encode_records(rows)
        return scores_of(self._fitted.predictor.predict(matrix), self._fitted.target)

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

        options: dict[str, Any] = {"rule": partial(self._as_trained, data), "others": others, "sample": True}
        for batch in accepted_batches(self.contract, data, rejects=rejects, ignore_extra=True, **options):
            yield batch, self._fitted.score_frame(batch.valid)

    def evaluate(self, data: Any, *, rejects: FilePath | None = None) -> Evaluation:
        """Judge the model on rows that hold the target."""
        from colonnade.model.examples import read_examples

        check = partial(self._as_trained, data)
        examples = read_examples(
            data, contract=self.contract, target=self.target, rejects=rejects, check=check, sample=True
        )
        return self._fitted.evaluate(examples.features, examples.targets)

    def skew(self, data: Any) -> SkewReport:
        """How `data` differs from the training rows, in ways that the contract lets through."""
        from colonnade.skew import compare

        return compare(self.contract, self.profile, data)

    @property
    def summary(self) -> dict[str, Any]:
        """What it takes to judge the model's predictions without its file, as JSON holds it."""
        figures = self.evaluation.figures if self.evaluation else {}
        return {"target": msgspec.to_builtins(self._fitted.target), "figures": msgspec.to_builtins(figures)}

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
        accept_changed: Iterable[str] = (),
    ) -> Model:
        """Read a saved model. `trust` names types, or their packages, that may load beyond the fixed list.

        `accept_changed` names the fields whose code or definition may differ from that at the fit.
        """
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
        accepted = [accept_changed] if isinstance(accept_changed, str) else list(accept_changed)
        model = cls(contents, contract, accepted)
        # So that `save` keeps the code that was just accepted, or that a file of version 1 never recorded.
        if contract and (accepted or contents.behaviour is None):
            new = only(contract.describe(), contents.description.names)
            codes = code_behind(contract, contents.description)
            if codes or contents.description.redefined_in(new):
                model.description = replace(
                    model.description, lookups=new.lookups, definitions=new.definitions, at=new.at
                )
                model._contents = replace(
                    contents,
                    description=model.description,
                    behaviour=record(codes),
                    checked_by=join_mark(contract, model.description),
                )
        return model

    def __repr__(self) -> str:
        return f"<Model of {self.target} from {self.description.name}: {self.task}, {self.rows:,} rows>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (
            self._contents,
            self.contract if self.description.has_validators else None,
            self._accepted,
        )

    def _cells(self, record: Record) -> dict[str, Any]:
        if isinstance(record, Contract):
            if (contract := type(record)) not in self._cell_readers:
                self.admit(contract)
            # This passes an instance that was checked, and checks one that was copied with changes.
            return self._cell_readers[contract](contract.model_validate(record))
        marks = []
        if self._marks and isinstance(record, Mapping):
            record = dict(record)
            marks.append(str(record.pop(CHECKED_BY, None)))
        cells = self._cell_readers[self.contract](self._validate(record))
        if marks:
            self._require_joined(marks)
        return cells

    def _as_trained(self, data: Any, batch: CheckedBatch) -> CheckedBatch:
        """Refuse what the contract allows, but the model could only score wrongly."""
        is_list = isinstance(data, list | tuple)
        if self._marks:
            self._require_joined(marks_in(data, batch))
        batch = refuse_defaulted(self.contract, batch, self._supplied, is_list=is_list)
        for path, length in self._fitted.encoder.fixed_lengths:
            lists = reduce(lambda nested, name: nested.struct.field(name), path[1:], batch.valid[path[0]])
            message = f"The model was fitted on lists of {length:,} numbers; send as many, or train again"
            batch = batch.refuse(
                lists.list.len() != length, field=".".join(path), type="length", message=message, values=lists
            )
        return batch

    def _require_joined(self, marks: Collection[str]) -> None:
        fix = (
            "join and train again. If the code was only refactored, join again, and load the model with "
            "contract= or --contract"
        )
        require_joined(marks, accepted=self._marks, description=self.description, fix=fix)

    def validator(self, contract: type[C]) -> Callable[[Any], C]:
        """`model_validate` of the model's contract or its request, which also refuses a renamed key."""
        return record_validator(contract, self._supplied)

    def admit(self, contract: type[Contract], *, formerly: Iterable[type[Contract]] = ()) -> None:
        """Trust instances of `contract` from now on, or raise `ContractDriftError` if it cannot serve.

        A feature set's contract can serve if it gives the model's own fields as they were at the fit.
        `formerly` has its contracts from before a table was renamed, any of which may match instead.
        """
        require_contract(contract)
        refusals = []
        for each in chain([contract], formerly):
            try:
                require_same(self.description, self._contents.behaviour, each, self._accepted)
                break
            except ContractDriftError as refusal:
                refusals.append(refusal)
        else:
            raise refusals[0]
        if self.feature_set and (mark := join_mark(contract, self.description)) and mark not in self._marks:
            self._marks.append(mark)
        self._cell_readers[contract] = cells_of(contract)

    def _own_part_of(self, contract: type[Contract]) -> type[Contract]:
        """What checks the rows to score: the model's own fields, under the rules of an admitted contract."""
        old, new = self.description, contract.describe()
        if new.names == old.names and bool(new.feature_set) == bool(old.feature_set):
            return contract
        if not old.feature_set:
            raise UsageError(f"the model was fitted with {old.name}, not a feature set; load it with that")
        fields = (
            new[spec.name] if spec.name in new else replace(spec.nullable_required(), required=False)
            for spec in old.fields
        )
        return replace(old, fields=tuple(fields)).build()


def require_contract(contract: object) -> None:
    if not (isinstance(contract, type) and issubclass(contract, Contract)):
        raise UsageError(
            f"contract must be a Contract class, not {contract!r}; for a feature set, pass its .contract"
        )
