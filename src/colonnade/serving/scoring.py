"""`Scorer`: check a request, look it up, score it and log it. The server has one for each model."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from pydantic_core import to_json

from colonnade.contracts import Contract, as_record
from colonnade.contracts.column_types import NESTED
from colonnade.contracts.json_spelling import as_json
from colonnade.contracts.marks import CHECKED_BY, mark_of
from colonnade.contracts.scalars import plain
from colonnade.errors import ColonnadeError, PersistenceError, UsageError
from colonnade.features import FeatureSet, FeatureStore, LookupResult
from colonnade.features.served.predictions import Deployment, Prediction
from colonnade.serving.answers import AnswerLog, Answers, json_writer, served_cells
from colonnade.serving.backend import Backend
from colonnade.serving.checking import BadRequestError, RequestChecker
from colonnade.serving.lookups import FeatureSetService
from colonnade.serving.views import ReferencedKeys, all_sources, former_contracts
from colonnade.settings import Settings

if TYPE_CHECKING:
    from colonnade.model import Model, Score

Request = Mapping[str, Any] | Contract

LOGGED_AT_ONCE = 1000


@dataclass(slots=True)
class Scored:
    """A score, with the row that the model saw, its receipt, and the version of the model that answered."""

    score: Score
    row: Any
    receipt: str
    model: str
    request: Contract = field(repr=False)
    lookup: LookupResult | None = field(repr=False)

    @property
    def prediction(self) -> Any:
        return self.score.prediction

    @property
    def probability(self) -> float | None:
        return self.score.probability

    @property
    def probabilities(self) -> Mapping[Any, float] | None:
        return self.score.probabilities


class Scorer:
    """Serves a model in your own process, and logs as the server does. One may be shared between threads.

    `feature_set` is `None` for a model that needs no lookup, and `model` for lookups alone. Predictions are
    logged under `name`, by default the feature set's. A `shadow` is scored later, in the background, and
    only logged. A server passes its own `backend`.
    """

    def __init__(
        self,
        store: FeatureStore,
        feature_set: FeatureSet | None,
        model: Model | None = None,
        *,
        name: str | None = None,
        shadow: Model | None = None,
        settings: Settings | None = None,
        backend: Backend | None = None,
    ) -> None:
        _check_arguments(store, feature_set, model, shadow)
        self.feature_set, self.model, self.shadow = feature_set, model, shadow
        self._source = feature_set.name if feature_set else self._model.description.name
        self.name = self._source if name is None else name
        if not re.fullmatch(r"\w[\w.-]*", self.name):
            raise UsageError(
                f'"{self.name}" cannot name a model in a URL; use letters, digits, ".", "_" and "-"'
            )
        request = feature_set.request if feature_set else self._model.contract
        sources = all_sources((), [feature_set] if feature_set else [])
        self._backend = backend or Backend(store, sources, settings or Settings(), is_server=False)
        self._recorder = self._backend.recorder
        self._cells = served_cells(request)
        # A caller could change a list or a dict of its answer, so such an answer is logged at once.
        fields = (feature_set.contract if feature_set else request).describe().fields
        self._is_flat = not any(spec.kind in NESTED for spec in fields)
        # A shallow copy keeps a flat request as it came, unless a validator takes a list for a plain field.
        self._takes_scalars = not request.describe().has_validators
        self._referenced = ReferencedKeys(request, self._backend.sources)
        self._live = self._deployment(model, request, is_shadow=False) if model else None
        self._shadow = None
        if shadow and shadow.version != self._model.version:
            self._shadow = self._deployment(shadow, request, is_shadow=True)
        self.features = FeatureSetService(feature_set, self._backend) if feature_set else None
        source = feature_set.name if feature_set else self.name
        validate = model.validator(request) if model else None
        self.checker = RequestChecker(request, source, self._backend.metrics, validate=validate)
        self.log = AnswerLog(
            self._backend,
            self._log_predictions,
            json_writer(fields if feature_set else ()),
            "lookup" if feature_set else "score",
            self._source,
            self.features.log.aliases if self.features else {},
            self.name,
            model.version if model else "",
            self.features.log.windows if self.features else b"",
        )
        self._log_later = {each: partial(_log_apart, each.log) for each in (self, self.features) if each}
        if backend is None:
            self._backend.prepare()

    def __repr__(self) -> str:
        return f"<Scorer {self.name}{f', version {self.model.version}' if self.model else ''}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def score(self, request: Request) -> Scored:
        """Check a request, look it up, score it and log it."""
        scored: list[Scored] = self._answer("Scorer.score", self, [request])
        return scored[0]

    def score_many(self, requests: Iterable[Request]) -> list[Scored]:
        """`score` for all or none, from one snapshot. It waits for the log rather than outrun it."""
        if isinstance(requests, Mapping | Contract):
            raise UsageError("score_many takes a list of requests; pass one request to score")
        if hasattr(requests, "columns"):
            raise UsageError(
                'score_many takes a list of requests; give a frame\'s to_dicts() or to_dict("records")'
            )
        return self._answer("Scorer.score", self, list(requests), may_wait=True)

    def lookup(self, request: Request) -> LookupResult:
        """Check a request, add its features and log it, with no score."""
        if self.features is None:
            raise UsageError(f'the Scorer "{self.name}" has no feature set to look a request up in')
        lookups: list[LookupResult] = self._answer("Scorer.lookup", self.features, [request])
        return lookups[0]

    async def ascore(self, request: Request) -> Scored:
        """`score`, in a thread."""
        return await asyncio.to_thread(self.score, request)

    async def alookup(self, request: Request) -> LookupResult:
        """`lookup`, in a thread."""
        return await asyncio.to_thread(self.lookup, request)

    def flush(self) -> None:
        """Score what waits for the shadow and write the log now, rather than in a moment."""
        self._recorder.flush()

    def close(self) -> None:
        """As `flush`, and end the threads. A request that is still under way is logged too."""
        self._recorder.stop()

    def serve(self, requests: Sequence[Contract]) -> list[Scored]:
        """The step between `checker.check` and `log.together`, which a server's callers share."""
        model = self._model
        if self.features is None:
            receipt, scores = (
                str(self._backend.now_us()),
                zip(model.score_many(requests), requests, strict=True),
            )
            return [Scored(score, each, receipt, model.version, each, None) for score, each in scores]
        lookups = self.features.serve(requests)
        return [
            Scored(score, lookup.row, lookup.receipt, model.version, request, lookup)
            for score, lookup, request in zip(
                model.score_many([lookup.row for lookup in lookups]), lookups, requests, strict=True
            )
        ]

    def _log_predictions(self, scored: Sequence[Scored], times_s: list[float]) -> Answers:
        """Log each score as a prediction, which no sample leaves out, and give the answers."""
        if self.features:
            shown, keys = self.features.answers_of([each.lookup for each in scored if each.lookup])
        else:
            shown, keys = [{}] * len(scored), [self._referenced.keys_in(each.row) for each in scored]
        answers, made, cells = [], [], self._cells
        for each, its_keys, lookup in zip(scored, keys, shown, strict=True):
            score = each.score.as_dict()
            answers.append({**score, **lookup, "model": each.model})
            made.append(Prediction(each.receipt, its_keys, cells(each.request), score))
        if self._live and self._recorder.is_on:
            self._recorder.predicted(self._live, made, times_s)
            if self._shadow:
                self._recorder.shadows.add(
                    self._shadow, self._shadow_scores, [each.row for each in scored], made
                )
        return answers, keys

    @property
    def _model(self) -> Model:
        if self.model is None:
            raise UsageError(f'the Scorer "{self.name}" has no model, and can only look requests up')
        return self.model

    def _answer(
        self,
        endpoint: str,
        service: Scorer | FeatureSetService,
        requests: list[Any],
        *,
        may_wait: bool = False,
    ) -> list[Any]:
        recorder, name = self._recorder, self.name if service is self else self._source
        serve: Callable[[Sequence[Contract]], list[Any]] = service.serve
        try:
            answers = serve(service.checker.check(requests))
        except Exception as error:
            is_refusal = isinstance(error, ColonnadeError) and not isinstance(error, PersistenceError)
            recorder.count("requests", (endpoint, name, "refused" if is_refusal else "failed"))
            if isinstance(error, BadRequestError):
                recorder.refused(
                    endpoint, name, error, version=self._model.version if service is self else ""
                )
            raise
        if not (recorder.is_on and answers):
            return answers
        labels = endpoint, name, "answered"
        if len(answers) == 1 and self._is_flat:
            can_wait = self._takes_scalars and type(requests[0]) is dict
            request = requests[0].copy() if can_wait else self._requests_json(requests)
            recorder.log_later((self._log_later[service], labels, request, answers[0]))
            return answers
        for start in range(0, len(answers), LOGGED_AT_ONCE):
            if may_wait and recorder.is_half_full():
                recorder.flush()
            part = slice(start, start + LOGGED_AT_ONCE)
            service.log.together(self._requests_json(requests[part]), answers[part], as_list=True)
        recorder.count("requests", labels)
        return answers

    def _requests_json(self, requests: list[Any]) -> bytes:
        """The requests as JSON. An instance has had its validators, and says so."""
        for place, each in enumerate(requests):
            if type(each) is not dict and isinstance(each, Contract):
                requests[place] = self._cells(each) | {CHECKED_BY: self.checker.contract.__name__}
        return _as_json(requests)

    def _shadow_scores(self, rows: Sequence[Any]) -> list[dict[str, Any]]:
        assert self.shadow is not None
        return [score.as_dict() for score in self.shadow.score_many(rows)]

    def _deployment(self, model: Model, request: type[Contract], *, is_shadow: bool) -> Deployment:
        from colonnade.model import ContractDriftError

        title = f'{"the shadow of " if is_shadow else ""}model "{self.name}"'
        if self.feature_set is None and model.feature_set:
            raise UsageError(
                f'{title} was trained on the feature set "{model.feature_set}", which is not among the '
                "definitions; add it, so that requests can be looked up"
            )
        try:
            formerly = former_contracts(self._backend.store, self.feature_set)
            model.admit(self.feature_set.contract if self.feature_set else request, formerly=formerly)
        except ContractDriftError as error:
            served = f'the feature set "{self._source}"' if self.feature_set else self._source
            raise ContractDriftError(f"{served} has changed since {title} was trained; {error}") from None
        description = request.describe()
        return Deployment(
            self.name,
            model.version,
            is_shadow,
            request=as_json(description.without_validators().to_json()),
            mark=mark_of(request) if description.has_validators else None,
            summary=to_json(model.summary, inf_nan_mode="null"),
            retention_s=self._backend.settings.prediction_retention.total_seconds(),
        )


