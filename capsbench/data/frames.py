"""Frames and datasets. They name files and content; pixels are read when they are needed."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from capsbench.data.contours import vessel_mask
from capsbench.data.images import read_image, read_mask
from capsbench.errors import InputError

Spacing = tuple[float, float]


@dataclass(frozen=True)
class Entry:
    """A frame as a reader lists it. `annotation` is a mask, or the lumen and vessel contours."""

    image: Path
    annotation: tuple[Path] | tuple[Path, Path]
    patient: str
    spacing: Spacing | None = None

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """The image, and the mask's stored values."""
        image = read_image(self.image)
        if len(self.annotation) == 2:
            return image, vessel_mask(*self.annotation, image.shape)
        mask = read_mask(self.annotation[0])
        if mask.shape != image.shape:
            sizes = [f"{width} x {height}" for height, width in (mask.shape, image.shape)]
            raise InputError(f"{self.annotation[0]}: is {sizes[0]}, but its image is {sizes[1]}")
        return image, mask

    def file_digest(self) -> str:
        hashed = hashlib.sha256()
        for path in (self.image, *self.annotation):
            try:
                with path.open("rb") as file:
                    hashed.update(hashlib.file_digest(file, "sha256").digest())
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}") from None
        return hashed.hexdigest()


@dataclass(frozen=True, eq=False)
class Frame:
    """A checked frame. `content` stands for its pixels and labels, however they were saved."""

    name: str
    entry: Entry
    spacing: Spacing | None
    content: str
    file_digest: str
    mask_values: tuple[int, ...]
    """The mask value of each class, background first."""
    has_foreground: bool
    picture: str | None = None
    """Stands for the image's pixels alone; None when they are all alike."""

    @property
    def patient(self) -> str:
        return self.entry.patient

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """The image, and its class numbers as uint8."""
        image, mask = self.entry.read()
        if self.entry.file_digest() != self.file_digest:
            raise InputError(f"{self.entry.image}: this frame changed during the run; run again")
        classes = np.zeros(max(self.mask_values) + 1, np.uint8)
        classes[list(self.mask_values)] = range(len(self.mask_values))
        return image, classes[mask]


Loader = Callable[[Frame], tuple[np.ndarray, np.ndarray]]
"""`Frame.load`, or what stands in for it on a node without the files."""


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    path: Path
    frames: tuple[Frame, ...]
    classes: tuple[str, ...]
    """The names of classes 1, 2 and so on; the background is class 0."""
    simulated: bool
    challenge_set: str | None = None
    """The challenge's two sets are different people under the same numbers."""

    @cached_property
    def by_patient(self) -> dict[str, list[Frame]]:
        groups: dict[str, list[Frame]] = {}
        for frame in self.frames:
            groups.setdefault(frame.patient, []).append(frame)
        return groups

    @property
    def origin(self) -> str:
        return "simulated" if self.simulated else "real"

    @property
    def unit(self) -> str:
        return "mm" if self.frames[0].spacing else "px"
