"""Each command on good input."""

import io
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

from bfr_gpu import BFR, __version__

BLOBS = np.arange(900) % 3


def test_fit_labels_every_row_and_keeps_ids(run, table):
    done = run("fit data.csv -k 3 --keep id --labels labels.parquet --model model.npz")
    labels = pq.read_table("labels.parquet")
    assert labels.column_names == ["id", "cluster", "outlier_score"]
    assert labels["id"].to_pylist() == table["id"].to_pylist()
    assert adjusted_rand_score(BLOBS, labels["cluster"]) == 1
    assert "Using 3 columns: x, y, z." in done.err and "Left out: town (text)." in done.err
    assert "Clustering" in done.err and "Clustering" not in done.out
    assert all(words in done.out for words in ("3 clusters of 900 rows", "high x", "(DS)", "(RS)"))
    assert not BFR.load("model.npz").verbose


def test_json_is_the_model(run, fitted):
    model = BFR.load("model.npz")
    assert fitted["columns"] == ["x", "y", "z"]
    assert fitted["cluster_centers"] == model.cluster_centers_.tolist()
    assert fitted["counts"] == pytest.approx([300] * 3)
    assert fitted["left_out"] == {"id": "text", "town": "text"}


def test_the_same_command_gives_the_same_model_from_any_format(run, fitted):
    done = run("fit data.csv -k 3 --exclude id --json --quiet")
    assert done.json["cluster_centers"] == fitted["cluster_centers"]
    assert done.err == ""


def test_labels_make_the_totals_exact(run, table):
    result = run("fit data.parquet -k 5 --labels labels.npy --model model.npz --json").json
    assert result["exact"] and result["counts"] == np.bincount(np.load("labels.npy")).tolist()
    assert result["inertia"] == pytest.approx(-BFR.load("model.npz").score("data.parquet"))


def test_options_reach_the_estimator(run, table):
    run(
        "fit data.parquet -k 2 --model m.npz --assignment euclidean --standardize --seed 7 "
        "--confidence 0.9 --threshold 2 --label-outliers --sample-size 0 --nonfinite raise "
        "--memory-limit 200MiB --batch-size 400 --backend numpy --init farthest "
        "--leftovers exclude --columns z --columns x"
    )
    expected = BFR(
        2, assignment="euclidean", standardize=True, random_state=7, confidence=0.9, threshold=2,
        label_outliers=True, sample_size=0, memory_limit="200MiB", batch_size=400, backend="numpy",
        init="farthest", leftovers="exclude",
    )  # fmt: skip
    model = BFR.load("m.npz")
    assert model.get_params() == expected.get_params()
    assert list(model.feature_names_in_) == ["z", "x"]


def test_format_options_reach_the_reader(run):
    text = 'Titel\n"größe, cm";b\n1.000,5;1\n1.001,5;fehlt\n3.000,5;3\n'
    Path("data.txt").write_bytes(text.encode("cp1252"))
    result = run(
        "fit data.txt -k 1 --json --delimiter ; --decimal , --thousands . --header --skip-rows 1 "
        "--encoding cp1252 --na-values fehlt --columns",
        '"größe, cm",b',
    ).json
    assert result["columns"] == ["größe, cm", "b"]
    assert result["cluster_centers"] == [[2000.5, 2]]


def test_k_auto_and_its_doubts(run, table):
    assert run("fit data.parquet -k auto --max-clusters 8 --json").json["n_clusters"] == 3
    err = run("fit data.parquet -k auto --max-clusters 2 -q").err
    assert err.startswith("Note: ") and "--max-clusters" in err and err.count("\n") == 1


@pytest.mark.parametrize("labels", ["", "--labels labels.npy"])
def test_standard_input(run, fitted, monkeypatch, labels):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("data.csv").read_bytes())))
    result = run(f"fit - -k 3 --exclude id --json {labels}").json
    assert result["cluster_centers"] == fitted["cluster_centers"]
    assert not labels or adjusted_rand_score(BLOBS, np.load("labels.npy")) == 1


def test_a_dominant_column_is_named(run, table):
    pq.write_table(table.append_column("cents", [np.arange(900.0) * 100]), "wide.parquet")
    err = run("fit wide.parquet -k 3").err
    assert "'cents' holds" in err and "--standardize" in err
    assert "--standardize" not in run("fit wide.parquet -k 3 --standardize").err
    assert "--standardize" not in run("fit data.parquet -k 3").err


def test_predict_matches_columns_by_name(run, table, fitted):
    pq.write_table(table.select(["z", "id", "y", "x"])[:600], "new.parquet")
    result = run("predict model.npz new.parquet --labels labels.parquet --keep id --json").json
    expected = BFR.load("model.npz").predict("data.parquet")[:600]
    assert pq.read_table("labels.parquet")["cluster"].to_pylist() == expected.tolist()
    assert result["counts"] == [200] * 3


def test_predict_says_when_it_matches_by_position(run, fitted):
    np.save("new.npy", np.array([[20.0, 0, 0], [500, 0, 0]]))
    done = run("predict model.npz new.npy --labels labels.npy --label-outliers")
    assert "matched by position" in done.err
    assert np.load("labels.npy").tolist() == [np.argmax(fitted["cluster_centers"], axis=0)[0], -1]


def test_update_rewrites_its_model_unless_given_another(run, fitted):
    before = Path("model.npz").read_bytes()
    run("update model.npz data.csv --model more.npz")
    assert Path("model.npz").read_bytes() == before
    result = run("update more.npz data.csv --json").json
    assert BFR.load("more.npz").n_samples_seen_ == result["n_samples_seen"] == 2700
    np.testing.assert_allclose(result["cluster_centers"], fitted["cluster_centers"], atol=0.2)


