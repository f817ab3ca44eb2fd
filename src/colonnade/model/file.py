"""The model file: a line with its version and checksum, then one MessagePack map."""

import hashlib
import re
from dataclasses import dataclass, replace
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from colonnade.atomic import replacing
from colonnade.contracts import Description
from colonnade.errors import PersistenceError
from colonnade.model.encoder import Encoder, Matrix
from colonnade.model.errors import EstimatorError, UntrustedTypeError
from colonnade.model.fitted import Fitted
from colonnade.model.forest import Forest
from colonnade.model.outputs import agree
from colonnade.model.target import Target
from colonnade.paths import FilePath

VERSION = 1

_HEADER = re.compile(rb"colonnade-model (\d{1,9}) sha256:([0-9a-f]{64})\n")
_MAX_HEADER_BYTES = 100


@dataclass(frozen=True)
class Contents:
    description: Description
    fitted: Fitted
    profile: dict[str, Any]
    rows: int
    rows_rejected: int


class _Skops(msgspec.Struct, frozen=True, tag="skops"):
    archive: bytes
    likeliest_wins: bool
    versions: dict[str, str]


class _Body(msgspec.Struct, frozen=True):
    contract: bytes
    profile: bytes
    rows: int
    rows_rejected: int
    target: Target
    encoder: Encoder
    predictor: Forest | _Skops
    probes: list[list[float]]
    answers: list[list[float]]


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
    )
    packed = msgspec.msgpack.encode(body)
    with replacing(path) as draft:
        draft.write_bytes(
            f"colonnade-model {VERSION} sha256:{hashlib.sha256(packed).hexdigest()}\n".encode() + packed
        )


def read(path: FilePath, *, trust: list[str]) -> Contents:
    try:
        body = msgspec.msgpack.decode(_checked_bytes(path), type=_Body)
        description = Description.from_json(msgspec.json.decode(body.contract))
        profile = msgspec.json.decode(body.profile, type=dict[str, Any])
        _check_parts(body, description)
    except ValueError as error:
        raise PersistenceError(f"{path} is damaged ({error}); restore it, or train again") from error
    return Contents(description, _restored(body, path, trust), profile, body.rows, body.rows_rejected)


def _checked_bytes(path: FilePath) -> bytes:
    try:
        with Path(path).open("rb") as file:
            header = _HEADER.fullmatch(file.readline(_MAX_HEADER_BYTES))
            if header is None:
                raise PersistenceError(
                    f"{path} is not a model file; make one with Model.save or colonnade train"
                )
            if int(header[1]) != VERSION:
                raise PersistenceError(
                    f"{path} is a model file of version {int(header[1])}, and this Colonnade reads version "
                    f"{VERSION}; upgrade Colonnade"
                )
            packed = file.read()
    except OSError as error:
        raise PersistenceError(f"cannot read the model {path}: {error.strerror}") from error
    if hashlib.sha256(packed).hexdigest().encode() != header[2]:
        raise PersistenceError(f"{path} is damaged (its checksum differs); restore it, or train again")
    return packed


def _check_parts(body: _Body, description: Description) -> None:
    fields = tuple(part.name for part in body.encoder.parts)
    if fields != description.names or set(map(len, body.probes)) != {len(body.encoder.columns)}:
        raise ValueError("its encoder does not fit its contract")
    if set(map(len, body.answers)) not in ({1}, {len(body.target.classes)}) or len(body.target.classes) == 1:
        raise ValueError("its answers do not fit its classes")


def _archived(fitted: Fitted) -> _Skops:
    """The estimator is loaded back at once: the time to learn that it cannot be is before it is lost."""
    from colonnade.model.archive import archive_of, estimator_in, packages_in
    from colonnade.model.estimators import Asked

    try:
        archive = archive_of(fitted.estimator)
        packages = packages_in(archive)
        again = Asked(estimator_in(archive, trust=packages), fitted.target.classes, fitted.likeliest_wins)
        _require_answers(replace(fitted, predictor=again), fitted.answers().numbers())
    except Exception as error:  # The estimator's own code runs here.
        raise EstimatorError(
            f"{type(fitted.estimator).__name__} could not be saved and loaded again: {error}; seed it, and "
            "define each of its classes and functions by name at the top of a module"
        ) from error
    homes = packages_distributions()
    names = {name for package in packages for name in homes.get(package, ())}
    return _Skops(archive, fitted.likeliest_wins, {name: version(name) for name in sorted(names)})


def _restored(body: _Body, path: FilePath, trust: list[str]) -> Fitted:
    saved, probes = body.predictor, np.array(body.probes)
    try:
        if isinstance(saved, Forest):
            fitted = Fitted(body.target, body.encoder, saved, None, True, probes)
        else:
            from colonnade.model.archive import estimator_in
            from colonnade.model.estimators import Asked, quickest

            estimator = estimator_in(saved.archive, trust=trust)
            predictor = quickest(Asked(estimator, body.target.classes, saved.likeliest_wins), probes)
            fitted = Fitted(body.target, body.encoder, predictor, estimator, saved.likeliest_wins, probes)
        _require_answers(fitted, np.array(body.answers))
    except UntrustedTypeError as error:
        raise UntrustedTypeError(f"{path} {error}") from None
    except Exception as error:  # Another version of a library can fail on old attributes in any way at all.
        versions = {} if isinstance(saved, Forest) else saved.versions
        pins = " ".join(f"{name}=={number}" for name, number in versions.items())
        fix = f"install what it was saved with ({pins})" if pins else "restore it"
        raise PersistenceError(
            f"the estimator in {path} cannot be used: {error}; {fix}, or train again"
        ) from error
    return fitted


def _require_answers(fitted: Fitted, answers: Matrix) -> None:
    if not agree(fitted.answers().numbers(), answers):
        raise ValueError("it gives other answers than before it was saved")
