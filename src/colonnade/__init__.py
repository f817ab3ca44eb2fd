"""Colonnade: a feature store in one file, where a training row is what serving returned."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from colonnade.contracts import Contract as Contract
    from colonnade.contracts import ContractError as ContractError
    from colonnade.contracts import Format as Format
    from colonnade.contracts import Id as Id
    from colonnade.contracts import References as References
    from colonnade.contracts import Unique as Unique
    from colonnade.contracts import Unit as Unit
    from colonnade.contracts import frame_rule as frame_rule
    from colonnade.contracts import rule as rule
    from colonnade.contracts.annotations import checked as checked
    from colonnade.contracts.contract import Frame as Frame
    from colonnade.contracts.core.markers import Float32 as Float32
    from colonnade.contracts.core.markers import Int8 as Int8
    from colonnade.contracts.core.markers import Int16 as Int16
    from colonnade.contracts.core.markers import Int32 as Int32
    from colonnade.contracts.core.markers import UInt8 as UInt8
    from colonnade.contracts.core.markers import UInt16 as UInt16
    from colonnade.contracts.core.markers import UInt32 as UInt32
    from colonnade.contracts.file_options import File as File
    from colonnade.errors import ColonnadeError as ColonnadeError
    from colonnade.errors import PersistenceError as PersistenceError
    from colonnade.features import Aggregate as Aggregate
    from colonnade.features import Count as Count
    from colonnade.features import Distinct as Distinct
    from colonnade.features import FeatureSet as FeatureSet
    from colonnade.features import FeatureStore as FeatureStore
    from colonnade.features import Last as Last
    from colonnade.features import Max as Max
    from colonnade.features import Mean as Mean
    from colonnade.features import Min as Min
    from colonnade.features import SinceLast as SinceLast
    from colonnade.features import Std as Std
    from colonnade.features import Sum as Sum
    from colonnade.features import Table as Table
    from colonnade.model import Model as Model
    from colonnade.model import fit as fit
    from colonnade.serving.outcomes import training_set as training_set
    from colonnade.serving.predictions import predictions as predictions
    from colonnade.serving.quality import quality as quality
    from colonnade.serving.scoring import Scorer as Scorer
    from colonnade.settings import Settings as Settings
    from colonnade.skew import compare as compare
    from colonnade.sources import Delta as Delta
    from colonnade.sources import Kafka as Kafka
    from colonnade.sources import Sql as Sql
    from colonnade.store import Column as Column
    from colonnade.store import Keyspace as Keyspace

# Each name is imported on first use, so that reading one row never pays for Polars or scikit-learn.
_HOMES = {
    "contracts": (
        "Contract", "ContractError", "Format", "Id", "References", "Unique", "Unit", "frame_rule", "rule",
    ),
    "contracts.annotations": ("checked",),
    "contracts.contract": ("Frame",),
    "contracts.core.markers": ("Float32", "Int8", "Int16", "Int32", "UInt8", "UInt16", "UInt32"),
    "contracts.file_options": ("File",),
    "errors": ("ColonnadeError", "PersistenceError"),
    "features": (
        "FeatureSet", "FeatureStore", "Table",
        "Aggregate", "Count", "Distinct", "Last", "Max", "Mean", "Min", "SinceLast", "Std", "Sum",
    ),
    "model": ("Model", "fit"),
    "serving.outcomes": ("training_set",),
    "serving.predictions": ("predictions",),
    "serving.quality": ("quality",),
    "serving.scoring": ("Scorer",),
    "settings": ("Settings",),
    "skew": ("compare",),
    "sources": ("Delta", "Kafka", "Sql"),
    "store": ("Column", "Keyspace"),
}  # fmt: skip

if not TYPE_CHECKING:
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = value = getattr(import_module(f"colonnade.{home}"), name)
                return value
        if name == "__version__":
            return import_module("importlib.metadata").version("colonnade")
        raise AttributeError(f"module 'colonnade' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
