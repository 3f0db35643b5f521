"""How to read a file, where its content does not settle the matter."""

import codecs
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

Names = str | int | Iterable[str | int] | None


@dataclass(frozen=True)
class FormatOptions:
    """The keyword options of `open_source`. None means that the content decides."""

    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8"
    na_values: tuple[str, ...] = ()
    dataset: str | None = None
    storage_options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None and not (
            len(self.delimiter) == 1 and self.delimiter.isascii()
        ):
            raise ValueError(f"delimiter must be one ASCII character, got {self.delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", got {self.decimal!r}.')
        if self.thousands is not None and (
            len(self.thousands) != 1 or self.thousands == self.decimal
        ):
            raise ValueError(
                f"thousands must be one character other than decimal, got {self.thousands!r}."
            )
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(
                f"encoding must be a name such as utf-8 or cp1252, got {self.encoding!r}."
            ) from None
        if self.skip_rows is not None and self.skip_rows < 0:
            raise ValueError(f"skip_rows must be 0 or more, got {self.skip_rows}.")


def as_names(names: Names) -> tuple[str, ...]:
    """One name or several, as distinct strings. Columns without names go by their positions."""
    if names is None:
        return ()
    several = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    return tuple(dict.fromkeys(str(name) for name in several))


def spell(option: str, value: str | None = None) -> str:
    """An option as the library and the command line take it, for a message."""
    flag = "--" + option.replace("_", "-")
    if value is None:
        return f"{option}= / {flag}"
    return f'{option}="{value}" / {flag} {shlex.quote(value)}'
