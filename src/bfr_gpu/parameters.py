"""Check the estimator's parameters and turn them into the algorithm's settings."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.special import chdtri

from bfr_gpu.algorithm.rules import on_sphere
from bfr_gpu.algorithm.settings import Settings
from bfr_gpu.backends import BACKENDS, BackendError
from bfr_gpu.backends.protocol import Backend
from bfr_gpu.memory import parse_bytes

MOST_CLUSTERS = 1 << 18
# These shape the stream, so they cannot change once it has begun.
FIXED = ("n_clusters", "max_clusters", "assignment", "sample_size", "standardize")

_CHOICES = {
    "assignment": ("likelihood", "mahalanobis", "euclidean", "cosine"),
    "leftovers": ("assign", "exclude"),
    "nonfinite": ("raise", "skip"),
    "backend": ("auto", *BACKENDS),
    "kmeans_backend": ("auto", "builtin", "cuml"),
}
_INITS = ("overcluster", "k-means++", "farthest", "random")
# The lowest and highest value, and what else is allowed.
_INTEGERS: dict[str, tuple[int, float, tuple[Any, ...]]] = {
    "n_clusters": (1, MOST_CLUSTERS, ("auto",)),
    "max_clusters": (2, MOST_CLUSTERS, ()),
    "init_oversampling": (1, 64, ()),
    "max_retained": (0, np.inf, ("auto",)),
    "sample_size": (0, np.inf, ("auto",)),
    "batch_size": (1, np.inf, (None,)),
}
_NUMBERS = {
    "confidence": (lambda value: 0 < value <= 1, "above 0 and at most 1"),
    "threshold": (lambda value: value > 0, "above 0, or None"),
    "rs_fraction": (lambda value: 0 < value <= 1, "above 0 and at most 1"),
    "cs_merge_variance": (lambda value: value >= 0, "that is not negative"),
}


_FLAGS = ("label_outliers", "standardize", "compute_labels")
_OTHERS = ("init", "rs_clusterer", "memory_limit", "random_state", "verbose")
NAMES = (*_CHOICES, *_INTEGERS, *_NUMBERS, *_FLAGS, *_OTHERS)


def _refuse(name: str, value: Any, expected: str) -> ValueError:
    return ValueError(f"{name} must be {expected}, not {value!r}.")


def check_parameters(given: dict[str, Any]) -> None:
    for name, choices in _CHOICES.items():
        if not isinstance(given[name], str) or given[name] not in choices:
            raise _refuse(name, given[name], "one of " + ", ".join(map(repr, choices)))
    for name, (least, most, others) in _INTEGERS.items():
        value = given[name]
        whole = isinstance(value, Integral) and not isinstance(value, bool)
        if not (
            least <= value <= most if whole else isinstance(value, str | None) and value in others
        ):
            bounds = f"from {least} to {most:,}" if most < np.inf else f"of {least} or more"
            raise _refuse(name, value, " or ".join([f"an integer {bounds}", *map(repr, others)]))
    for name, (allowed, wording) in _NUMBERS.items():
        value = given[name]
        if not (
            allowed(value) if isinstance(value, Real) else (name, value) == ("threshold", None)
        ):
            raise _refuse(name, value, f"a number {wording}")
    for name in _FLAGS:
        if not isinstance(given[name], bool | np.bool_):
            raise _refuse(name, given[name], "True or False")
    if isinstance(given["init"], str) and given["init"] not in _INITS:
        raise _refuse(
            "init", given["init"], ", ".join(map(repr, _INITS)) + " or an array of centres"
        )
    if given["rs_clusterer"] is not None and not hasattr(given["rs_clusterer"], "fit_predict"):
        raise _refuse("rs_clusterer", given["rs_clusterer"], "a scikit-learn clusterer or None")
    parse_bytes(given["memory_limit"])
    _check_combinations(given)


def _check_combinations(given: dict[str, Any]) -> None:
    least = 2 * stream_clusters(given)
    if given["sample_size"] != "auto" and 0 < given["sample_size"] < least:
        raise _refuse(
            "sample_size", given["sample_size"], f'{least} or more, "auto", or 0 for none'
        )
    if given["standardize"] and given["assignment"] == "cosine":
        raise ValueError(
            'standardize cannot be combined with assignment="cosine": scaling columns would change '
            "the direction of rows already read. Scale the data first, or drop one of the two."
        )
    if given["n_clusters"] == "auto" and (
        given["sample_size"] == 0 or not isinstance(given["init"], str)
    ):
        raise ValueError(
            'n_clusters="auto" needs the sample and its own seeding. Give a number of clusters, or '
            "leave sample_size and init at their defaults."
        )


def stream_clusters(given: dict[str, Any]) -> int:
    """How many clusters the stream keeps."""
    return int(given["max_clusters" if given["n_clusters"] == "auto" else "n_clusters"])


def cutoff_for(given: dict[str, Any], d: int) -> float:
    """The squared Mahalanobis distance at which a row is no longer close enough."""
    if given["threshold"] is not None:
        return min(float(given["threshold"]), 1e150) ** 2 * d
    return float(chdtri(d, 1 - given["confidence"]))


def _starting_centres(given: dict[str, Any], d: int) -> str | np.ndarray:
    if isinstance(given["init"], str):
        return given["init"]
    centres, shape = np.array(given["init"], np.float64), (given["n_clusters"], d)
    if centres.shape != shape or not np.isfinite(centres).all():
        raise ValueError(
            f"init has shape {centres.shape}; give finite centres of shape {shape}, "
            "clusters by columns."
        )
    return on_sphere(centres) if given["assignment"] == "cosine" else centres


def _uses_cuml(choice: str, backend: Backend) -> bool:
    from bfr_gpu.backends.cupy import cuml

    possible = choice != "builtin" and backend.name == "cupy" and cuml.installed()
    if choice == "cuml" and not possible:
        raise BackendError(
            f'kmeans_backend="cuml" needs the cupy back end (this is {backend.name}) and cuML. '
            'Install the cuml extra on a machine with a GPU, or choose "auto".'
        )
    return possible


def settings_for(given: dict[str, Any], backend: Backend, d: int, sample_size: int) -> Settings:
    max_retained = given["max_retained"]
    if max_retained == "auto":
        # With a sample, a regroup comes first and deals with RS at less cost.
        max_retained = 2 * sample_size or 1024
    return Settings(
        n_clusters=stream_clusters(given),
        choose_k=given["n_clusters"] == "auto",
        assignment=given["assignment"],
        cutoff=cutoff_for(given, d),
        init=_starting_centres(given, d),
        init_oversampling=int(given["init_oversampling"]),
        rs_fraction=float(given["rs_fraction"]),
        rs_clusterer=given["rs_clusterer"],
        max_retained=int(max_retained),
        cs_merge_variance=float(given["cs_merge_variance"]),
        sample_size=sample_size,
        leftovers=given["leftovers"],
        standardize=bool(given["standardize"]),
        use_cuml=_uses_cuml(given["kmeans_backend"], backend),
        speed=backend.speed,
    )
