"""Fits a model to checked rows, with or without a trial on rows held out."""

import logging
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, TypedDict, Unpack, get_args

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from colonnade.contracts import Contract
from colonnade.contracts.behaviour import record
from colonnade.contracts.contract import Referred
from colonnade.contracts.frames import CheckedBatch
from colonnade.errors import UsageError
from colonnade.model.defaults import arrived_fields, nested_supplied, refuse_absent
from colonnade.model.drift import code_behind
from colonnade.model.encoding import Encoder, Matrix
from colonnade.model.errors import TargetError
from colonnade.model.estimators import adapter
from colonnade.model.examples import Examples, read_examples
from colonnade.model.file import Contents, version_of
from colonnade.model.joined import join_mark, marks_in, require_joined
from colonnade.model.leaks import leaks
from colonnade.model.metrics import Evaluation, evaluate
from colonnade.model.model import Model, require_contract
from colonnade.model.scoring import Fitted
from colonnade.model.target import Label, Target, Task
from colonnade.paths import FilePath
from colonnade.skew import Profiler

SAMPLE_ROWS = 5000
PROBE_ROWS = 32
# On less, OpenMP's threads mostly spin while they wait for each other, which stalls a busy machine.
CELLS_WORTH_THREADS = 1_000_000


class RowOptions(TypedDict, total=False):
    """How `fit`, `train` and `encode` take their rows."""

    #: A file in which to set aside bad rows, and rows with no target. Without it, one stops the call.
    rejects: FilePath | None
    max_rejected: float | None
    references: Referred | None
    #: By default the estimator's kind, else what the target's values suggest.
    task: Task | None
    #: Of two classes, the one whose probability a score gives. By default, the later in sorted order.
    positive: Label | None
    #: The column of sample weights.
    weight: str | None


def fit(
    data: Any,
    *,
    contract: type[Contract],
    target: str,
    estimator: Any = None,
    fit_params: Mapping[str, Any] | None = None,
    **options: Unpack[RowOptions],
) -> Model:
    """Check `data` against `contract`, and fit a copy of `estimator` to predict the column `target`.

    The default estimator is scikit-learn's gradient boosting. Other columns are left alone. `fit_params` go
    to the estimator's own `fit`.
    """
    return train(
        data,
        contract=contract,
        target=target,
        estimator=estimator,
        fit_params=fit_params,
        holdout=0,
        **options,
    )[0]


def train(
    data: Any,
    *,
    contract: type[Contract],
    target: str,
    estimator: Any = None,
    fit_params: Mapping[str, Any] | None = None,
    holdout: float = 0.2,
    at: str | None = None,
    **options: Unpack[RowOptions],
) -> tuple[Model, Evaluation | None]:
    """`fit`, after a trial that is judged on a share of the rows: the latest by `at`, else at random.

    By default, `at` is a feature set's own.
    """
    if not 0 <= holdout < 1:
        raise UsageError(f"holdout must be a share of the rows, such as 0.2, not {holdout!r}")
    arguments = dict(fit_params or {})
    if given := next((name for name in arguments if name.endswith("sample_weight")), None):
        raise UsageError(f"{given} would not follow rows that are left out; name its column with weight=")
    options["task"] = _task_for(estimator, options.get("task"))
    rows = _TrainingSet(data, contract, target, at=at, **options)
    evaluation = _trial(rows, estimator, arguments, holdout) if holdout else None
    return rows.model(_fit(rows, rows.examples, rows.target, estimator, arguments), evaluation), evaluation


def encode(
    data: Any,
    *,
    contract: type[Contract],
    target: str,
    keep_nan: bool = False,
    **options: Unpack[RowOptions],
) -> "Encoded":
    """Check and encode `data` as `fit` does, for an estimator that you fit yourself.

    A category is a column of 0 and 1. A null is the median, or with `keep_nan` NaN.
    """
    return Encoded(_TrainingSet(data, contract, target, **options), keep_nan=keep_nan)


