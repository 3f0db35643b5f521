"""The shape of a text table, found from its first lines: delimiter, title, header and types."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from bfr_gpu.sources.arrow import is_index_name
from bfr_gpu.sources.columns import EMPTY, INDEX, Column, Header
from bfr_gpu.sources.formats.numerals import BOOLEANS, MISSING, Marks, find_marks, looks_numeric
from bfr_gpu.sources.options import FormatOptions, spell

WHITESPACE = " "
_DELIMITERS = ("\t", ";", "|", ",", WHITESPACE)  # in order of preference
_SCORED_CHARACTERS = 1 << 15
_SCORED_LINES = 200


@dataclass(frozen=True)
class Dialect:
    header: Header
    delimiter: str = ","
    first_line: int = 0  # the number of lines above the first row of data
    marks: Marks = field(default_factory=Marks)
    missing: Sequence[str] = MISSING
    booleans: frozenset[str] = frozenset()  # columns of true and false


class _Row(NamedTuple):
    line: int  # where it starts, from 0
    cells: list[str]


def find_dialect(lines: list[str], is_whole: bool, options: FormatOptions, name: str) -> Dialect:
    """`lines` follow those that `skip_rows` drops. `is_whole` says that the file ends there."""
    delimiter = options.delimiter or _find_delimiter(lines, options)
    rows = _split(lines, delimiter)
    if not rows:
        return Dialect(Header([], n_rows=0 if is_whole else None))
    missing = (*MISSING, *options.na_values)
    width = _score_widths(rows[:_SCORED_LINES]).most_common(1)[0][0]
    start = 0 if options.skip_rows is not None else _count_titles(rows, width)
    titles, table = rows[:start], rows[start:]
    names, notes = _find_names(titles, table, width, delimiter, missing, options, name)
    if names is not None:
        titles, table = (
            [row for row in part if row.line != names.line] for part in (titles, table)
        )
    notes += _note_titles(titles, names is not None, delimiter, lines, name)

    body = [row.cells for row in table if len(row.cells) == width]
    cells = [[row[i] for row in body if row[i] not in missing] for i in range(width)]
    given = _fit_names(names.cells, cells, name) if names else [str(i) for i in range(width)]
    columns = _describe(given, cells, is_whole)
    numeric = [values for values, c in zip(cells, columns, strict=True) if c.reason is None]
    numbers = [cell for values in numeric for cell in values if looks_numeric(cell)]
    booleans = (c.name for c, v in zip(columns, cells, strict=True) if v and v[0] in BOOLEANS)
    return Dialect(
        Header(columns, names is not None, 0 if is_whole and not table else None, notes),
        delimiter,
        (options.skip_rows or 0) + (table[0].line if table else len(lines)),
        find_marks(numbers, delimiter, options, name),
        missing,
        frozenset(booleans),
    )


def _split(lines: Sequence[str], delimiter: str) -> list[_Row]:
    """The rows that are not empty, with their cells trimmed."""
    if delimiter == WHITESPACE:
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == WHITESPACE)
    rows, line = [], 0
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells):
            rows.append(_Row(line, cells))
        line = reader.line_num
    return rows


def _score_widths(rows: Sequence[_Row]) -> Counter[int]:
    """For each number of cells in a row, how much of the text such rows explain as numbers."""
    scores: Counter[int] = Counter()
    for _, cells in rows:
        digits = sum(len(cell) for cell in cells if looks_numeric(cell))
        scores[len(cells)] += 1000 * digits + (len(cells) > 1)
    return scores


def _find_delimiter(lines: Sequence[str], options: FormatOptions) -> str:
    lines = lines[: max(20, _SCORED_CHARACTERS // max(map(len, lines), default=1))]
    scores = {}
    for delimiter in _DELIMITERS:
        try:
            widths = _score_widths(_split(lines[:_SCORED_LINES], delimiter))
        except csv.Error:  # A wide row is one oversized cell under the wrong delimiter.
            continue
        width, score = max(widths.items(), key=lambda item: item[1], default=(1, 0))
        # "1,5" is two cells, unless a comma is known to be a mark.
        is_split = width > 1 or "," in (options.decimal, options.thousands)
        scores[delimiter] = score if is_split else 0
    return max(scores, key=scores.__getitem__, default=",")


def _count_titles(rows: Sequence[_Row], width: int) -> int:
    """The rows above the table: those of another width, comments, and text padded with cells."""
    for i, (_, cells) in enumerate(rows):
        has_numbers = any(map(looks_numeric, cells))
        is_padded = cells[0] and 2 * sum(map(bool, cells)) <= width and not has_numbers
        is_comment = cells[0] == "#" or cells[0].startswith("# ")
        if len(cells) == width and not is_padded and not is_comment:
            return i
    return 0


def _find_names(
    titles: Sequence[_Row],
    table: Sequence[_Row],
    width: int,
    delimiter: str,
    missing: Sequence[str],
    options: FormatOptions,
    name: str,
) -> tuple[_Row | None, list[str]]:
    """The row of names if there is one, which may be the last title, and notes on the choice."""
    if options.header is False:
        return None, []
    below = [row.cells for row in table[1:_SCORED_LINES] if len(row.cells) == width]
    is_header = len(table[0].cells) != width or _is_header(table[0].cells, below, missing)
    if titles and not is_header:
        line, (first, *rest) = titles[-1]
        cells = [first.removeprefix("# "), *rest]
        if first == "#" and delimiter == WHITESPACE:  # as numpy.savetxt writes its header
            cells = rest
        is_near = len(cells) == width or (len(cells) > 1 and abs(len(cells) - width) == 1)
        if is_near and 2 * sum(map(bool, cells)) > width and not any(map(looks_numeric, cells)):
            return _Row(line, cells), []
    if options.header or (is_header and not any(map(looks_numeric, table[0].cells))):
        return table[0], []
    if is_header is None:
        raise ValueError(
            f"{name}: the first row, {_quote(delimiter.join(table[0].cells))}, may be names or "
            "data. Say which with header=True / --header or header=False / --no-header."
        )
    if is_header:
        return table[0], [f"The first row of {name} is taken for names, though it has numbers."]
    return None, ["The first row is data, so the columns have no names."]


def _is_header(first: list[str], below: list[list[str]], missing: Sequence[str]) -> bool | None:
    """Whether the first row holds names. None if it is ambiguous."""
    columns = [[row[i] for row in below if row[i] not in missing] for i in range(len(first))]
    tops = [top for top, cells in zip(first, columns, strict=True) if _is_numeric(cells)]
    if not tops:
        return not any(map(looks_numeric, first))
    numbers = [top for top in tops if looks_numeric(top)]
    words = [top for top in tops if not (looks_numeric(top) or top in missing or top in BOOLEANS)]
    if words:
        return True if len(words) > len(numbers) or _counts_up(numbers, 2) else None
    # pandas numbers unnamed columns from 0, and tables of time series have years for names.
    if not _counts_up(numbers, 1) or not re.fullmatch("0|19..|20..", numbers[0]):
        return False
    second = [cell for cell in below[0] if looks_numeric(cell)]
    if len(numbers) > 1 and (not first[0] or not any(map(str.isdigit, second[-len(numbers) :]))):
        return True
    return None if len(numbers) > 2 and not _counts_up(second, 1) else False


def _counts_up(cells: Sequence[str], at_least: int) -> bool:
    if len(cells) < at_least or not all(cell.isdecimal() for cell in cells):
        return False
    return all(int(b) - int(a) == 1 for a, b in pairwise(cells))


def _is_numeric(cells: Sequence[str]) -> bool:
    """Mostly numbers, so that an odd cell is reported and does not hide the column."""
    numbers = sum(1 for cell in cells if looks_numeric(cell) or cell in BOOLEANS)
    return numbers > 0 and 2 * numbers >= len(cells)


def _note_titles(
    titles: Sequence[_Row], has_names: bool, delimiter: str, lines: Sequence[str], name: str
) -> list[str]:
    """Say what is skipped, and refuse to skip what may belong to the table."""
    for line, cells in titles:
        is_data = not has_names and any(map(looks_numeric, cells))
        is_names = not has_names and sum(map(bool, cells)) > 1 and delimiter != WHITESPACE
        if (is_data or is_names or _is_numeric(cells[:1])) and not cells[0].startswith("#"):
            raise ValueError(
                f"{name}: line {line + 1}, {_quote(lines[line])}, has {len(cells)} cells, unlike "
                f"the rows below. Correct it, or give {spell('skip_rows')} with the number of "
                "lines above the table."
            )
    if not titles:
        return []
    first = _quote(lines[titles[0].line])
    return [f"Skipped {len(titles)} line(s) above the table in {name}, starting with {first}."]


def _quote(line: str) -> str:
    line = line.strip()
    return repr(line if len(line) <= 60 else line[:60] + "...")


def _fit_names(names: list[str], cells: Sequence[Sequence[str]], name: str) -> list[str]:
    """One name for each column, given that writers differ on the first and the last."""
    if len(names) == len(cells) + 1 and not names[-1]:
        return names[:-1]
    if len(names) == len(cells) - 1:
        if not cells[-1]:
            return [*names, ""]
        if len(set(cells[0])) == len(cells[0]) and all(
            cell.isdecimal() or not looks_numeric(cell) for cell in cells[0]
        ):
            return ["", *names]  # R gives its row names no header
    if len(names) != len(cells):
        raise ValueError(
            f"{name} has {len(names)} column names above rows of {len(cells)} cells. Correct the "
            f"header, or give {spell('delimiter')} or {spell('skip_rows')}."
        )
    return names


def _describe(names: Sequence[str], cells: Sequence[Sequence[str]], is_whole: bool) -> list[Column]:
    columns = []
    for i, (given, values) in enumerate(zip(names, cells, strict=True)):
        name = given or f"Unnamed: {i}"
        if not values:
            # A named column may fill up further down, so it stays a feature.
            is_trailing = i == len(names) - 1 and given in ("", str(i))
            reason = EMPTY if is_whole or not given or is_trailing else None
        elif not _is_numeric(values):
            reason = "text"
        else:
            reason = INDEX if is_index_name(name) else None
        columns.append(Column(name, pa.string(), reason))
    return columns
