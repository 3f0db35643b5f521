"""Numbers, names and tables as text for people. Users' text never acts as markup."""

import html
import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple


def printable(text: str) -> str:
    """With control characters spelled out, so that they do nothing to a terminal or a page."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def short(text: str, width: int = 32) -> str:
    """Printable, and cut in the middle, since long names often differ only at an end."""
    text, tail = printable(text), width // 3
    return text if len(text) <= width else f"{text[: width - tail - 3]}...{text[-tail:]}"


def listed(words: Iterable[str], most: int = 20) -> str:
    every = list(words)
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest


def counted(count: float, noun: str) -> str:
    return f"{amount(count)} {noun}{'' if round(count, 3) == 1 else 's'}"


def amount(weight: float) -> str:
    """A count of rows, which sample weights can make a small fraction."""
    return f"{weight:,.0f}" if weight >= 1 else f"{weight:.3g}"


def percent(share: float) -> str:
    if 0.9995 <= share < 1 - 1e-12:
        return ">99.9%"
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def number(value: float, spread: float = 0.0) -> str:
    """Four significant digits, or as many as it takes to show a tenth of `spread`."""
    size, digits = abs(value), 4
    if 0 < spread < size < math.inf:
        digits = min(max(digits, math.ceil(math.log10(size / spread)) + 2), 15)
    rounded = f"{value + 0.0:,.{digits}g}"
    return f"{value:,.0f}" if "e" in rounded and 1 < size < 1e12 else rounded


def average(mean: float, spread: float) -> str:
    """As `number`, without the digits that mean nothing beside `spread`."""
    if abs(mean) < spread < math.inf:
        mean = round(mean, 2 - math.floor(math.log10(spread)))
    return number(mean, spread)


class Grid(NamedTuple):
    """A table of printable cells, for a terminal or a page."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str  # "<" or ">" for each column

    def text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
        padded = (map(_pad, line, widths, self.align) for line in lines)
        return "\n".join("  ".join(cells).rstrip() for cells in padded)

    def html(self) -> str:
        head, body = self._row("th", self.header), (self._row("td", row) for row in self.rows)
        return f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"

    def _row(self, tag: str, cells: Sequence[str]) -> str:
        # Notebooks align cells to the right, and would typeset what lies between dollar signs.
        left = ' style="text-align:left"'
        texts = (html.escape(cell).replace("$", "<span>$</span>") for cell in cells)
        parts = (
            f"<{tag}{left * (side == '<')}>{text}</{tag}>"
            for text, side in zip(texts, self.align, strict=True)
        )
        return f"<tr>{''.join(parts)}</tr>\n"


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.combining(c) > 0 for c in text)


def _pad(text: str, width: int, side: str) -> str:
    gap = " " * (width - _width(text))
    return text + gap if side == "<" else gap + text
