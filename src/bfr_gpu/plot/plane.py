"""Choose the plane in which to show clusters of many columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bfr_gpu.insights.profile import Profile, title


class Plane(NamedTuple):
    """A row x appears at `(x - origin) @ axes`. There is one axis if there is one column."""

    origin: np.ndarray  # (d,)
    axes: np.ndarray  # (d, 2) or (d, 1)
    names: Sequence[str]

    def place(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.origin) @ self.axes

    def ellipses(self, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two radii at one standard deviation, and the first one's angle in degrees."""
        covariances = np.einsum("gd,di,dj->gij", spreads**2, self.axes, self.axes, optimize=True)
        variances, directions = np.linalg.eigh(covariances)
        angles = np.degrees(np.arctan2(directions[:, 1, 0], directions[:, 0, 0]))
        return np.sqrt(variances.clip(0)), angles

    def reach(self, spreads: np.ndarray) -> np.ndarray:
        """The standard deviation along each axis."""
        return np.sqrt(spreads**2 @ self.axes**2)


def choose_plane(profile: Profile, scale: np.ndarray, columns: Sequence[str | int] | None) -> Plane:
    """The columns asked for, or else the directions in which the centres lie farthest apart."""
    if columns is not None:
        return _of_columns(profile, _positions(profile, columns))
    if len(profile.columns) > 2 and np.count_nonzero(profile.sizes) > 2:
        filled = profile.sizes > 0
        apart = (profile.means[filled] - profile.overall_mean) / scale
        weighted = apart * np.sqrt(profile.shares[filled])[:, None]
        directions = np.linalg.svd(weighted, full_matrices=False)[2][:2]
        # The decomposition leaves the signs open.
        directions *= np.sign(directions[[0, 1], np.abs(directions).argmax(axis=1)])[:, None]
        names = [_name(profile, i, direction) for i, direction in enumerate(directions)]
        return Plane(profile.overall_mean, (directions / scale).T, names)
    return _of_columns(profile, list(profile.telling(2)))


def _of_columns(profile: Profile, positions: list[int]) -> Plane:
    axes = np.zeros((len(profile.columns), len(positions)))
    axes[positions, range(len(positions))] = 1
    return Plane(np.zeros(len(axes)), axes, [title(profile.columns[j], 48) for j in positions])


def _positions(profile: Profile, columns: Sequence[str | int]) -> list[int]:
    wanted = [columns] if isinstance(columns, str) else list(columns)
    known: dict[str | int, int] = {j: j for j in range(len(profile.columns))}
    known |= {name: j for j, name in enumerate(profile.columns)}
    if len(wanted) not in (1, 2) or not all(column in known for column in wanted):
        raise ValueError(
            f"columns must be one or two of the model's columns, by name or position, not {wanted}."
        )
    return [known[column] for column in wanted]


def _name(profile: Profile, axis: int, direction: np.ndarray) -> str:
    leading = [j for j in np.argsort(-np.abs(direction))[:2] if direction[j] ** 2 > 0.1]
    names = ", ".join(title(profile.columns[j], 18) for j in leading)
    return f"principal axis {axis + 1}" + (f" (led by {names})" if leading else "")
