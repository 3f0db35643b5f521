"""Save and load a model. docs/model-format.md describes the file."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from bfr_gpu.algorithm.finish import Model
from bfr_gpu.algorithm.leftovers import Leftovers
from bfr_gpu.algorithm.sample import Sample
from bfr_gpu.algorithm.state import State
from bfr_gpu.algorithm.summary import Summary
from bfr_gpu.fitted import Fitted
from bfr_gpu.outputs.atomic import StrPath
from bfr_gpu.parameters import FIXED, check_parameters, stream_clusters
from bfr_gpu.storage.archive import Archive, read_archive, require, write_archive
from bfr_gpu.storage.arrays import Section, model_arrays, state_arrays, under
from bfr_gpu.storage.parameters import (
    decode_parameters,
    decode_values,
    encode_parameters,
    encode_value,
    with_available_backends,
)

_ROUNDING = 1e-5  # of float32 moments, which leave a single row a little spread


def save_model(path: StrPath, params: dict[str, Any], held: Fitted, *, keep_rows: bool) -> None:
    check_parameters(params)
    held = held if keep_rows else without_rows(held)
    encoded, arrays = encode_parameters(params)
    arrays |= under("state", state_arrays(held.state))
    sets = None
    if held.result is not None:
        state, model = held.result
        sets = "state" if state is held.state else "result"
        arrays |= under("model", model_arrays(model))
        if sets == "result":
            arrays |= under(sets, state_arrays(state))
    header = {
        "parameters": encoded,
        "fixed": {name: encode_value(value) for name, value in held.fixed.items()},
        "n_features": int(held.state.n_features),
        "columns": held.columns,
        "sample_size": int(held.sample_size),
        "has_rows": held.has_rows,
        "sets": sets,
        "swept": held.result is not None and held.result[1].sweep is not None,
    }
    write_archive(path, "model", header, arrays)


def load_model(path: StrPath) -> tuple[dict[str, Any], Fitted]:
    with read_archive(path, "model") as archive:
        params = decode_parameters(archive)
        held = _read_fitted(archive, params)
    lost = archive.header["parameters"].get("rs_clusterer")
    if lost and params["rs_clusterer"] is None and held.has_rows:
        warnings.warn(
            f"{path} was fitted with rs_clusterer={lost['description']}, which a model file cannot "
            "hold. Predictions are the same. Before adding rows, give it again with set_params, "
            "or RS is reclustered by k-means.",
            stacklevel=3,
        )
    return with_available_backends(params), held


def without_rows(held: Fitted) -> Fitted:
    """All that predicting needs, and none of the user's rows."""
    if held.result is None:
        raise ValueError(
            "The model has seen too few rows to predict, so nothing would be left without them. "
            "Add more rows first, or keep them."
        )
    state, model = held.result
    fringe, compressed, centres = state.fringe, state.leftovers.compressed, state.discard.mean
    # A group with no spread has a row as its mean.
    spread = fringe.squares.sum(axis=1) > _ROUNDING * fringe.squares_about(centres).sum(axis=1)
    means = np.where(spread[:, None], fringe.mean, centres)
    fringe = Summary(fringe.n * spread, means, fringe.squares * spread[:, None])
    leftovers = Leftovers(
        compressed[compressed.squares.any(axis=1)], Sample.empty(state.n_features)
    )
    state = replace(state, fringe=fringe, leftovers=leftovers, sample=(), pending=())
    return Fitted(state, held.sample_size, held.fixed, held.columns, (state, model), has_rows=False)


def read_stream(archive: Archive, d: int, fixed: dict[str, Any], sample_size: int) -> State:
    """The state from which a stream of this shape goes on."""
    state = Section(archive, "state", d).state()
    require(len(state.discard) <= stream_clusters(fixed), "it has more clusters than n_clusters")
    require(sample_size or not state.sample, "it has a sample, though sample_size is 0")
    scaled = bool(fixed["standardize"]) and state.seeded
    require((state.metric is not None) == scaled, "state.metric contradicts standardize")
    return state


def _read_fitted(archive: Archive, params: dict[str, Any]) -> Fitted:
    fixed = {name: params[name] for name in FIXED} | decode_values(archive.field("fixed", dict))
    require(len(fixed) == len(FIXED), "it fixes unknown parameters")
    check_parameters(params | fixed | {"init": "overcluster"})
    d, sample_size = archive.field("n_features", int), archive.field("sample_size", int)
    require(d >= 1, f"it has {d} columns")
    sized = 0 <= sample_size < 1 << 62 and (sample_size == 0) == (fixed["sample_size"] == 0)
    require(sized, "its sample size contradicts its parameters")
    state, columns = (
        read_stream(archive, d, fixed, sample_size),
        archive.field("columns", list | None),
    )
    if columns is not None:
        columns = tuple(columns)
        named = len(columns) == d and all(isinstance(name, str) for name in columns)
        require(named, f"it does not name its {d} columns")
    result, has_rows = _read_result(archive, state, fixed), archive.field("has_rows", bool)
    require(has_rows or result is not None, "it has neither rows nor a model")
    return Fitted(state, sample_size, fixed, columns, result, has_rows)


def _read_result(
    archive: Archive, state: State, fixed: dict[str, Any]
) -> tuple[State, Model] | None:
    sets, d = archive.field("sets", str | None), state.n_features
    if sets is None:
        return None
    require(sets in ("state", "result"), "the header has no valid 'sets'")
    state = state if sets == "state" else Section(archive, sets, d).state()
    model = Section(archive, "model", d).model(swept=archive.field("swept", bool))
    k = len(model.counts)
    agree = 0 < len(state.discard) <= k <= stream_clusters(fixed)
    require(agree and fixed["n_clusters"] in ("auto", k), f"its {k} clusters contradict the rest")
    return state, model
