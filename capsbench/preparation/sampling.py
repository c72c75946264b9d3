"""The grid that a network works on. It imports no torch, so that planning can use it."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from capsbench.data.scan import MOST_VOXELS, Geometry

# While a network trains on patches, it is validated on about this much of the validation set.
MOST_MONITORED_VOXELS = 2_000_000


class Sampling(NamedTuple):
    """Whole frames of one `size`, or patches of scans that are resampled to one `spacing`."""

    size: tuple[int, ...] | None = None
    spacing: tuple[float, ...] | None = None
    """For each of a patch's axes. With two, a volume keeps its slices."""
    patch: tuple[int, ...] | None = None
    unit: str = "mm"
    """Of the spacing. With `px` it counts the scan's own pixels, whatever their size."""
    cut: str = "axial"
    """The plane of the slices that a 3D network is trained on. Another would turn the anatomy."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        """What the network is given."""
        return self.patch or self.size or ()

    @property
    def dims(self) -> int:
        return len(self.input_shape)

    def shape_for(self, geometry: Geometry) -> tuple[int, ...]:
        """The slices, rows and columns of a scan on this grid."""
        if self.size or not self.spacing:
            return (geometry.slices, *self.input_shape)
        own = geometry.spacing if self.unit == "mm" and geometry.spacing else (1.0,) * self.dims
        axes = zip(geometry.shape[-self.dims :], own[-self.dims :], self.spacing, strict=True)
        shape = tuple(max(1, round(side * old / new)) for side, old, new in axes)
        return shape if self.dims == 3 else (geometry.slices, *shape)

    def misfit(self, geometry: Geometry) -> str | None:
        """Say why a scan cannot be brought onto this grid, if it cannot."""
        if self.dims == 3 and not geometry.is_volume:
            return "is a 2D image, but the network takes volumes"
        if self.dims == 3 and geometry.cut != self.cut:
            return f"has {geometry.cut} slices, but the 3D network takes {self.cut} ones"
        if self.spacing and self.unit == "mm" and not geometry.spacing:
            return "has no pixel size, which is needed to resample it as in training"
        voxels = math.prod(self.shape_for(geometry))
        if voxels > MOST_VOXELS:
            return f"would be resampled to {voxels:,} voxels, and the limit is {MOST_VOXELS:,}"
        return None

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Sampling":
        values: Any = {key: tuple(v) if isinstance(v, list) else v for key, v in stored.items()}
        return Sampling(**values)


def patches_in(shapes: Iterable[Sequence[int]], sampling: Sampling) -> int:
    """How many of the network's inputs make one pass over scans of these resampled shapes."""
    return math.ceil(sum(map(math.prod, shapes)) / math.prod(sampling.input_shape))
