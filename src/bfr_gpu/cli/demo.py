"""Cluster the handwritten digits that scikit-learn ships."""

import os
import tempfile
from typing import TYPE_CHECKING

from bfr_gpu.cli import options
from bfr_gpu.cli.terminal import remark, show, show_json
from bfr_gpu.insights.text import Grid

if TYPE_CHECKING:
    import numpy as np

_CREDIT = "Data: E. Alpaydin and C. Kaynak, UCI Machine Learning Repository, through scikit-learn."
_CLUSTERS, _LOAD_ROWS = 10, 300
_SHADES = " .:+#@"
_SIDE, _FULL_INK = 8, 16


def demo(
    backend: options.Backend = None, as_json: options.Json = False, quiet: options.Quiet = False
) -> None:
    """Cluster 1,797 handwritten digits, streamed from a file."""
    import numpy as np
    from sklearn.datasets import load_digits

    from bfr_gpu import BFR
    from bfr_gpu.cli.results import fit_facts
    from bfr_gpu.insights.overview import sets_grid

    pixels, digits = load_digits(return_X_y=True)
    if not quiet:
        remark(
            f"Streaming {len(pixels):,} handwritten digits of 8 x 8 pixels from a file, "
            f"{_LOAD_ROWS} at a time. The first run also compiles the kernels."
        )
    model = BFR(_CLUSTERS, batch_size=_LOAD_ROWS, random_state=0, verbose=not quiet)
    model.set_params(backend=backend or "auto", assignment="euclidean")
    with tempfile.TemporaryDirectory(prefix="bfr-gpu-") as folder:
        data, labels_file = os.path.join(folder, "digits.npy"), os.path.join(folder, "labels.npy")
        np.save(data, pixels)
        model.fit(data, labels=labels_file)
        labels = np.load(labels_file)
    if as_json:
        show_json(fit_facts(model) | {"backend": model.backend_})
        return
    show(
        f"The centres of {_CLUSTERS} clusters, found on the {model.backend_} back end:",
        _draw(model.cluster_centers_[:5], 0),
        _draw(model.cluster_centers_[5:], 5),
        _compare(labels, digits).text(),
        sets_grid(model).text(),
        f"{_CREDIT}\nNext, on your own file: bfr-gpu fit DATA -k auto --labels labels.csv",
    )


def _draw(centres: "np.ndarray", first: int) -> str:
    """Side by side, each pixel two characters wide."""
    ink = (centres.reshape(-1, _SIDE, _SIDE) * len(_SHADES) / (_FULL_INK + 1)).astype(int)
    lines = [
        ["".join(2 * _SHADES[level] for level in image[row, 1:-1]) for image in ink]
        for row in range(_SIDE)
    ]
    header = [f" cluster {first + i}  " for i in range(len(centres))]
    return Grid(header, lines, "<" * len(centres)).text()


def _compare(labels: "np.ndarray", digits: "np.ndarray") -> Grid:
    """With the true digits, which the fit did not see."""
    import numpy as np

    rows = []
    for cluster in range(_CLUSTERS):
        votes = np.bincount(digits[labels == cluster], minlength=10)
        share = f"{votes.max() / max(votes.sum(), 1):.0%}"
        rows.append([str(cluster), str(votes.sum()), str(votes.argmax()), share])
    return Grid(["cluster", "rows", "commonest digit", "its share"], rows, ">>>>")
