"""Which columns of an input become features, which pass through and which are left out."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from bfr_gpu.sources.options import spell

EMPTY = "empty"
INDEX = "row index"


class Column(NamedTuple):
    name: str
    type: pa.DataType  # as it passes through when kept
    reason: str | None = None  # why it is not a feature by default
    width: int | None = None  # of a vector column

    @property
    def usable(self) -> bool:
        """Whether it can be a feature when it is asked for by name."""
        return self.reason in (None, EMPTY, INDEX)


@dataclass(frozen=True)
class Header:
    """What a shard holds. Columns without names are called "0", "1" and so on."""

    columns: Sequence[Column]
    named: bool = True
    n_rows: int | None = None
    notes: Sequence[str] = ()


class Feature(NamedTuple):
    column: str
    item: int | None = None  # the position in a vector

    @property
    def name(self) -> str:
        return self.column if self.item is None else f"{self.column}[{self.item}]"


@dataclass(frozen=True)
class Layout:
    """What to take from every shard."""

    features: Sequence[Feature]
    widths: Mapping[str, int | None]  # for each column that has features; None for scalars
    kept: pa.Schema
    left_out: Sequence[tuple[str, str]]
    frugal: bool = False  # save memory, even if that takes a temporary file

    def without_kept(self) -> "Layout":
        return replace(self, kept=pa.schema([]))

    @cached_property
    def needed(self) -> list[str]:
        return list(dict.fromkeys([*self.widths, *self.kept.names]))

    @cached_property
    def order(self) -> list[int] | None:
        """Where the features are among the whole columns of `widths`; None if all, in order."""
        whole = [f for name, width in self.widths.items() for f in _features(name, width)]
        if whole == list(self.features):
            return None
        position = {feature: i for i, feature in enumerate(whole)}
        return [position[feature] for feature in self.features]


def choose_layout(
    headers: Sequence[tuple[str, Header]],
    columns: Sequence[str] | None,
    exclude: Sequence[str],
    keep: Sequence[str],
) -> Layout:
    """The layout for shards with these names and headers, each of which is checked against it."""
    available = _merge(header for _, header in headers)
    by_name = {name: _features(name, column.width) for name, column in available.items()}
    by_name = {f.name: [f] for features in by_name.values() for f in features} | by_name
    no_rows = ValueError(f"{headers[0][0]} has no rows.")
    if not available and headers[0][1].n_rows == 0:
        raise no_rows
    _require([*(columns or ()), *exclude], by_name, headers[0][0], available)
    _require(keep, available, headers[0][0], available)

    default = [name for name, c in available.items() if c.reason is None and name not in keep]
    excluded = {feature for name in exclude for feature in by_name[name]}
    wanted = (f for name in (default if columns is None else columns) for f in by_name[name])
    features = [feature for feature in dict.fromkeys(wanted) if feature not in excluded]
    widths = {feature.column: available[feature.column].width for feature in features}
    left_out = [
        (name, "excluded" if name in exclude else column.reason or "not chosen")
        for name, column in available.items()
        if name not in widths and name not in keep
    ]
    if not features and headers[0][1].n_rows == 0:
        raise no_rows
    if not features:
        found = _some(f"{name!r} ({reason})" for name, reason in left_out) or "none"
        raise ValueError(f"{headers[0][0]} has no numeric columns to use. Left out: {found}.")
    layout = Layout(features, widths, _kept_schema(headers, keep), left_out)
    for name, header in headers:
        check_header(name, header, layout, headers[0][1])
    return layout


def check_header(shard: str, header: Header, layout: Layout, first: Header) -> None:
    """Refuse a shard that does not line up with the first one."""
    if not (header.named and first.named) and len(header.columns) != len(first.columns):
        raise ValueError(
            f"{shard} has {len(header.columns)} columns, but the rows before it have "
            f"{len(first.columns)}."
        )
    if header.named != first.named:
        raise ValueError(
            f"{shard} has {'' if header.named else 'no '}column names, unlike the rows before "
            "it, so their columns cannot be matched."
        )
    counts = Counter(column.name for column in header.columns)
    by_name = {column.name: column for column in header.columns}
    for name in layout.needed:
        if counts[name] > 1:
            problem = f"has {counts[name]} columns named {name!r}. Rename them"
        elif counts[name] == 0:
            problem = f"has no column {name!r}, though other parts of the input do. Add it"
        elif name in layout.widths and not by_name[name].usable:
            problem = f"has no numbers in column {name!r} ({by_name[name].reason}). Convert it"
        else:
            continue
        raise ValueError(f"{shard} {problem}, or leave it out with {spell('exclude', name)}.")


def _features(column: str, width: int | None) -> list[Feature]:
    return [Feature(column)] if width is None else [Feature(column, i) for i in range(width)]


def _merge(headers: Iterable[Header]) -> dict[str, Column]:
    """Every column of any shard. One that is numeric anywhere is expected to be so everywhere."""
    merged: dict[str, Column] = {}
    for header in headers:
        for column in header.columns:
            known = merged.setdefault(column.name, column)
            if known.reason == EMPTY or (not known.usable and column.reason is None):
                merged[column.name] = column
    return merged


def _require(
    names: Sequence[str], known: Mapping[str, object], shard: str, columns: Iterable[str]
) -> None:
    missing = [name for name in names if name not in known]
    if missing:
        close = get_close_matches(missing[0], list(columns), n=1)
        raise ValueError(
            f"{shard} has no column {_some(map(repr, missing))}. "
            + (f"Did you mean {close[0]!r}? " if close else "")
            + f"Its columns are {_some(map(repr, columns))}."
        )


def _kept_schema(headers: Sequence[tuple[str, Header]], keep: Sequence[str]) -> pa.Schema:
    """Types that hold the kept columns of every shard, so that an output has one schema."""
    schemas = [
        pa.schema({c.name: c.type for c in header.columns if c.name in keep})
        for _, header in headers
    ]
    try:
        unified = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"A kept column changes its type between shards: {error}") from None
    return pa.schema([unified.field(name) for name in keep])


def _some(words: Iterable[str], limit: int = 20) -> str:
    listed = list(words)
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest
