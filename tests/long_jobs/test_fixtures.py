"""Files of format version 1 open in every later version."""

import shutil

import numpy as np
import pytest
from sklearn.metrics import homogeneity_score

from bfr_gpu import BFR
from tests.fixtures.make_version_1 import FOLDER, PARAMETERS
from tests.long_jobs.support import Watched, read_file, weight_held

with np.load(FOLDER / "data.npz") as file:
    DATA = dict(file)
ROWS, USABLE = DATA["rows"], DATA["labels"] >= 0


def assert_complete(model):
    assert (model.n_samples_seen_, model.n_samples_skipped_) == (999, 1)
    assert weight_held(model) == pytest.approx(999)
    assert homogeneity_score(DATA["truth"][USABLE], model.predict(ROWS)[USABLE]) > 0.99


@pytest.mark.parametrize("name", ["model.npz", "model-without-rows.npz"])
def test_a_model_opens_whole_and_predicts(name, tmp_path, backend_name):
    model, (header, stored) = BFR.load(FOLDER / name), read_file(FOLDER / name)
    assert header["version"] == 1
    assert list(model.feature_names_in_) == ["x", "y", "z"]
    assert (model.n_clusters, model.sweep_.best, model.rs_clusterer.eps) == ("auto", 3, 2.0)
    np.testing.assert_array_equal(model.cluster_centers_, stored["model.centres"])
    np.testing.assert_array_equal(model.variances_, stored["model.variances"])
    np.testing.assert_array_equal(model.discard_set_.n, stored[f"{header['sets']}.discard.n"])

    model.set_params(backend=backend_name).save(tmp_path / "again")
    again = read_file(tmp_path / "again")[1]
    for key, array in stored.items():
        np.testing.assert_array_equal(again[key], array, err_msg=key)
    np.testing.assert_array_equal(model.predict(ROWS), DATA["labels"])
    np.testing.assert_allclose(model.outlier_score(ROWS), DATA["outlier_scores"], rtol=1e-3)


def test_a_model_goes_on():
    assert_complete(BFR.load(FOLDER / "model.npz").partial_fit(ROWS[610:]))


def test_a_checkpoint_resumes(tmp_path):
    path, source = shutil.copy(FOLDER / "checkpoint.npz", tmp_path), Watched(ROWS)
    model = BFR(**PARAMETERS, compute_labels=False).fit(source, checkpoint=path)
    assert source.read == [600, 700, 800, 900]
    assert model._held.state.seed == read_file(FOLDER / "checkpoint.npz")[1]["state.seed"]
    assert_complete(model)
