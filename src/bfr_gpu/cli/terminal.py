"""Results go to stdout, and everything else to stderr."""

import json
import math
import os
import sys
from contextlib import suppress
from typing import Any

from bfr_gpu.insights.text import printable


def replace_closed_streams() -> None:
    """Python makes a stream None if the shell closed it, and `print` then falls back on stdout."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def remark(text: str) -> None:
    """One line on stderr. A job goes on even if nobody is reading that."""
    with suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


def note(text: str) -> None:
    remark(f"Note: {text}")


class OutputError(OSError):
    """Standard output took no more."""

    @classmethod
    def of(cls, error: OSError) -> "OutputError":
        return cls(error.errno, f"Cannot print the result: {error.strerror}.")


def show(*paragraphs: str) -> None:
    """Print text that is printable already."""
    text, encoding = "\n\n".join(paragraphs), sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        raise OutputError.of(error) from error


def show_json(result: dict[str, Any]) -> None:
    show(json.dumps(_plain(result), allow_nan=False))


def _plain(value: Any) -> Any:
    """As strict JSON holds it: no NaN, and text for dates, decimals and the like."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, str | int | None) else str(value)
