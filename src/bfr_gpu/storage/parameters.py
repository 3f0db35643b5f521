"""The estimator's parameters as JSON, and back. Nothing that a file names is imported."""

import hashlib
import math
import re
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import ClusterMixin

from bfr_gpu.backends import get_backend, why_unavailable
from bfr_gpu.parameters import check_parameters
from bfr_gpu.storage.archive import Archive, Arrays, require

_NOT_FINITE = [{"float": "inf"}, {"float": "-inf"}, {"float": "nan"}]


def default_parameters() -> dict[str, Any]:
    """What a file means by leaving out a parameter that was added after it was written."""
    from bfr_gpu.estimator import BFR

    return BFR().get_params(deep=False)


def encode_parameters(given: dict[str, Any]) -> tuple[dict[str, Any], Arrays]:
    """Values that are equal as JSON exactly when the parameters are, and the array `init`."""
    # A generator has done its work once the stream has its seed, which is saved.
    encoded = {
        name: encode_value(value) if _is_plain(value) else None for name, value in given.items()
    }
    if given["rs_clusterer"] is not None:
        encoded["rs_clusterer"] = _encode_clusterer(given["rs_clusterer"])
    if isinstance(given["init"], str):
        return encoded, {}
    centres = np.array(given["init"], np.float64, order="C")
    encoded["init"] = {"sha256": hashlib.sha256(centres.astype("<f8").tobytes()).hexdigest()}
    return encoded, {"init": centres}


def encode_value(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    return float(value) if math.isfinite(value) else {"float": str(float(value))}


def decode_parameters(archive: Archive) -> dict[str, Any]:
    """Checked parameters. A clusterer that was only described comes back as None."""
    stored, defaults = dict(archive.field("parameters", dict)), default_parameters()
    unknown = sorted(set(stored) - set(defaults))
    require(not unknown, f"it has parameters {unknown}, which may need a newer bfr_gpu")
    special = {"rs_clusterer": _decode_clusterer(stored.pop("rs_clusterer", None))}
    if not isinstance(stored.get("init", ""), str):
        del stored["init"]
        special["init"] = archive.array("init", np.float64, None, None)
    given = defaults | decode_values(stored) | special
    check_parameters(given)
    return given


def decode_values(stored: dict[str, Any]) -> dict[str, Any]:
    decoded = {}
    for name, value in stored.items():
        decoded[name] = float(value["float"]) if value in _NOT_FINITE else value
        require(_is_plain(decoded[name]), f"the parameter {name} is not a plain value")
    return decoded


def with_available_backends(given: dict[str, Any]) -> dict[str, Any]:
    backend, kmeans = given["backend"], given["kmeans_backend"]
    if backend != "auto" and why_unavailable(backend) is not None:
        backend = "auto"
    if kmeans == "cuml":
        from bfr_gpu.backends.cupy import cuml

        kmeans = kmeans if get_backend(backend).name == "cupy" and cuml.installed() else "auto"
    return given | {"backend": backend, "kmeans_backend": kmeans}


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, str | np.bool_ | Real)


def _clusterer_class(name: Any) -> type | None:
    from sklearn import cluster

    found = getattr(cluster, name) if name in cluster.__all__ else None
    return found if isinstance(found, type) and issubclass(found, ClusterMixin) else None


def _is_harmless(settings: dict[str, Any]) -> bool:
    # `memory` names a folder from which joblib would unpickle.
    return all(map(_is_plain, settings.values())) and settings.get("memory") is None


def _encode_clusterer(clusterer: Any) -> dict[str, Any]:
    kind = type(clusterer)
    settings = clusterer.get_params(deep=False) if hasattr(clusterer, "get_params") else {}
    if _clusterer_class(kind.__name__) is kind and _is_harmless(settings):
        # Leaving out the defaults lets another version of scikit-learn open the file.
        defaults = kind().get_params(deep=False)
        changed = {name: encode_value(v) for name, v in settings.items() if v != defaults[name]}
        return {"class": kind.__name__, "parameters": changed}
    listed = ", ".join(f"{name}={value!r}" for name, value in settings.items())
    return {"description": re.sub(r" at 0x[0-9a-fA-F]+", "", f"{kind.__qualname__}({listed})")}


def _decode_clusterer(stored: Any) -> Any:
    require(isinstance(stored, dict | None), "rs_clusterer is not a clusterer")
    if stored is None or "description" in stored:
        return None
    kind, settings = _clusterer_class(stored.get("class")), stored.get("parameters")
    if kind is None or not isinstance(settings, dict):
        raise ValueError("rs_clusterer is not a clusterer of sklearn.cluster")
    settings = decode_values(settings)
    known = settings.keys() <= kind().get_params(deep=False).keys()
    require(known and _is_harmless(settings), "rs_clusterer has parameters that cannot be used")
    return kind(**settings)
