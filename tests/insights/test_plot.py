import numpy as np
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

from bfr_gpu import BFR, plot

CENTRES, SIGMAS = np.array([[0, 0, 0], [40, 0, 0], [0, 60, 0]]), np.array([1, 3, 2])


@pytest.fixture(scope="module")
def model():
    rows = CENTRES[np.arange(3000) % 3] + SIGMAS * np.random.default_rng(0).normal(size=(3000, 3))
    rows[-1] = 1e5
    model = BFR(3, max_clusters=6, random_state=0, leftovers="exclude", batch_size=500)
    return model.set_params(sample_size=400).fit(pa.table(list(rows.T), ["$a^$", "b", "c"]))


@pytest.fixture
def ax():
    axes = Figure().add_subplot()
    yield axes
    axes.figure.draw_without_rendering()  # fails if a name is read as a formula


def legend(ax):
    return " ".join(text.get_text() for text in ax.get_legend().get_texts())


def test_ellipses_reach_two_standard_deviations(model, ax):
    plot.clusters(model, ["$a^$", "b"], ax)
    np.testing.assert_allclose([e.center for e in ax.patches], model.cluster_centers_[:, :2])
    for ellipse in ax.patches:
        box = ellipse.get_path().get_extents(ellipse.get_patch_transform())
        np.testing.assert_allclose(box.size, 4 * SIGMAS[:2], rtol=0.15)
    assert ax.get_xlabel() == r"\$a^\$"


def test_a_wild_row_is_counted_but_does_not_set_the_view(model, ax):
    plot.clusters(model, [0, 1], ax)
    assert ax.get_xlim()[1] < 100 and "1 out of view" in legend(ax)


def test_the_projection_keeps_three_centres_apart(model, ax):
    places = np.array([ellipse.center for ellipse in plot.clusters(model, ax=ax).patches])
    sides = np.linalg.norm(places - np.roll(places, 1, axis=0), axis=1)
    np.testing.assert_allclose(sorted(sides), [40, 60, np.hypot(40, 60)], rtol=0.02)


def test_one_column_is_drawn_as_bells(model, ax):
    plot.clusters(model, "b", ax)
    assert len(ax.collections) == 3 and ax.get_xlabel() == "b"


def test_unknown_columns_are_refused(model, ax):
    with pytest.raises(ValueError, match="'d'"):
        plot.clusters(model, ["b", "d"], ax)


def test_history(model, ax):
    held = sum(line.get_ydata() for line in plot.history(model, ax).lines)
    np.testing.assert_allclose(held, model.history_["rows"])


def test_sweep(model, ax):
    table = model.sweep()
    assert plot.sweep(model, ax).lines[0].get_ydata().tolist() == table.criterion.tolist()
    assert f"best k = {table.best}" in legend(ax)


def test_profiles_say_what_they_leave_out(model, ax):
    plot.profiles(model, ax, max_clusters=2, max_columns=2)
    assert [label.get_text() for label in ax.get_xticklabels()] == [r"\$a^\$", "b"]
    assert ax.get_title("left") == "The 2 largest of 3 clusters, the 2 most telling of 3 columns"