def _check_arguments(store: object, feature_set: object, model: object, shadow: object) -> None:
    from colonnade.model import Model

    for argument, given, kind, fix in (
        ("store", store, FeatureStore, "a FeatureStore, as in FeatureStore(path)"),
        ("feature_set", feature_set, FeatureSet | None, "a FeatureSet, or None if the model has none"),
        ("model", model, Model | None, "a Model, as from Model.load(path)"),
        ("shadow", shadow, Model | None, "a Model, as from Model.load(path)"),
    ):
        if not isinstance(given, kind):
            wrong = f"{argument} is a {type(given).__name__}"
            raise UsageError(f"in Scorer(store, feature_set, model), {wrong}; give {fix}")
    if model is None and (shadow or feature_set is None):
        raise UsageError("this Scorer needs a model: Scorer(store, feature_set, model)")


def _log_apart(log: AnswerLog, requests: Sequence[Any], answers: Sequence[Any], times_s: list[float]) -> None:
    log.apart((each if type(each) is bytes else _as_json([each]) for each in requests), answers, times_s)


def _as_json(requests: list[Any]) -> bytes:
    return to_json(requests, bytes_mode="base64", fallback=_in_json)


def _in_json(value: object) -> object:
    """What stands for a value that JSON does not know, such as NumPy's and pandas'."""
    if (known := plain(as_record(value))) is not value:
        return known
    return dict(value) if isinstance(value, Mapping) else str(value)
