"""A whole 2D image or 3D volume, and where its pixels lie. `reading.read_scan` makes one."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsbench.data.grid import Grid
from capsbench.geometry import Spacing

MOST_VOXELS = 2**30


class ScanFiles(NamedTuple):
    """Where a scan is stored, and what its dataset says of the size of its pixels."""

    paths: tuple[Path, ...]
    """One for each modality."""
    frame: int | None = None
    """Its place in files that hold several 2D frames."""
    spacing: Spacing | None = None
    """Between rows and between columns. It overrides the file's own."""
    default_spacing: Spacing | None = None
    """The same, for a file that has none."""
    time: int | None = None
    """Its place in files that hold several time points."""

    @property
    def path(self) -> Path:
        return self.paths[0]

    def __str__(self) -> str:
        return str(self.path) if self.frame is None else f"{self.path}, frame {self.frame + 1}"


@dataclass(frozen=True)
class Geometry:
    shape: tuple[int, ...]
    """Rows and columns. A volume has its slices first."""
    spacing: Spacing | None = None
    """In millimetres, along each of those axes."""
    aspect: float = 1.0
    """A pixel's height over its width, where there is no spacing."""
    grid: Grid | None = None
    """For a file that places its voxels in the patient."""

    @property
    def is_volume(self) -> bool:
        return len(self.shape) == 3

    @property
    def slices(self) -> int:
        return self.shape[0] if self.is_volume else 1

    @property
    def cut(self) -> str:
        """The anatomical plane of a volume's slices."""
        return self.grid.cut if self.grid and self.is_volume else "axial"

    @property
    def plane(self) -> tuple[int, ...]:
        """The rows and columns of one slice."""
        return self.shape[-2:]


@dataclass(frozen=True, eq=False)
class Scan:
    pixels: np.ndarray
    """(channels, *shape) as float32. Pictures run from 0 to 1, and others keep their units."""
    grey: np.ndarray
    """The brightness of colours, or the mean of other channels."""
    geometry: Geometry
    stored_as: str = "float32"
    """The kind of number in the file, which sets the scale of the values."""
    has_transparency: bool = False
