"""Say what works on this machine."""

import platform
from importlib.util import find_spec

from bfr_gpu import __version__
from bfr_gpu.cli import options
from bfr_gpu.cli.terminal import show, show_json
from bfr_gpu.insights.text import Grid, printable

# The modules that each extra installs, and what it is for.
_EXTRAS = {
    "cuda12 or cuda13": (["cupy"], "the GPU back end"),
    "cuml": (["cuml"], "cuML's k-means for seeding on the GPU"),
    "dask": (["dask", "distributed"], "--workers and --scheduler"),
    "hdf5": (["h5py"], "HDF5 files"),
    "zarr": (["zarr"], "Zarr arrays"),
    "plot": (["matplotlib"], "plots and the report"),
}


def doctor(as_json: options.Json = False) -> None:
    """Check the back ends and the extras.

    Says which back end works here, and why the others do not.
    """
    from bfr_gpu.backends import BACKENDS, why_unavailable

    problems = {name: why_unavailable(name) for name in BACKENDS}
    chosen = next(name for name, why in problems.items() if why is None)
    extras = {name: all(map(find_spec, modules)) for name, (modules, _) in _EXTRAS.items()}
    if as_json:
        backends = {name: {"works": not why, "problem": why} for name, why in problems.items()}
        show_json(
            {"version": __version__, "backend": chosen, "backends": backends, "extras": extras}
        )
        return
    states = [
        [
            name,
            f"does not work: {printable(why)}"
            if why
            else "works" + ", and is used" * (name == chosen),
        ]
        for name, why in problems.items()
    ]
    installed = [
        [name, "installed" if extras[name] else "missing", use]
        for name, (_, use) in _EXTRAS.items()
    ]
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    show(
        f"bfr-gpu {__version__} on {system}",
        Grid(["back end", "state"], states, "<<").text(),
        Grid(["extra", "state", "for"], installed, "<<<").text(),
    )
