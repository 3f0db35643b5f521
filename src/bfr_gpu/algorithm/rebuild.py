"""Rebuild the summaries after clusters have changed, losing as little of them as possible."""

import numpy as np
from scipy.sparse import coo_array

from bfr_gpu.algorithm.points import Points
from bfr_gpu.algorithm.sample import Sample
from bfr_gpu.algorithm.summary import Summary, add_by_label, per_weight
from bfr_gpu.threads import by_rows


def largest_overlaps(
    old: np.ndarray, new: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (old, new) label pairs that points carry, none negative, lightest pair first."""
    both = (old >= 0) & (new >= 0)
    width = int(new.max(initial=0)) + 1
    keys = old[both].astype(np.int64) * width + new[both]
    if keys.max(initial=0) <= 8 * len(keys):
        overlap = np.bincount(keys, weights[both])
        pairs = np.flatnonzero(overlap)
        overlap = overlap[pairs]
    else:
        table = coo_array((weights[both], (old[both], new[both]))).tocsr().tocoo()
        pairs, overlap = table.row.astype(np.int64) * width + table.col, table.data
    return np.divmod(pairs[np.argsort(overlap, kind="stable")], width)


def keep_numbers(old: np.ndarray, new: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    """A number for each of k new clusters: that of the old one it overlaps most, if free."""
    numbers, taken = [-1] * k, [False] * k
    olds, news = largest_overlaps(np.where(old < k, old, -1), new, weights)
    for was, now in zip(olds[::-1].tolist(), news[::-1].tolist(), strict=True):
        if numbers[now] < 0 and not taken[was]:
            numbers[now], taken[was] = was, True
    result = np.array(numbers, np.int32)
    result[result < 0] = np.flatnonzero(~np.array(taken))
    return result


def _sampling_errors(
    old: Summary,
    stayed: Summary,
    gone: Summary,
    noise_stayed: np.ndarray,
    noise_gone: np.ndarray,
    near: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The error in each old summary's moments about `near` that the rows which stayed explain."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratio = np.nan_to_num(per_weight(gone.squares_about(stayed.mean), gone.n) / stayed.variance)
        odds = np.where(noise_gone > 0, noise_gone / noise_stayed * ratio, 0)
        gains = [
            np.nan_to_num(1 / (1 + doubt)) * (noise_stayed > 0) for doubt in (odds, odds * ratio)
        ]
    sampled = stayed + gone
    return (
        gains[0] * old.n[:, None] * (old.mean - sampled.mean),
        gains[1] * (old.squares_about(near) - sampled.squares_about(near)),
    )


def calibrate(
    points: Points, sample: Sample, old: Summary, labels: np.ndarray, estimated: Summary
) -> Summary:
    """Correct the sample's estimate of the new clusters by what the old summaries know exactly.

    The gap between an old summary and its sampled rows is sampling error. The cluster that takes
    most of those rows is corrected by the part of the error that it probably caused: all of it
    when the rows stay together, and none when a few of them leave for somewhere far away.
    """
    g, k = len(old), len(estimated)
    if sample.exact.all():
        return estimated
    heirs = np.zeros(g, np.int64)
    olds, news = largest_overlaps(sample.groups, labels, sample.weights)
    heirs[olds] = news
    left = labels != heirs[sample.groups]
    pieces = np.where(sample.groups < 0, -1, sample.groups + g * left)
    near = estimated.mean[heirs]
    both = points.summarise(pieces, np.concatenate([near, near]))
    noise = np.bincount(pieces + 1, (sample.weights / old.n.max()) ** 2 * ~sample.exact, 2 * g + 1)
    noises = noise[1 : g + 1, None], noise[g + 1 :, None]
    first, second = by_rows(_sampling_errors, old, both[:g], both[g:], *noises, near)
    first = add_by_label(first, heirs, k)
    shift = per_weight(first, estimated.n)
    squares = estimated.squares + add_by_label(second, heirs, k) - shift * first
    return Summary(
        estimated.n, estimated.mean + shift, np.where(squares > 0, squares, estimated.squares)
    )


def _carried(
    estimated: Summary, corrected: Summary, n: np.ndarray, mean: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # Variance that the sample hardly shows is added instead: stretching would blow up its noise.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        stretch = np.fmin(corrected.squares / estimated.squares, 4)
    unseen = np.maximum(corrected.variance - stretch * estimated.variance, 0)
    mean = corrected.mean + (mean - estimated.mean) * np.sqrt(stretch)
    return mean, squares * stretch + n[:, None] * unseen


def carry_over(part: Summary, estimated: Summary, corrected: Summary) -> Summary:
    """Shift and stretch part of each cluster as `calibrate` shifted and stretched the whole."""
    fields = part.n, part.mean, part.squares
    return Summary(part.n, *by_rows(_carried, estimated, corrected, *fields))


def carry_over_both(first: Summary, second: Summary, corrected: Summary) -> tuple[Summary, Summary]:
    estimated = first + second
    return carry_over(first, estimated, corrected), carry_over(second, estimated, corrected)


def in_whole_rows(members: Summary, discard: Summary, fringe: Summary) -> tuple[Summary, ...]:
    """Round estimated counts of rows to whole numbers, keeping their total."""
    n = np.diff(np.floor(members.n.cumsum() + 0.499), prepend=0)
    outer = np.minimum(fringe.n.round(), n)
    parts = zip((members, discard, fringe), (n, n - outer, outer), strict=True)
    return tuple(Summary(size, part.mean, part.variance * size[:, None]) for part, size in parts)
