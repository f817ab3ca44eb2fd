"""`/feature-sets/NAME/lookup` and `/models/NAME/score`: a request or a list in, and the same out."""

from functools import partial

from colonnade.features import FeatureSet
from colonnade.server.bodies import read_limits
from colonnade.server.endpoints import (
    STATUS,
    TEXT,
    Batchable,
    Call,
    JsonResponse,
    Routes,
    Schema,
    in_lane,
    lane_of,
    object_of,
    one_or_many,
)
from colonnade.serving.lookups import FeatureSetService
from colonnade.serving.scoring import Scorer
from colonnade.settings import Settings


def add_lookup(routes: Routes, service: FeatureSetService, settings: Settings) -> None:
    routes.add(
        "POST",
        f"/feature-sets/{service.feature_set.name}/lookup",
        "Check a request, or a list of them, and add its features",
        pool="read",
        lane=in_lane(lane_of(view.source for view in service.feature_set.views)),
        limits=read_limits(settings),
        takes=one_or_many(service.checker.contract),
        gives=one_or_many(object_of(**_lookup_schemas(service.feature_set))),
    )(partial(_handle, service))


def add_score(routes: Routes, service: Scorer, settings: Settings) -> None:
    name, model = service.name, service.model
    assert model is not None
    views = service.features.feature_set.views if service.features else ()
    answer = object_of(
        prediction={"enum": model.classes} if model.classes else {"type": "number"},
        **(_lookup_schemas(service.features.feature_set) if service.features else {}),
        model=TEXT | {"description": "The version of the model that answered."},
    )
    answer["patternProperties"] = {"^probability": {"type": "number"}}
    if model.positive is not None:
        meaning = "The class that `probability` is of."
        answer["properties"]["positive"] = {"enum": [model.positive], "description": meaning}
    routes.add(
        "POST",
        f"/models/{name}/score",
        f"Predict {model.target} for a request, or a list of them",
        # Handing a few microseconds of work to another thread costs more than the work.
        pool="read" if model.is_compiled else "score",
        lane=in_lane(lane_of(view.source for view in views)),
        version=model.version,
        limits=read_limits(settings),
        takes=one_or_many(service.checker.contract),
        gives=one_or_many(answer),
    )(partial(_handle, service))


def _handle(service: FeatureSetService | Scorer, call: Call) -> Batchable:
    records, is_list = call.items()
    return Batchable(
        service.serve,
        service.checker.check(records),
        lambda results: JsonResponse(service.log.together(call.body, results, as_list=is_list)),
    )


def _lookup_schemas(feature_set: FeatureSet) -> dict[str, Schema]:
    status = object_of(**{view.name: STATUS for view in feature_set.views})
    return {"row": feature_set.contract, "status": status, "receipt": TEXT}
