import json

import numpy as np
import pyarrow as pa
import pytest

from bfr_gpu import BFR
from bfr_gpu.insights.text import Grid, average, number, printable, short

NAMES = ["age", "income", "member", "epoch", "constant"]


@pytest.fixture(scope="module")
def people():
    """The young, the rich and the members, in very different units."""
    rng, groups = np.random.default_rng(0), np.repeat([0, 1, 2], [1500, 1000, 500])
    means = np.array([[20, 3e4, 0, 1.7e9, 7], [50, 9e4, 0, 1.7e9, 7], [50, 3e4, 1, 1.7e9, 7]])
    rows = means[groups] + rng.standard_normal((3000, 5)) * [2, 3000, 0, 10, 0]
    return rng.permutation(rows)


def fit(rows, names=NAMES, k=3, **parameters):
    model = BFR(k, standardize=True, random_state=0, batch_size=500, **parameters)
    return model.fit(pa.table(list(rows.T), names))


@pytest.mark.parametrize("sample_size", ["auto", 300, 0])
def test_sizes_means_and_spreads_are_those_of_the_labelled_rows(people, sample_size):
    model = fit(people, sample_size=sample_size)
    profile = model.profile()
    for i in range(3):
        rows = people[model.labels_ == i]
        assert profile.sizes[i] == len(rows)
        np.testing.assert_allclose(profile.means[i], rows.mean(axis=0), rtol=0.01, atol=0.01)
        np.testing.assert_allclose(profile.spreads[i], rows.std(axis=0), rtol=0.03, atol=1e-6)
    np.testing.assert_allclose(profile.overall_spread, people.std(axis=0), rtol=0.02, atol=1e-6)


def test_the_columns_that_set_clusters_apart(people):
    profile = fit(people).profile()
    young, rich, members = np.argsort(-profile.sizes)
    assert [profile.distinctive(i, 1) for i in (young, rich, members)] == [[n] for n in NAMES[:3]]
    assert profile.contrasts[young, 0] == pytest.approx(-1, abs=0.02)
    assert not profile.contrasts[:, 4].any() and "constant" not in profile.distinctive(young, 5)
    assert profile.telling(3).tolist() == [0, 1, 2]
    assert "low age (" in repr(profile)


def test_plain_data(people):
    profile = fit(people).profile()
    assert json.loads(json.dumps(profile.to_dict()))["spreads"] == profile.spreads.tolist()
    row = profile.to_arrow().to_pylist()[2 * 5 + 1]
    assert (row["cluster"], row["column"], row["mean"]) == (2, "income", profile.means[2, 1])


def test_names_stay_text(people):
    profile = fit(people, ["<i>$a$", "\x1b[2J", *NAMES[2:]]).profile()
    assert "\x1b" not in repr(profile) + profile._repr_html_()
    assert "&lt;i&gt;<span>$</span>a" in profile._repr_html_()


@pytest.mark.filterwarnings("ignore:Only 2 distinct")
def test_empty_clusters_and_a_single_one():
    rows = np.repeat([[0.0], [4.0]], 10, axis=0)
    profile = BFR(3, random_state=0).fit(rows).profile()
    assert profile.contrasts[:, 0].tolist() in ([-1, 1, 0], [1, -1, 0])
    assert "empty" in repr(profile) and "high column 0 (4)" in repr(profile)
    assert BFR(1).fit(rows).profile().spreads.tolist() == [[2]]


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [
        (1234.56, 0, "1,235"),
        (123456.7, 0, "123,457"),
        (1.2e-9, 0, "1.2e-09"),
        (-0.0, 0, "0"),
        (60.169912, 0.001, "60.16991"),
        (3e18, 1e17, "3e+18"),
    ],
)
def test_numbers_show_what_matters(value, spread, text):
    assert number(value, spread) == text


def test_text_helpers():
    assert [average(-1e-17, 1), average(0.01963, 2), average(7, 0)] == ["0", "0.02", "7"]
    assert printable("é\t\x9b\u202e价") == r"é\t\x9b\u202e价"
    assert short("a" * 50 + "[767]", 15) == "aaaaaaa...[767]"
    assert Grid(["a", "b"], [["价格", "10"]], "<>").text() == "a      b\n价格  10"
