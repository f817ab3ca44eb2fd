"""The model file: a line with its version and checksum, then one MessagePack map."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from importlib.metadata import packages_distributions, version
from typing import Any

import msgspec
import numpy as np

from colonnade.atomic import replacing
from colonnade.contracts import Description
from colonnade.contracts.behaviour import Behaviour
from colonnade.errors import PersistenceError
from colonnade.model.defaults import arrived_fields
from colonnade.model.encoding import Encoder, Matrix, inputs_of
from colonnade.model.errors import EstimatorError, UntrustedTypeError
from colonnade.model.metrics import Evaluation
from colonnade.model.predictors.forest import Forest, ForestV1
from colonnade.model.predictors.outputs import Predictor, agree
from colonnade.model.scoring import Fitted
from colonnade.model.target import Target
from colonnade.objects import downloaded
from colonnade.paths import FilePath

VERSION = 2

_HEADER = re.compile(rb"colonnade-model (\d{1,9}) sha256:([0-9a-f]{64})\n")
_MAX_HEADER_BYTES = 100


@dataclass(frozen=True)
class Contents:
    """All that a model file holds, ready for use."""

    description: Description
    fitted: Fitted
    profile: dict[str, Any]
    rows: int
    rows_rejected: int
    behaviour: dict[str, Behaviour] | None  # version 1 has none
    #: The fields that training gave values for, and did not leave to a default. A nested one is dotted.
    supplied: tuple[str, ...]
    #: For a feature set, the mark that its join gave at the fit. Version 1 has none.
    checked_by: str | None
    version: str
    #: How a trial did on the rows that were held out of it.
    evaluation: Evaluation | None
    #: The fields that alone all but gave the target, each with how well it did.
    leaks: dict[str, str]


class _Skops(msgspec.Struct, frozen=True, tag="skops"):
    """A predictor that is stored as its estimator, in a skops archive."""

    archive: bytes
    likeliest_wins: bool
    versions: dict[str, str]
    #: With this, the archive holds only the steps of a pipeline that come before it.
    forest: Forest | None = None


class _Body(msgspec.Struct, frozen=True):
    """The file's map, as it is stored."""

    contract: bytes
    profile: bytes
    rows: int
    rows_rejected: int
    target: Target
    encoder: Encoder
    predictor: Forest | ForestV1 | _Skops
    probes: list[list[float]]
    answers: list[list[float]]
    behaviour: dict[str, Behaviour] | None = None
    supplied: tuple[str, ...] | None = None
    checked_by: str | None = None
    version: str | None = None
    evaluation: Evaluation | None = None
    leaks: dict[str, str] = {}


def write(contents: Contents, path: FilePath) -> None:
    fitted = contents.fitted
    body = _Body(
        contract=msgspec.json.encode(contents.description.to_json()),
        profile=msgspec.json.encode(contents.profile),
        rows=contents.rows,
        rows_rejected=contents.rows_rejected,
        target=fitted.target,
        encoder=fitted.encoder,
        predictor=fitted.predictor if isinstance(fitted.predictor, Forest) else _archived(fitted),
        probes=fitted.probes.tolist(),
        answers=fitted.answers().numbers().tolist(),
        behaviour=contents.behaviour,
        supplied=contents.supplied,
        checked_by=contents.checked_by,
        version=contents.version,
        evaluation=contents.evaluation,
        leaks=contents.leaks,
    )
    packed = msgspec.msgpack.encode(body)
    with replacing(path) as draft:
        draft.write_bytes(
            f"colonnade-model {VERSION} sha256:{hashlib.sha256(packed).hexdigest()}\n".encode() + packed
        )


def read(path: FilePath, *, trust: list[str]) -> Contents:
    try:
        packed = _checked_bytes(path)
        body = msgspec.msgpack.decode(packed, type=_Body)
        description = Description.from_json(msgspec.json.decode(body.contract))
        profile = msgspec.json.decode(body.profile, type=dict[str, Any])
        _check_parts(body, description)
        supplied = tuple(arrived_fields(profile)) if body.supplied is None else body.supplied
    except (ValueError, LookupError, TypeError) as error:
        raise PersistenceError(f"{path} is damaged ({error}); restore it, or train again") from error
    return Contents(
        description,
        _restored(body, path, trust),
        profile,
        body.rows,
        body.rows_rejected,
        body.behaviour,
        supplied,
        body.checked_by,
        body.version or _short_hash(packed),
        body.evaluation,
        body.leaks,
    )


def version_of(description: Description, fitted: Fitted, profile: dict[str, Any]) -> str:
    """A name for a new model. The same rows, contract and seeded estimator give the same name."""
    answers = fitted.answers()
    learned = fitted.predictor if isinstance(fitted.predictor, Forest) else None
    # An object's address differs from run to run.
    settings = re.sub(r"0x[0-9a-f]+", "", repr(fitted.estimator))
    parts = [description.to_json(), profile, fitted.target, fitted.encoder, learned, settings]
    return _short_hash(
        msgspec.json.encode([*parts, answers.predictions.tolist(), answers.numbers().tolist()])
    )


