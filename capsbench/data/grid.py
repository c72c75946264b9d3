"""Where a file's voxels lie in the patient, and how they are turned into slices, rows and columns.

Positions are in millimetres, with x to the patient's left, y to the back and z to the head, as in
DICOM. A volume is cut into axial slices, however it was stored. If its voxels are over twice as
long on another axis, it was scanned across that one and is cut there.
"""

from dataclasses import dataclass, replace
from itertools import permutations, product

import numpy as np

# Slices that are more than this many times as far apart as pixels count as separate images.
THICK_SLICES = 2
# Grids this near count as one, as a share of the smallest voxel's side.
TOLERANCE = 0.25

Axes = tuple[tuple[int, int], ...]
"""For the slices, the rows and the columns: an axis, and its sign."""

# For a cut across x, y or z: the patient's axes, as radiologists view them.
_VIEWS: tuple[Axes, ...] = (
    ((0, 1), (2, -1), (1, 1)),
    ((1, 1), (2, -1), (0, 1)),
    ((2, 1), (1, 1), (0, 1)),
)


@dataclass(frozen=True)
class Grid:
    size: tuple[int, ...]
    """Along the file's three axes."""
    matrix: tuple[float, ...]
    """The affine, row by row."""
    axes: Axes
    """Which of the file's axes the scan's are."""

    @staticmethod
    def of(size: tuple[int, ...], affine: np.ndarray) -> "Grid":
        """`affine` is the 4 x 4 matrix from a voxel's numbers to its position."""
        affine = np.array(affine, float)
        if size[2] == 1 and not affine[:3, 2].any():
            affine[:3, 2] = np.cross(affine[:3, 0], affine[:3, 1])
        if not (np.isfinite(affine).all() and np.linalg.det(affine)):
            raise ValueError("its header gives the voxels no size or no direction")
        axes = _VIEWS[2] if size[2] == 1 else _slicing_axes(affine[:3, :3])
        return Grid(size, tuple(affine.ravel().tolist()), axes)

    @property
    def affine(self) -> np.ndarray:
        return np.reshape(self.matrix, (4, 4))

    @property
    def shape(self) -> tuple[int, ...]:
        """Slices, rows and columns."""
        return tuple(self.size[axis] for axis, _ in self.axes)

    @property
    def spacing(self) -> tuple[float, ...]:
        """Measured at right angles, so that its product is a voxel's volume under any shear."""
        steps = self.affine[:3, [axis for axis, _ in self.axes[::-1]]]
        sizes = np.abs(np.linalg.qr(steps).R.diagonal())[::-1]
        # Headers hold float32, which would make 0.3 into 0.30000001.
        return tuple(float(f"{size:.7g}") for size in sizes)

    @property
    def cut(self) -> str:
        """The anatomical plane of the slices."""
        across = self.affine[:3, self.axes[0][0]]
        return ("sagittal", "coronal", "axial")[np.abs(across).argmax()]

    def to_slices(self, voxels: np.ndarray) -> np.ndarray:
        """From the file's order of axes to the scan's. Further axes stay last."""
        turned = np.moveaxis(voxels, [axis for axis, _ in self.axes], (0, 1, 2))
        return turned[tuple(slice(None, None, sign) for _, sign in self.axes)]

    def to_stored(self, slices: np.ndarray) -> np.ndarray:
        """The inverse of `to_slices`."""
        flipped = slices[tuple(slice(None, None, sign) for _, sign in self.axes)]
        return np.moveaxis(flipped, (0, 1, 2), [axis for axis, _ in self.axes])

    def voxels_at(self, positions: np.ndarray) -> np.ndarray:
        """The voxel numbers, with fractions, of positions (points, 3)."""
        inverse = np.linalg.inv(self.affine)
        return positions @ inverse[:3, :3].T + inverse[:3, 3]

    def positions_of(self, voxels: np.ndarray) -> np.ndarray:
        return voxels @ self.affine[:3, :3].T + self.affine[:3, 3]

    def holds(self, positions: np.ndarray, margin: float = 0.5) -> np.ndarray:
        """Whether each position is at most `margin` voxels past the outer voxels' centres."""
        voxels = self.voxels_at(positions)
        return ((voxels >= -margin) & (voxels <= np.array(self.size) - 1 + margin)).all(1)

    def corners(self) -> np.ndarray:
        """The outer voxels' positions, in the scan's order."""
        voxels, corners = np.zeros((8, 3)), np.array([*product((0, 1), repeat=3)])
        for (axis, sign), ends in zip(self.axes, corners.T, strict=True):
            voxels[:, axis] = (ends if sign > 0 else 1 - ends) * (self.size[axis] - 1)
        return self.positions_of(voxels)

    def centred_on(self, other: "Grid") -> "Grid":
        affine = self.affine
        affine[:3, 3] += other.corners().mean(0) - self.corners().mean(0)
        return replace(self, matrix=tuple(affine.ravel().tolist()))

    def cut_like(self, other: "Grid") -> "Grid | None":
        """This grid with the other's slices, rows and columns, if they have the same voxels."""
        steps = np.linalg.solve(other.affine[:3, :3], self.affine[:3, :3])
        nearest = _nearest_axes(steps)
        axes = tuple((nearest[axis][0], nearest[axis][1] * sign) for axis, sign in other.axes)
        turned = replace(self, axes=axes)
        return turned if turned.shows_as(other) else None

    def shows_as(self, other: "Grid") -> bool:
        """Whether each slice, row and column of the two lies at the same place."""
        distance = np.abs(self.corners() - other.corners()).max()
        return self.shape == other.shape and distance <= TOLERANCE * min(other.spacing)

    def __str__(self) -> str:
        sides = " x ".join(f"{side:.5g}" for side in np.linalg.norm(self.affine[:3, :3], axis=0))
        origin = ", ".join(f"{place:z.5g}" for place in self.affine[:3, 3])
        towards = "".join(
            ("RL", "AP", "IS")[np.abs(step).argmax()][int(step[np.abs(step).argmax()] > 0)]
            for step in self.affine[:3, :3].T
        )
        size = " x ".join(map(str, self.size))
        return f"{size} voxels of {sides} mm from ({origin}) towards {towards}"


def _nearest_axes(steps: np.ndarray) -> list[tuple[int, int]]:
    """For each row of the matrix, the column that runs most nearly along it, and its sign."""
    cosines = steps / np.linalg.norm(steps, axis=0)
    order = max(permutations(range(3)), key=lambda each: np.abs(cosines[range(3), each]).sum())
    return [(column, 1 if cosines[row, column] > 0 else -1) for row, column in enumerate(order)]


def _slicing_axes(steps: np.ndarray) -> Axes:
    stored = _nearest_axes(steps)
    # Rounded, so that a ratio of just two is decided alike in every format.
    lengths = [float(np.linalg.norm(steps[:, axis])) for axis, _ in stored]
    is_thick = round(max(lengths) / sorted(lengths)[1], 4) > THICK_SLICES
    across = int(np.argmax(lengths)) if is_thick else 2
    return tuple((stored[axis][0], stored[axis][1] * sign) for axis, sign in _VIEWS[across])