class _TrainingSet:
    """Checked rows, with all that a model keeps of them besides what its estimator learns."""

    def __init__(
        self,
        data: Any,
        contract: type[Contract],
        target: str,
        *,
        task: Task | None = None,
        positive: Label | None = None,
        at: str | None = None,
        **options: Any,
    ) -> None:
        require_contract(contract)
        if task not in (None, *get_args(Task)):
            raise UsageError(f'task must be "classification" or "regression", not {task!r}')
        if unknown := options.keys() - RowOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        self.contract = contract
        self.description = description = contract.describe()
        self._mark = mark = join_mark(contract, description)
        profiler = Profiler(contract)

        def check(batch: CheckedBatch) -> CheckedBatch:
            if mark:
                fix = "join and train again"
                require_joined(marks_in(data, batch), accepted=[mark], description=description, fix=fix)
            # With no column left over, none can be the field under another name.
            if batch.unused and not description.reshapes_records:
                absent = [(spec.column, batch.unused) for spec in batch.absent]
                refuse_absent(contract, absent, "the model would learn only its default")
            return batch

        options |= {"at": at or description.at, "check": check, "watch": profiler.add}
        self.examples = examples = read_examples(data, contract=contract, target=target, **options)
        self.target = Target.learn(examples.targets, task).choosing(positive)
        self._profile = profiler.finish().to_json()
        self._leaks = leaks(description.fields, examples.features, self.target, examples.targets)
        if self._leaks:
            logging.getLogger("colonnade").warning(
                'One field alone all but gives away "%s": %s. Take out any that is known only afterwards.',
                target,
                "; ".join(f"{name} ({how})" for name, how in self._leaks.items()),
            )

    def model(self, fitted: Fitted, evaluation: Evaluation | None) -> Model:
        contract, description, examples = self.contract, self.description, self.examples
        # A loaded model's copy of a feature set's contract cannot say what code made its values.
        is_copy = description.feature_set and not contract.__sources__
        contents = Contents(
            description,
            fitted,
            self._profile,
            len(examples.targets),
            examples.rows_rejected,
            None if is_copy else record(code_behind(contract, description)),
            (*arrived_fields(self._profile), *nested_supplied(description.fields, examples.features)),
            self._mark,
            version_of(description, fitted, self._profile),
            evaluation,
            self._leaks,
        )
        return Model(contents, contract)


class Encoded:
    """Checked rows as a `matrix` with its `columns`, `targets` and `weights`. `encode` makes one.

    A target is an amount, or its class's place in `classes`.
    """

    def __init__(self, rows: _TrainingSet, *, keep_nan: bool) -> None:
        examples = rows.examples
        self._rows = rows
        self._encoder = Encoder.learn(rows.description, examples.features, codes=False, takes_nan=keep_nan)
        self.matrix = self._encoder.encode_frame(examples.features)
        self.columns = self._encoder.columns
        self.classes = rows.target.classes
        self.targets = rows.target.truths(examples.targets).copy()
        self.weights = None if examples.weights is None else examples.weights.to_numpy(writable=True)

    def model(self, estimator: Any, *, held_out: Any = None) -> Model:
        """A model of an estimator that was fitted to `matrix`, or to some of its rows.

        `held_out` indexes rows that it has not seen, and the model keeps how it does on those.
        """
        # Encoded again, since an estimator may have scaled `matrix` in place.
        target, matrix = self._rows.target, self._encoder.encode_frame(self._rows.examples.features)
        adapter.require_fitted(estimator, self.classes, matrix)
        fitted = _fitted(deepcopy(estimator), target, self._encoder, _sample(matrix))
        if held_out is None:
            return self._rows.model(fitted, None)
        if not len(truths := self.targets[held_out]):
            raise UsageError("held_out picks no rows; give a slice, a mask or row numbers, or leave it out")
        return self._rows.model(fitted, evaluate(target, truths, fitted.predictor.predict(matrix[held_out])))


def _task_for(estimator: Any, task: Task | None) -> Task | None:
    own_task = None if estimator is None else adapter.task_of(adapter.unfitted_copy(estimator))
    if task and own_task and task != own_task:
        raise UsageError(f"{type(estimator).__name__} is for {own_task}, not {task}; leave task out")
    return task or own_task


