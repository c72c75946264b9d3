"""An image and its masks."""

from pathlib import Path
from typing import NamedTuple


class Pair(NamedTuple):
    """Paths relative to the dataset's folder."""

    images: tuple[Path, ...]
    """One for each modality."""
    masks: tuple[Path, ...]
    names: tuple[str, ...] = ()
    """If each mask is that of one class: their names."""
    slices: tuple["Pair", ...] = ()
    """For a DICOM series with a picture for each slice."""
    is_unlabelled: bool = False

    @property
    def has_contours(self) -> bool:
        return any(mask.suffix == ".txt" for mask in self.masks)
