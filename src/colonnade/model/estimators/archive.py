"""Any other estimator as a skops archive, from which only listed types load."""

import json
import warnings
from collections.abc import Collection, Iterator
from copy import deepcopy
from io import BytesIO
from types import ModuleType
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import skops.io
from sklearn import metrics, model_selection
from sklearn.ensemble import BaseEnsemble
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.neighbors import BallTree, KDTree
from sklearn.neighbors._base import NeighborsBase

from colonnade.model.errors import UntrustedTypeError

_TREE = "sklearn.tree._tree.Tree"
_BOOSTED_TREE = "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"

# skops itself lists scikit-learn's estimators and NumPy's arrays. Trees are checked once loaded.
_ALSO_LISTED = {
    _TREE,
    _BOOSTED_TREE,
    "collections.OrderedDict",
    "functools.partial",
    "numpy.dtype",
    "sklearn.utils.validation.check_array",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.metrics._scorer._CurveScorer",
    "sklearn.metrics._scorer._MultimetricScorer",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils._metadata_requests.MetadataRequest",
    "sklearn.utils._metadata_requests.MethodMetadataRequest",
    *(
        f"{value.__module__}.{name}"
        for module in (metrics, model_selection)
        for name, value in vars(module).items()
        if name.endswith(("_score", "_loss", "_error") if module is metrics else ("Fold", "Split", "Out"))
    ),
}
_NEIGHBOUR_INDEXES = {"kd_tree": KDTree, "ball_tree": BallTree}


def archive_of(estimator: Any) -> bytes:
    """The estimator's archive, without what is unsafe to load and not needed, or can be made again."""
    estimator = deepcopy(estimator)
    for part in _everything_in(estimator):
        if isinstance(part, NeighborsBase):
            part._tree = None
        elif isinstance(part, model_selection.RandomizedSearchCV):
            # SciPy's distributions run `exec` as they load. `cv_results_` has the values that were tried.
            part.param_distributions = {}
    archive: bytes = skops.io.dumps(estimator, compression=ZIP_DEFLATED)
    return archive


def packages_in(archive: bytes) -> set[str]:
    packages = set()
    with ZipFile(BytesIO(archive)) as members:
        json.loads(
            members.read("schema.json"), object_hook=lambda node: packages.add(str(node.get("__module__")))
        )
    return {module.partition(".")[0] for module in packages}


def estimator_in(archive: bytes, *, trust: Collection[str]) -> Any:
    """Load an archive. `trust` names further types, or packages whose every type may load."""
    unlisted = skops.io.get_untrusted_types(data=archive)
    refused = [
        name
        for name in unlisted
        if name not in _ALSO_LISTED and not any(f"{name}.".startswith(f"{trusted}.") for trusted in trust)
    ]
    if refused:
        flags = " ".join(f"--trust {name}" for name in refused)
        raise UntrustedTypeError(
            f"holds types that could run code or crash as they load. If you trust whoever made the file, "
            f"pass trust={refused} or, to a command, {flags}"
        )
    with warnings.catch_warnings():
        # The caller asks the estimator for answers that it knows, which says more than a version number does.
        warnings.simplefilter("ignore", InconsistentVersionWarning)
        estimator = skops.io.loads(archive, trusted=unlisted)
    _check_trees(estimator, width=0, owner=None)
    for part in _everything_in(estimator):
        if isinstance(part, NeighborsBase) and (
            index := _NEIGHBOUR_INDEXES.get(vars(part).get("_fit_method", ""))
        ):
            metric, options = part.effective_metric_, part.effective_metric_params_
            part._tree = index(part._fit_X, part.leaf_size, metric=metric, **options)
    return estimator


def _check_trees(value: Any, *, width: int, owner: Any) -> None:
    """scikit-learn follows a tree's indices unchecked, so a wrong one would read outside its arrays."""
    name = f"{type(value).__module__}.{type(value).__name__}"
    if name == _TREE:
        inner = value.children_left != -1
        _check_nodes(inner, value.children_left, value.children_right, value.feature, width)
    elif name == _BOOSTED_TREE:
        nodes = value.nodes
        _check_nodes(nodes["is_leaf"] == 0, nodes["left"], nodes["right"], nodes["feature_idx"], width)
        if (nodes["bitset_idx"][nodes["is_categorical"] != 0] >= len(value.raw_left_cat_bitsets)).any():
            raise ValueError("a tree points outside its categories")
    else:
        own_width = getattr(value, "__dict__", {}).get("n_features_in_")
        if own_width is not None:
            # An ensemble hands its trees the rows that it has checked itself.
            width = (
                min(width, own_width)
                if isinstance(owner, BaseEnsemble) and hasattr(value, "tree_")
                else own_width
            )
            owner = value
        for part in _parts(value):
            _check_trees(part, width=width, owner=owner)


def _check_nodes(inner: Any, left: Any, right: Any, feature: Any, width: int) -> None:
    places = np.flatnonzero(inner)
    leads_on = all(((places < side[inner]) & (side[inner] < len(inner))).all() for side in (left, right))
    if not (len(inner) and leads_on and ((feature[inner] >= 0) & (feature[inner] < width)).all()):
        raise ValueError("a tree points outside its nodes or its columns")


def _everything_in(value: Any) -> Iterator[Any]:
    yield value
    for part in _parts(value):
        yield from _everything_in(part)


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from value.values()
    elif isinstance(value, list | tuple | set):
        yield from value
    elif isinstance(value, np.ndarray):
        yield from value.flat if value.dtype == object else ()
    elif not isinstance(value, type | ModuleType):
        yield from getattr(value, "__dict__", {}).values()