def _short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def _checked_bytes(path: FilePath) -> bytes:
    try:
        with downloaded(path) as local, local.open("rb") as file:
            header = _HEADER.fullmatch(file.readline(_MAX_HEADER_BYTES))
            if header is None:
                raise PersistenceError(
                    f"{path} is not a model file; make one with Model.save or colonnade train"
                )
            if not 1 <= int(header[1]) <= VERSION:
                raise PersistenceError(
                    f"{path} is a model file of version {int(header[1])}, and this Colonnade reads up to "
                    f"{VERSION}; upgrade Colonnade"
                )
            packed = file.read()
    except OSError as error:
        raise PersistenceError(f"cannot read the model {path}: {error.strerror}") from error
    if hashlib.sha256(packed).hexdigest().encode() != header[2]:
        raise PersistenceError(f"{path} is damaged (its checksum differs); restore it, or train again")
    return packed


def _check_parts(body: _Body, description: Description) -> None:
    encoded, inputs = (
        [each.name for each in side] for side in (body.encoder.parts, inputs_of(description.fields))
    )
    if encoded != inputs or set(map(len, body.probes)) != {len(body.encoder.columns)}:
        raise ValueError("its encoder does not fit its contract")
    if set(map(len, body.answers)) not in ({1}, {len(body.target.classes)}) or len(body.target.classes) == 1:
        raise ValueError("its answers do not fit its classes")
    if body.target.chosen not in (None, *body.target.classes):
        raise ValueError("its positive class is none of its classes")


def _archived(fitted: Fitted) -> _Skops:
    """The estimator is loaded back at once: the time to learn that it cannot be is before it is lost."""
    from colonnade.model.estimators.adapter import PipelinePredictor
    from colonnade.model.estimators.archive import archive_of, packages_in

    kept, forest = fitted.estimator, None
    if isinstance(fitted.predictor, PipelinePredictor) and isinstance(fitted.predictor.last, Forest):
        kept, forest = fitted.predictor.transformers, fitted.predictor.last
    try:
        archive = archive_of(kept)
        packages = packages_in(archive)
        saved = _Skops(archive, fitted.likeliest_wins, {}, forest)
        again, _ = _unarchived(saved, fitted.target, fitted.probes, trust=packages)
        _require_answers(replace(fitted, predictor=again), fitted.answers().numbers())
    except Exception as error:  # The estimator's own code runs here.
        raise EstimatorError(
            f"{type(fitted.estimator).__name__} could not be saved and loaded again: {error}; seed it, and "
            "define each of its classes and functions by name at the top of a module"
        ) from error
    homes = packages_distributions()
    names = {name for package in packages for name in homes.get(package, ())}
    return msgspec.structs.replace(saved, versions={name: version(name) for name in sorted(names)})


def _unarchived(
    saved: _Skops, target: Target, probes: Matrix, *, trust: Collection[str]
) -> tuple[Predictor, Any]:
    """The predictor, and the estimator if the archive holds it whole."""
    from colonnade.model.estimators.adapter import EstimatorPredictor, PipelinePredictor, fastest_predictor
    from colonnade.model.estimators.archive import estimator_in

    found = estimator_in(saved.archive, trust=trust)
    if saved.forest:
        matrix = probes.copy()
        for step in found:
            matrix = step.transform(matrix)
        saved.forest.check(columns=matrix.shape[1])
        return PipelinePredictor(found, saved.forest), None
    return fastest_predictor(EstimatorPredictor(found, target.classes, saved.likeliest_wins), probes), found


def _restored(body: _Body, path: FilePath, trust: list[str]) -> Fitted:
    saved, probes = body.predictor, np.array(body.probes)
    try:
        if isinstance(saved, _Skops):
            predictor, estimator = _unarchived(saved, body.target, probes, trust=trust)
            fitted = Fitted(body.target, body.encoder, predictor, estimator, saved.likeliest_wins, probes)
        else:
            forest = saved.upgraded() if isinstance(saved, ForestV1) else saved
            forest.check(columns=len(body.encoder.columns))
            fitted = Fitted(body.target, body.encoder, forest, None, True, probes)
        _require_answers(fitted, np.array(body.answers))
    except UntrustedTypeError as error:
        raise UntrustedTypeError(f"{path} {error}") from None
    except Exception as error:  # Another version of a library can fail on old attributes in any way at all.
        versions = saved.versions if isinstance(saved, _Skops) else {}
        pins = " ".join(f"{name}=={number}" for name, number in versions.items())
        fix = f"install what it was saved with ({pins})" if pins else "restore it"
        raise PersistenceError(
            f"the estimator in {path} cannot be used: {error}; {fix}, or train again"
        ) from error
    return fitted


def _require_answers(fitted: Fitted, answers: Matrix) -> None:
    # XGBoost answered a file of version 1 in float32, and its trees are now added up in float64.
    is_converted = fitted.estimator is not None and type(fitted.estimator).__module__.startswith("xgboost")
    if not agree(fitted.answers().numbers(), answers, within=1e-4 if is_converted else 1e-6):
        raise ValueError("it gives other answers than before it was saved")
