"""Run by Feast's own interpreter: uses its `remote` online store against a URL, and prints what it got."""

import json
import sys
from datetime import UTC, datetime, timedelta

import pandas as pd
from feast import (
    Entity,
    FeatureService,
    FeatureStore,
    FeatureView,
    Field,
    FileSource,
    PushSource,
    RepoConfig,
    ValueType,
)
from feast.errors import FeatureViewNotFoundException
from feast.types import Float64, String

(url,) = sys.argv[1:]
now = datetime.now(UTC)


def rows(ids, income, *, age=timedelta(0)):
    return pd.DataFrame({"borrower_id": ids, "updated_at": now - age, "income": income, "note": "from feast"})


rows([0], 0.0).to_parquet("borrowers.parquet")
store = FeatureStore(
    config=RepoConfig(
        project="loans",
        provider="local",
        registry="registry.db",
        online_store={"type": "remote", "path": url},
        auth={"type": "oidc", "token_env_var": "COLONNADE_WRITE_TOKEN"},
        entity_key_serialization_version=3,
    )
)
borrower = Entity(name="borrower", join_keys=["borrower_id"], value_type=ValueType.INT64)
source = PushSource(
    name="updates", batch_source=FileSource(path="borrowers.parquet", timestamp_field="updated_at")
)
schema = [Field(name="income", dtype=Float64), Field(name="note", dtype=String)]
view, unknown = (
    FeatureView(
        name=name,
        entities=[borrower],
        schema=schema,
        source=source if name == "borrowers" else source.batch_source,
        ttl=timedelta(days=1),
    )
    for name in ("borrowers", "lenders")
)
service = FeatureService(name="risk", features=[view])
store.apply([borrower, view, unknown, service])

store.write_to_online_store("borrowers", rows([10], 10.5))
store.write_to_online_store("borrowers", rows([11], 11.0, age=timedelta(days=2)))
store.push("updates", rows([20], 20.0))

keys = [{"borrower_id": key} for key in (10, 11, 20, 99)]
got = {
    "features": store.get_online_features(["borrowers:income", "borrowers:note"], keys).to_dict(),
    "service": store.get_online_features(
        service, [{"borrower_id": 10, "state": "CA", "purpose": "car"}], full_feature_names=True
    ).to_dict(),
}
try:
    store.write_to_online_store("borrowers", rows([12], -1.0))
except RuntimeError as error:
    got["refused"] = str(error)
try:
    store.get_online_features(["lenders:income"], keys)
except FeatureViewNotFoundException as error:
    got["unknown"] = str(error)
print(json.dumps(got))
