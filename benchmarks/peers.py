"""Other libraries' ways to fit and label. Each takes rows and k, and gives centres and labels."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

ROWS_PER_CLUSTER = 256
GPU_ITERATIONS = 20


def load_rows(n, k):
    return int(min(max(n / 40, 10 * k), 20_000))


def loads(rows, k):
    size = load_rows(len(rows), k)
    return (rows[start : start + size] for start in range(0, len(rows), size))


def sample(rows, k, seed):
    size = min(len(rows), ROWS_PER_CLUSTER * k)
    return rows[np.sort(np.random.default_rng(seed).choice(len(rows), size, replace=False))]


def faiss_kmeans(name, rows, k, seed=0):
    import faiss

    model = getattr(faiss, name)(rows.shape[1], k, seed=seed)
    model.train(rows)
    return model.centroids, model.assign(rows)[1]


def superkmeans(rows, k, seed=0):
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, rows.shape[1], seed=seed)
    centres = model.train(rows)
    return centres, model.assign(rows, centres)


def on_a_sample(package, rows, k, seed=0):
    model = import_module(f"{package}.cluster").KMeans(k, random_state=seed)
    model.fit(sample(rows, k, seed))
    return model.cluster_centers_, model.predict(rows)


def minibatch(rows, k, seed=0):
    from sklearn.cluster import MiniBatchKMeans

    model = MiniBatchKMeans(k, random_state=seed, compute_labels=False)
    for load in loads(rows, k):
        model.partial_fit(load)
    return model.cluster_centers_, model.predict(rows)


def betula(rows, k, seed=0):
    from betula_cluster import Betula

    model = Betula(k, method="kmeans", seed=seed)
    labels = model.fit_predict(rows)
    return model.cluster_centers_, labels


def flash_kmeans(rows, k, seed=0, sampled=False):
    import flash_kmeans as flash
    import torch

    torch.manual_seed(seed)
    data = torch.from_dlpack(rows)
    some = data[torch.randint(len(data), (ROWS_PER_CLUSTER * k,))].cuda() if sampled else data
    if some.is_cuda:
        labels, centres, _ = flash.batch_kmeans_Euclid(some[None], k, max_iters=GPU_ITERATIONS)
        labels, centres = labels[0], centres[0]
    else:
        labels, centres = flash.kmeans_largeN(some, k, max_iters=GPU_ITERATIONS)
    if sampled and data.is_cuda:
        one_step = {"max_iters": 1, "init_centroids": centres[None]}
        labels = flash.batch_kmeans_Euclid(data[None], k, **one_step)[0][0]
    elif sampled:
        labels = flash.kmeans_largeN_assign(data, centres)
    torch.cuda.synchronize()
    return centres.float().cpu().numpy(), labels


def cuml_kmeans(rows, k, seed=0, sampled=False):
    import cupy

    allocator = cupy.cuda.get_allocator()
    from cuml.cluster import KMeans

    cupy.cuda.set_allocator(allocator)  # the import replaces it
    model = KMeans(n_clusters=k, max_iter=GPU_ITERATIONS, random_state=seed, output_type="numpy")
    if sampled:
        labels = model.fit(sample(rows, k, seed)).predict(rows)
    else:
        if isinstance(rows, np.ndarray):
            model.set_params(device_buffer_samples=1 << 20, init_size=min(len(rows), 64 * k))
        labels = model.fit(rows).labels_
    return model.cluster_centers_, labels


# Name: the package that it needs, and how to run it.
CPU = {
    "FAISS Kmeans": ("faiss", partial(faiss_kmeans, "Kmeans")),
    "FAISS SuperKmeans": ("faiss", partial(faiss_kmeans, "SuperKmeans")),
    "SuperKMeans": ("superkmeans", superkmeans),
    "scikit-learn on a sample": ("sklearn", partial(on_a_sample, "sklearn")),
    "intelex on a sample": ("sklearnex", partial(on_a_sample, "sklearnex")),
    "MiniBatchKMeans": ("sklearn", minibatch),
    "betula-cluster": ("betula_cluster", betula),
}
GPU = {
    "flash-kmeans": ("flash_kmeans", flash_kmeans),
    "flash-kmeans on a sample": ("flash_kmeans", partial(flash_kmeans, sampled=True)),
    "cuML": ("cuml", cuml_kmeans),
    "cuML on a sample": ("cuml", partial(cuml_kmeans, sampled=True)),
}


def installed(peers, only=None):
    """The peers that can run here, out of those whose name contains one of `only`."""
    chosen = {
        name: peer for name, peer in peers.items() if not only or any(o in name for o in only)
    }
    missing = [name for name, (package, _) in chosen.items() if find_spec(package) is None]
    if missing:
        print(f"Not installed: {', '.join(missing)}")
    return {name: action for name, (_, action) in chosen.items() if name not in missing}