def _fit(
    rows: _TrainingSet, examples: Examples, target: Target, given: Any, arguments: dict[str, Any]
) -> Fitted:
    labels = target.truths(examples.targets)
    estimator = (
        adapter.default_estimator(target.task, labels) if given is None else adapter.unfitted_copy(given)
    )
    if target.classes:
        labels = adapter.labels_for(estimator, target.classes).take(labels)
    if examples.weights is not None:
        arguments = arguments | {adapter.weight_argument(estimator): examples.weights.to_numpy(writable=True)}
    encoder = Encoder.learn(
        rows.description,
        examples.features,
        codes=adapter.takes_codes(estimator),
        takes_nan=adapter.takes_nan(estimator),
    )
    matrix = encoder.encode_frame(examples.features)
    # Taken first, since an estimator may scale the matrix in place.
    sample = _sample(matrix)
    with threadpool_limits(1 if matrix.size < CELLS_WORTH_THREADS else None, user_api="openmp"):
        adapter.fit_estimator(estimator, matrix, labels, coded=encoder.coded(), arguments=arguments)
        return _fitted(estimator, target, encoder, sample)


def _fitted(estimator: Any, target: Target, encoder: Encoder, sample: Matrix) -> Fitted:
    likeliest_wins = adapter.likeliest_wins(estimator, target.classes, sample)
    direct = adapter.EstimatorPredictor(estimator, target.classes, likeliest_wins)
    predictor = adapter.fastest_predictor(direct, sample)
    return Fitted(target, encoder, predictor, estimator, likeliest_wins, _probes(sample))


def _sample(matrix: Matrix) -> Matrix:
    return matrix[:: len(matrix) // SAMPLE_ROWS + 1].copy()


def _probes(sample: Matrix) -> Matrix:
    """Made-up rows: each column's quantiles, shuffled on their own, so that the file holds no real row."""
    middles = (np.arange(PROBE_ROWS) + 0.5) / PROBE_ROWS
    spread = np.sort(sample, axis=0)[(middles * len(sample)).astype(int)]
    return np.random.default_rng(0).permuted(spread, axis=0)


def _trial(rows: _TrainingSet, estimator: Any, arguments: dict[str, Any], share: float) -> Evaluation:
    examples, target = rows.examples, rows.target
    held = _at_random(examples, target, share) if examples.times is None else _latest(examples.times, share)
    seen, unseen = examples.where(~held), examples.where(held)
    if unseen.features.is_empty() or seen.targets.n_unique() < 2:
        raise TargetError(
            f"holding out {held.sum():,} of {len(held):,} rows leaves too little to learn from or to "
            "judge on; bring more rows, or set the holdout to 0"
        )
    target = Target.learn(seen.targets, target.task).choosing(target.chosen)
    return _fit(rows, seen, target, estimator, arguments).evaluate(unseen.features, unseen.targets)


def _at_random(examples: Examples, target: Target, share: float) -> pl.Series:
    """Which rows to hold out: the same share of each class, and the same rows in every run."""
    strata = pl.DataFrame(
        {"stratum": examples.targets if target.classes else np.zeros(len(examples.targets))}
    )
    held = pl.int_range(pl.len()).shuffle(seed=0) < (pl.len() * share).floor()
    return strata.select(held.over("stratum")).to_series()


def _latest(times: pl.Series, share: float) -> pl.Series:
    """Which rows are the latest `share`. Equal times stay together, so none is both learned and judged."""
    if not (times.dtype.is_temporal() or times.dtype.is_numeric()):
        raise UsageError(
            f'"{times.name}" holds {times.dtype}, not times; name a column of dates or datetimes'
        )
    earlier = times.rank("min") - 1
    cuts = earlier.filter(earlier > 0).cast(int)
    if cuts.is_empty():
        raise TargetError(
            f'every row has the same "{times.name}", so none is the latest; name another time column or '
            "none, or set the holdout to 0"
        )
    nearest: int = cuts.gather((cuts - len(times) * (1 - share)).abs().arg_sort().head(1)).item()
    return earlier >= nearest
