"""How numbers are spelled in text: which marks a file uses, and its cells as floats."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from bfr_gpu.sources.options import FormatOptions, spell

MISSING = (
    *("", "NA", "N/A", "n/a", "na", "N.A.", "n.a.", "<NA>", "NaN", "nan", "NAN", "-nan"),
    *("NULL", "Null", "null", "None", "none", "\\N", "#N/A", "#NA"),
)
_TRUE, _FALSE = ("true", "True", "TRUE"), ("false", "False", "FALSE")
BOOLEANS = _TRUE + _FALSE
_MINUS = "\N{MINUS SIGN}"
_GROUP_MARKS = " '_\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_SIGN = f"[-+{_MINUS}]?"
_EXPONENT = f"(?:[eE]{_SIGN}[0-9]+)?"
_LEADING_GROUP = "[1-9][0-9]{0,2}"

# True of a number under any marks.
looks_numeric = re.compile(
    f"{_SIGN}(?:(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+){_EXPONENT}|(?i:inf|infinity)"
    f"|{_LEADING_GROUP}(?:[.,{_GROUP_MARKS}][0-9]{{2,3}})*[.,{_GROUP_MARKS}][0-9]{{3}}"
    "(?:[.,][0-9]+)?)"
).fullmatch
_is_ambiguous = re.compile(f"{_SIGN}{_LEADING_GROUP}[.,][0-9]{{3}}").fullmatch


class Marks(NamedTuple):
    decimal: str = "."
    thousands: str | None = None

    @property
    def pattern(self) -> str:
        """The numbers that these marks spell, for both Python and Arrow."""
        whole = "[0-9]+"
        if self.thousands:
            mark = f"[{self.thousands}]"
            whole = f"(?:{whole}|{_LEADING_GROUP}(?:{mark}[0-9]{{2,3}})*{mark}[0-9]{{3}})"
        point = f"[{self.decimal}]"
        digits = f"(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+){_EXPONENT}"
        return f"^{_SIGN}(?:{digits}|(?i:inf|infinity|nan))$"


def find_marks(cells: Sequence[str], delimiter: str, options: FormatOptions, name: str) -> Marks:
    """The simplest marks that explain the most of these numbers."""
    marked = [cell for cell in cells if not cell.lstrip("+-").isdigit()]
    clear = [cell for cell in marked if not _is_ambiguous(cell)]
    is_open = options.decimal is None and options.thousands not in (".", ",")
    if is_open and not any("." in cell or "," in cell for cell in clear):
        # A point is taken for a decimal mark except among semicolons, which hint at a comma.
        for cell in marked:
            if "," in cell or ("." in cell and delimiter == ";"):
                raise ValueError(f"{name}: {cell!r} is ambiguous. {_remedy_for_marks(cell)}")
    characters = set("".join(marked))
    groups = [None, *(mark for mark in ",." + _GROUP_MARKS if mark in characters)]
    candidates = [
        Marks(decimal, thousands)
        for thousands in ([options.thousands] if options.thousands else groups)
        for decimal in (options.decimal or ".,")
        if decimal != thousands
    ]
    evidence = clear if is_open else marked
    return max(candidates, key=lambda m: sum(map(bool, map(re.compile(m.pattern).match, evidence))))


def _remedy_for_marks(cell: str) -> str:
    mark = "," if "," in cell else "."
    return (
        f"If {mark!r} marks decimals, give {spell('decimal', mark)}; if it groups thousands, "
        f"give {spell('thousands', mark)}."
    )


def remedy(cell: str, column: str) -> str:
    """What to do about a cell that is not a number under the file's marks."""
    if _is_ambiguous(cell):
        return _remedy_for_marks(cell)
    if looks_numeric(cell):
        return f"Say how the file spells numbers with {spell('decimal')} and {spell('thousands')}."
    return (
        f"If it stands for a missing value, give {spell('na_values', cell)}. Otherwise correct it, "
        f"or leave the column out with {spell('exclude', column)}."
    )


def to_floats(
    cells: pa.ChunkedArray, marks: Marks, missing: Sequence[str]
) -> tuple[pa.ChunkedArray, int]:
    """The numbers, and the position of the first cell that is neither one nor missing, or -1."""
    cells = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.is_in(cells, pa.array(missing)), None, cells)
    cells = pc.if_else(pc.is_in(cells, pa.array(_TRUE)), "1", cells)
    cells = pc.if_else(pc.is_in(cells, pa.array(_FALSE)), "0", cells)
    odd = pc.index(pc.match_substring_regex(cells, marks.pattern), False).as_py()
    if odd >= 0:
        return cells, odd
    for old, new in ((marks.thousands, ""), (marks.decimal, "."), (_MINUS, "-")):
        if old and old != new:
            cells = pc.replace_substring(cells, old, new)
    return cells.cast(pa.float64()), -1
