"""Fits a model to checked rows, with or without a trial on rows held out."""

from typing import Any, get_args

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from colonnade.contracts import Contract, Description
from colonnade.contracts.behaviour import record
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
from colonnade.model.metrics import Evaluation
from colonnade.model.model import Model, require_contract
from colonnade.model.scoring import Fitted
from colonnade.model.target import Label, Target, Task
from colonnade.paths import FilePath
from colonnade.skew import Profiler

SAMPLE_ROWS = 5000
PROBE_ROWS = 32
# On less, OpenMP's threads mostly spin while they wait for each other, which stalls a busy machine.
CELLS_WORTH_THREADS = 1_000_000


def fit(
    data: Any,
    *,
    contract: type[Contract],
    target: str,
    estimator: Any = None,
    rejects: FilePath | None = None,
    task: Task | None = None,
    positive: Label | None = None,
) -> Model:
    """Check `data` against `contract`, and fit a copy of `estimator` to predict the column `target`.

    The default estimator is scikit-learn's gradient boosting. Other columns are left alone. One bad row, or
    one with no target, stops the call unless `rejects` names a file to set such rows aside in. `task` is
    by default the estimator's kind, else what the target's values suggest. Of two classes, `positive` is
    the one whose probability a score gives: by default the later in sorted order, such as 1 or True.
    """
    options: dict[str, Any] = {"estimator": estimator, "rejects": rejects, "task": task, "positive": positive}
    return train(data, contract=contract, target=target, holdout=0, **options)[0]


def train(
    data: Any,
    *,
    contract: type[Contract],
    target: str,
    estimator: Any = None,
    rejects: FilePath | None = None,
    task: Task | None = None,
    positive: Label | None = None,
    holdout: float = 0.2,
    at: str | None = None,
) -> tuple[Model, Evaluation | None]:
    """`fit`, after a trial that is judged on a share of the rows: the latest by `at`, else at random.

    By default, `at` is a feature set's own.
    """
    task = _check_arguments(contract, estimator, task, holdout)
    description, profiler = contract.describe(), Profiler(contract)
    at = at or description.at
    mark = join_mark(contract, description)

    def check(batch: CheckedBatch) -> CheckedBatch:
        if mark:
            require_joined(
                marks_in(data, batch),
                accepted=[mark],
                description=description,
                fix="join and train again",
            )
        # With no column left over, none can be the field under another name.
        if batch.unused and not description.reshapes_records:
            absent = [(spec.column, batch.unused) for spec in batch.absent]
            refuse_absent(contract, absent, "the model would learn only its default")
        return batch

    examples = read_examples(
        data, contract=contract, target=target, at=at, rejects=rejects, check=check, watch=profiler.add
    )
    learned = Target.learn(examples.targets, task).choosing(positive)
    evaluation = _trial(description, examples, learned, estimator, holdout) if holdout else None
    fitted = _fit(description, examples, learned, estimator)
    profile = profiler.finish().to_json()
    # A loaded model's copy of a feature set's contract cannot say what code made its values.
    is_copy = description.feature_set and not contract.__sources__
    behaviour = None if is_copy else record(code_behind(contract, description))
    supplied = (*arrived_fields(profile), *nested_supplied(description.fields, examples.features))
    counts, version = (
        (len(examples.targets), examples.rows_rejected),
        version_of(description, fitted, profile),
    )
    contents = Contents(description, fitted, profile, *counts, behaviour, supplied, mark, version, evaluation)
    return Model(contents, contract), evaluation


def _check_arguments(contract: Any, estimator: Any, task: Task | None, holdout: float) -> Task | None:
    require_contract(contract)
    if task not in (None, *get_args(Task)):
        raise UsageError(f'task must be "classification" or "regression", not {task!r}')
    if not 0 <= holdout < 1:
        raise UsageError(f"holdout must be a share of the rows, such as 0.2, not {holdout!r}")
    own_task = None if estimator is None else adapter.task_of(adapter.unfitted_copy(estimator))
    if task and own_task and task != own_task:
        raise UsageError(f"{type(estimator).__name__} is for {own_task}, not {task}; leave task out")
    return task or own_task


def _fit(description: Description, examples: Examples, target: Target, given: Any) -> Fitted:
    labels = target.truths(examples.targets)
    estimator = (
        adapter.default_estimator(target.task, labels) if given is None else adapter.unfitted_copy(given)
    )
    if target.classes:
        labels = adapter.labels_for(estimator, target.classes).take(labels)
    encoder = Encoder.learn(
        description,
        examples.features,
        codes=adapter.takes_codes(estimator),
        takes_nan=adapter.takes_nan(estimator),
    )
    matrix = encoder.encode_frame(examples.features)
    # Taken first, since an estimator may scale the matrix in place.
    sample = matrix[:: len(matrix) // SAMPLE_ROWS + 1].copy()
    with threadpool_limits(1 if matrix.size < CELLS_WORTH_THREADS else None, user_api="openmp"):
        adapter.fit_estimator(estimator, matrix, labels, coded=encoder.coded())
        likeliest_wins = adapter.likeliest_wins(estimator, target.classes, sample)
        predictor = adapter.fastest_predictor(
            adapter.EstimatorPredictor(estimator, target.classes, likeliest_wins), sample
        )
    return Fitted(target, encoder, predictor, estimator, likeliest_wins, _probes(sample))


def _probes(sample: Matrix) -> Matrix:
    """Each column's spread, shuffled apart from the others, so that the file holds values but not rows."""
    middles = (np.arange(PROBE_ROWS) + 0.5) / PROBE_ROWS
    spread = np.sort(sample, axis=0)[(middles * len(sample)).astype(int)]
    return np.random.default_rng(0).permuted(spread, axis=0)


def _trial(
    description: Description, examples: Examples, target: Target, estimator: Any, share: float
) -> Evaluation:
    held = _at_random(examples, target, share) if examples.times is None else _latest(examples.times, share)
    seen, unseen = examples.where(~held), examples.where(held)
    if unseen.features.is_empty() or seen.targets.n_unique() < 2:
        raise TargetError(
            f"holding out {held.sum():,} of {len(held):,} rows leaves too little to learn from or to "
            "judge on; bring more rows, or set the holdout to 0"
        )
    target = Target.learn(seen.targets, target.task).choosing(target.chosen)
    return _fit(description, seen, target, estimator).evaluate(unseen.features, unseen.targets)


def _at_random(examples: Examples, target: Target, share: float) -> pl.Series:
    """The same share of each class, and the same rows in every run."""
    strata = pl.DataFrame(
        {"stratum": examples.targets if target.classes else np.zeros(len(examples.targets))}
    )
    held = pl.int_range(pl.len()).shuffle(seed=0) < (pl.len() * share).floor()
    return strata.select(held.over("stratum")).to_series()


def _latest(times: pl.Series, share: float) -> pl.Series:
    """Rows of one time stay on one side, so the trial never learns from a time that it is judged on."""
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
