"""Choose a back end."""

from functools import cache
from importlib import import_module

from bfr_gpu.backends.protocol import Backend

BACKENDS = ("cupy", "numba", "numpy")


class BackendError(RuntimeError):
    """A back end cannot run here. The message gives the cause and the remedy."""


@cache
def _open(name: str) -> Backend | str:
    """The back end, or why it does not work."""
    try:
        return getattr(import_module(f"{__name__}.{name}"), f"{name.capitalize()}Backend")()
    except (BackendError, ImportError) as error:
        return str(error)


def why_unavailable(name: str) -> str | None:
    """None if the named back end works, else the reason."""
    opened = _open(name)
    return opened if isinstance(opened, str) else None


def get_backend(name: str) -> Backend:
    """The named back end, or for "auto" the first that works."""
    if name == "auto":
        name = next(each for each in BACKENDS if why_unavailable(each) is None)
    opened = _open(name)
    if isinstance(opened, str):
        raise BackendError(
            f"The {name} back end cannot run here: {opened.rstrip('.')}. "
            'Mend that, or choose the back end "auto".'
        )
    return opened
