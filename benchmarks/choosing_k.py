"""How often `n_clusters="auto"` finds the true k, and how `recluster` compares with a fresh fit.

python -m benchmarks.choosing_k FOLDER    # .npz files with X and k
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist

from benchmarks.measuring import table_head, table_row
from benchmarks.mixtures import mixture
from bfr_gpu import BFR

TRIALS = 100
LEAST_GAP = 12  # between any two centres; sigmas are 0.5 to 2


def separated(seed):
    """Rows and their k. Odd seeds are sorted by cluster, and every third has unequal clusters."""
    rng = np.random.default_rng(seed)
    k, d = int(rng.integers(2, 51)), round(2 ** rng.uniform(1, 6))
    rows, labels, centres, _ = mixture(int(rng.choice([300, 2000])) * k, d, k, 1, seed)
    rows = rows + centres[labels] * (LEAST_GAP / pdist(centres).min() - 1)
    kept = rng.random(len(rows)) < (rng.uniform(0.1, 1, k)[labels] if seed % 3 == 0 else 1)
    return rows[kept][labels[kept].argsort() if seed % 2 else slice(None)], k


def main():
    warnings.simplefilter("ignore")
    found = [
        (BFR("auto", random_state=0).fit(rows).n_clusters_, k)
        for rows, k in map(separated, range(TRIALS))
    ]
    misses = [f"{chosen} for {k}" for chosen, k in found if chosen != k]
    print(f"The true k in {TRIALS - len(misses)} of {TRIALS} separated mixtures. Misses: {misses}")
    table_head(
        "data", "k", "auto, three seeds", "error of recluster(k/2)", "error of recluster(2k)"
    )
    for path in sorted(Path(sys.argv[1]).glob("*.npz")):
        with np.load(path) as saved:
            rows, k = saved["X"], int(saved["k"])
        chosen = [BFR("auto", random_state=seed).fit(rows).n_clusters_ for seed in range(3)]
        fits = [
            BFR(n, assignment="euclidean", random_state=n).fit(rows) for n in (k, k // 2, 2 * k)
        ]
        ratios = [
            fits[0].recluster(fresh.n_clusters).score(rows) / fresh.score(rows)
            for fresh in fits[1:]
        ]
        table_row(path.stem, k, chosen, *map("{:.3f}".format, ratios))


if __name__ == "__main__":
    main()
