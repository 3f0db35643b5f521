"""The report, as text and as Chromium lays it out."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest

from bfr_gpu import BFR
from bfr_gpu.report import render_report, write_report

AWKWARD = ["<script>a()</script>", r"$\bad{$ & $x$", "价格\x01", '"><img src=x>', "long" * 100]
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# The report allows no script of its own, so a page around it takes the measurements.
MEASURE = """<!doctype html><meta charset="utf-8"><pre id="facts"></pre>{frames}<script>
const framed = [...document.querySelectorAll("iframe")];
onload = () => facts.textContent = JSON.stringify(framed.map(f => {{
  const page = f.contentDocument, root = page.documentElement;
  return {{
    overflow: root.scrollWidth - root.clientWidth,
    height: root.scrollHeight,
    images: [...page.images].map(image => image.naturalWidth),
    scripts: page.scripts.length,
    text: page.body.textContent,
  }};
}}));
</script>"""


def blobs(k, d, n):
    rng = np.random.default_rng(0)
    return (10 * rng.normal(size=(k, d))[np.arange(n) % k] + rng.normal(size=(n, d))).astype("f4")


@pytest.fixture(scope="module")
def model():
    table = pa.table(list(blobs(3, 5, 600).T), AWKWARD)
    return BFR(3, max_clusters=6, random_state=0).fit(table)


@pytest.fixture(scope="module")
def page(model):
    return render_report(model, title="<u>Mine</u>")


def images(page):
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    return [ElementTree.fromstring(base64.b64decode(image)) for image in found]


def test_the_page_stands_alone(page):
    assert len(images(page)) == 4 and "3 clear clusters" in page
    addresses = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(address.startswith(("data:", "#")) for address in addresses)


def test_names_stay_text_in_the_plots(page):
    texts = {text.strip() for text in images(page)[1].itertext()}
    assert {AWKWARD[0], AWKWARD[1], r"价格\x01", AWKWARD[3]} <= texts


def test_a_model_saved_without_rows(model, tmp_path):
    model.save(tmp_path / "model.npz", keep_rows=False)
    write_report(BFR.load(tmp_path / "model.npz"), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(images(page)) == 3 and "saved without rows" in page


@pytest.mark.filterwarnings("error", "ignore:Only 1 distinct")
@pytest.mark.parametrize(
    ("rows", "parameters", "n_images"),
    [
        (blobs(1, 1, 200), {"n_clusters": 1}, 4),
        (blobs(2, 4, 200), {"n_clusters": 2, "sample_size": 0}, 3),
        (np.ones((9, 3)), {"n_clusters": 2}, 4),
    ],
    ids=["one cluster and column", "no sample", "constant"],
)
def test_degenerate_models(rows, parameters, n_images):
    page = render_report(BFR(max_clusters=4, random_state=0, **parameters).fit(rows))
    assert len(images(page)) == n_images and not re.search(r"\b(nan|inf)\b[<)]", page)


def measure_in_chromium(chromium, folder, pages):
    frames = (
        f'<iframe width={width} srcdoc="{html.escape(page)}"></iframe>' for page, width in pages
    )
    (folder / "page.html").write_text(MEASURE.format(frames="".join(frames)), encoding="utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [chromium, *FLAGS, *as_root, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    done = subprocess.run(
        [*command, (folder / "page.html").as_uri()], capture_output=True, timeout=300
    )
    facts = re.search(r'<pre id="facts">(.+?)</pre>', done.stdout.decode())
    assert facts, done.stderr.decode()
    return json.loads(html.unescape(facts[1]))


def test_layout_in_chromium(page, tmp_path):
    names = ("chromium", "chromium-browser", "google-chrome")
    chromium = next(filter(None, map(shutil.which, names)), None)
    if chromium is None:
        pytest.skip("needs Chromium on PATH")
    large = BFR(500, sample_size=0, init="random", random_state=0).fit(blobs(500, 768, 1000))
    pages = [(page, 1000), (page, 380), (render_report(large), 1000)]
    wide, narrow, crowded = measure_in_chromium(chromium, tmp_path, pages)
    for seen, n_images in ((wide, 4), (narrow, 4), (crowded, 3)):
        assert seen["overflow"] == 0 and seen["height"] < 5000 and seen["scripts"] == 0
        assert len(seen["images"]) == n_images and all(seen["images"])
    assert all(text in wide["text"] for text in (*AWKWARD[:2], AWKWARD[3], "<u>Mine</u>"))
    assert "Cluster 499" in crowded["text"] and len(pages[2][0]) < 5e6