def test_merge_and_recluster(run, table):
    for blob in range(3):
        pq.write_table(table.take(np.flatnonzero(blob == BLOBS)), f"{blob}.parquet")
        run(f"fit {blob}.parquet -k 3 --model {blob}.npz")
    assert run("merge 0.npz 1.npz 2.npz --model all.npz --json").json["n_samples_seen"] == 900
    assert adjusted_rand_score(BLOBS, BFR.load("all.npz").predict("data.parquet")) == 1
    run("recluster all.npz -k 2 --model two.npz")
    assert sorted(BFR.load("two.npz").counts_) == pytest.approx([300, 600])


def test_a_model_without_rows_only_predicts(run, table):
    run("fit data.parquet -k 3 --model model.npz --without-rows")
    assert "900 rows" in run("predict model.npz data.csv --labels labels.csv").out
    assert "Cluster 2: 300 rows" in run("inspect model.npz").out
    assert "only predict" in run.refused("update model.npz data.csv")
    assert "only predict" in run.refused("inspect model.npz --sweep")


def test_outliers(run, fitted, with_cells):
    with_cells("odd.csv", "z", 42, -9.5)
    lines = run("outliers model.npz odd.csv -n 2 --keep id").out.splitlines()
    header = ["row", "id", "cluster", "outlier_score", "column", "value", "expected"]
    first = dict(zip(header, lines[1].split(), strict=True))
    assert lines[0].split() == header and len(lines) == 3
    assert [first[key] for key in ("row", "id", "column", "value")] == ["42", "00042", "z", "-9.5"]


def test_any_kept_type_gives_strict_json(run, table, fitted):
    times, blobs = pa.array(range(900), pa.timestamp("ns")), [b"\xff"] * 900
    table = table.append_column("at", times).append_column("blob", [blobs])
    table = table.append_column("tag", pa.array(["a"] * 900, pa.string_view()))
    pq.write_table(table.append_column("nan", [np.full(900, np.nan)]), "typed.parquet")
    result = run("outliers model.npz typed.parquet -n 1 --keep at,blob,nan,tag --json").json
    (found,) = result["outliers"]
    assert found["at"].startswith("1970-01-01")
    assert (found["blob"], found["nan"], found["tag"]) == ("ff", None, "a")


def test_inspect(run, fitted):
    result = run("inspect model.npz --json --sweep --max-clusters 6").json
    assert result["cluster_centers"] == fitted["cluster_centers"]
    np.testing.assert_allclose(result["spreads"], 1, rtol=0.15)
    assert (result["sweep"]["best"], result["sweep"]["k"]) == (3, [1, 2, 3, 4, 5, 6])
    assert "3 clear clusters" in run("inspect model.npz --sweep --max-clusters 6").out
    one = run("inspect model.npz --cluster 1").out
    assert "Cluster 1: 300 rows (33.3%)" in one and "Cluster 0" not in one


def test_report(run, fitted):
    pytest.importorskip("matplotlib")
    run("report model.npz --out report.html --max-clusters 6")
    page = Path("report.html").read_text(encoding="utf-8")
    assert "Clusters of model.npz" in page and page.count("<img") == 4


def test_output_stays_readable_when_large(run):
    rows = np.random.default_rng(0).standard_normal((768, 600), np.float32)
    pq.write_table(pa.table(list(rows), [f"feature_{j}" for j in range(768)]), "wide.parquet")
    done = run("fit wide.parquet -k 500 --model model.npz --sample-size 0 --init random")
    assert len(done.out.splitlines()) < 70 and len(done.err) < 1000
    lines = done.out.splitlines() + run("inspect model.npz").out.splitlines()
    assert len(lines) < 600 and max(map(len, lines)) <= 120


def test_users_text_stays_text(run, table):
    names = ["id", "[red]x[/red]", "\x1b[2Jy", "z\nError: forged", "\x1b]0;town\x07"]
    ids = pa.array(["\x1b[31m\u202e"] * 900)
    pq.write_table(table.set_column(0, "id", ids).rename_columns(names), "\x1b[1m.parquet")
    outcomes = [
        run("fit \x1b[1m.parquet -k 3 --model \x1b[5m.npz"),
        run("inspect \x1b[5m.npz"),
        run("outliers \x1b[5m.npz \x1b[1m.parquet --keep id"),
        run("predict \x1b[5m.npz \x1b[1m.parquet --labels \x1b[5m.csv"),
        run.attempt("fit \x1b[1m.parquet -k 3 --columns absent"),
        run.attempt("fit \x1b[1m.parquet -k 3 --\x1b[1m"),
    ]
    text = "".join(outcome.out + outcome.err for outcome in outcomes)
    assert text.replace("\n", "").isprintable() and "\nError: forged" not in text
    assert "[red]x[/red]" in text and r"\x1b[2Jy" in text


def test_demo(run):
    out = run("demo").out
    assert all(words in out for words in ("cluster 9", "(DS)", "(CS)", "(RS)", "Alpaydin"))
    assert sum(run("demo --json").json["counts"]) == 1797


def test_doctor_explains_a_back_end_that_does_not_work(run, monkeypatch):
    monkeypatch.setattr("bfr_gpu.backends.why_unavailable", {"cupy": "no driver"}.get)
    lines = [" ".join(line.split()) for line in run("doctor").out.splitlines()]
    assert "cupy does not work: no driver" in lines and "numba works, and is used" in lines
    monkeypatch.setitem(sys.modules, "zarr", None)
    result = run("doctor --json").json
    assert result["backend"] == "numba" and result["extras"]["zarr"] is False


def test_version(run):
    assert run("--version").out == f"bfr-gpu {__version__}\n"
