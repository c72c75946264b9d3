"""Cases and datasets. They name files and content; pixels are read when they are needed."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np

from capsbench.data.channels import Frame, read_channels
from capsbench.data.formats.decoders import decoder
from capsbench.data.labels.masks import Mask, MaskRules, class_numbers, read_mask, united
from capsbench.errors import InputError
from capsbench.geometry import Spacing
from capsbench.hashing import digest, stamp
from capsbench.ivus.contours import vessel_mask


@dataclass(frozen=True)
class Annotation:
    """The files that label a frame: masks to merge, none, or lumen and vessel contours."""

    files: tuple[Path, ...]
    index: int | None = None
    """The frame's place in a stack of masks."""
    is_contours: bool = False
    rules: MaskRules = field(default_factory=MaskRules)

    def read(self, image: Path, shape: tuple[int, ...]) -> Mask:
        if self.is_contours:
            values, crosses = vessel_mask(self.files[0], self.files[1], shape)
            return Mask(values, contours_cross=crosses)
        masks = [read_mask(path, self.index, image, self.rules) for path in self.files]
        for path, mask in zip(self.files, masks, strict=True):
            if mask.values.shape != shape:
                sizes = [f"{width} x {height}" for height, width in (mask.values.shape, shape)]
                raise InputError(f"{path}: is {sizes[0]}, but its image is {sizes[1]}; resize it")
        return united(self.files, masks) if masks else Mask(np.zeros(shape, np.uint8))

    def file_digest(self) -> str:
        return files_digest(self.files, self.index)


def files_digest(paths: Iterable[Path], index: int | None) -> str:
    return digest([_file_digest(path, index) for path in paths])


def _file_digest(path: Path, index: int | None) -> str:
    """Hash a file and a frame's index. A stack is read once for all its frames."""
    try:
        is_header = path.suffix.lower() in (".mhd", ".nhdr")
        files = [path, *(decoder("volumes").data_files(path) if is_header else [])]
        if index is None:
            return "".join(map(_hashed, files))
        return "".join(_hashed_once(file, stamp(file)) for file in files) + f"/{index}"
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _hashed(path: Path, version: object = None) -> str:
    """Hash a file. This is quicker than `hashlib.file_digest` for small ones."""
    hashed = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while part := file.read(2**16):
            hashed.update(part)
    return hashed.hexdigest()


_hashed_once = lru_cache(maxsize=4096)(_hashed)


@dataclass(frozen=True)
class Entry:
    """A frame's files and patient, before its pixels are read and checked."""

    image: Path
    annotation: Annotation
    patient: str
    spacing: Spacing | None = None
    index: int | None = None
    """The frame's place in a file that holds several."""
    columns: tuple[tuple[str, str], ...] = ()
    """The manifest's other columns, each with its value here."""
    modalities: tuple[Path, ...] = ()
    """The files of further channels."""

    def __str__(self) -> str:
        return str(self.image) if self.index is None else f"{self.image}, frame {self.index + 1}"

    @property
    def frame(self) -> Frame:
        return Frame((self.image, *self.modalities), self.index)

    def file_digest(self) -> str:
        return digest(files_digest(*self.frame), self.annotation.file_digest())


@dataclass(frozen=True)
class Volume:
    name: str
    slice_spacing: float


@dataclass(frozen=True, eq=False)
class Case:
    """A checked frame, or slice of a volume, with its mask."""

    name: str
    entry: Entry
    spacing: Spacing | None
    content: str
    """A hash of its pixels and labels, however they were saved."""
    file_digest: str
    mask_values: tuple[int, ...]
    """The mask value of each class, background first."""
    has_foreground: bool
    shape: tuple[int, int]
    pixels: str = ""
    """A hash of the image alone."""
    is_blank: bool = False
    lumen: int | None = None
    """The lumen's class number, if the classes are those of IVUS."""
    surface_tolerance: float | None = None
    linked_patient: str | None = None
    """Shared by patients whose images are near-copies."""
    grey_pixels: str = ""
    """A hash of the image in grey."""
    labels: tuple[str, tuple[int, ...]] = ("", ())
    """A hash of the mask alone."""
    volume: Volume | None = None
    aspect: float = 1.0
    """A pixel's height over its width, where there is no spacing."""
    channels: int = 1
    """The number of channels in each frame that `load` reads."""
    window: tuple[Frame, ...] = ()
    """The frame among its neighbours, if it is read with them."""
    standardised: tuple[bool, ...] = ()
    """The channels that are read as deviations from their whole file's mean."""

    @property
    def patient(self) -> str:
        return self.entry.patient

    @property
    def group(self) -> str:
        """No split separates the cases of a group."""
        return self.linked_patient or self.patient

    @property
    def scan_name(self) -> str:
        return self.volume.name if self.volume else self.name

    @property
    def ignored_class(self) -> int | None:
        """The number that ignored pixels have: the one after the last class."""
        return None if self.entry.annotation.rules.ignore is None else len(self.mask_values)

    @cached_property
    def columns(self) -> dict[str, str]:
        return dict(self.entry.columns)

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """The image, with channels first if it has several, and its class numbers as uint8."""
        entry = self.entry
        image = read_channels(self.window or (entry.frame,), self.channels, self.standardised)
        mask = entry.annotation.read(entry.image, image.shape[-2:]).values
        if entry.file_digest() != self.file_digest:
            raise InputError(f"{entry.image}: this frame changed during the run; run again")
        ignored = filter(None, [entry.annotation.rules.ignore])
        return image, class_numbers(mask, (*self.mask_values, *ignored))


class Cases(tuple[Case, ...]):
    """Cases in order, with the hashes that ids are made of."""

    @cached_property
    def pixels(self) -> str:
        return digest([case.pixels for case in self], *self.depths)

    @cached_property
    def content(self) -> str:
        """A hash of the pixels and the labels."""
        return digest([case.content for case in self], *self.depths)

    @cached_property
    def truth(self) -> str:
        """A hash of everything that predictions are scored against."""
        facts = [(case.labels, case.spacing, case.aspect) for case in self]
        slices = [scan[0].volume.slice_spacing for scan in self.scans if scan[0].volume]
        return digest(facts, slices, self[0].surface_tolerance, self[0].lumen)

    @cached_property
    def scans(self) -> list[tuple[Case, ...]]:
        """The cases grouped as they are scored: each frame alone, a volume's slices together."""
        return [tuple(slices) for _, slices in groupby(self, lambda case: case.volume or case)]

    @property
    def depths(self) -> list[int]:
        """The number of slices in each volume."""
        return [len(scan) for scan in self.scans if scan[0].volume]


Loader = Callable[[Case], tuple[np.ndarray, np.ndarray]]
"""`Case.load`, or what stands in for it on a node without the files."""


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    path: Path
    cases: tuple[Case, ...]
    classes: tuple[str, ...]
    """The names of classes 1, 2 and so on; the background is class 0."""
    simulated: bool
    challenge_set: str | None = None
    """The challenge's two sets are different people under the same numbers."""
    knows_patients: bool = True
    """If not, each file counts as a patient. That is enough for scoring, but not for splits."""
    is_ct: tuple[bool, ...] = (False,)
    """Whether each channel is CT."""
    near_copies: tuple[tuple[str, str], ...] = ()
    """The names of near-copies that are listed under different patients."""

    @cached_property
    def by_patient(self) -> dict[str, list[Case]]:
        groups: dict[str, list[Case]] = {}
        for frame in self.cases:
            groups.setdefault(frame.patient, []).append(frame)
        return groups

    @cached_property
    def scans(self) -> list[tuple[Case, ...]]:
        return Cases(self.cases).scans

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for case in self.cases for name in case.columns))

    @cached_property
    def fingerprint(self) -> str:
        return digest([(f.name, f.patient, f.content, f.spacing) for f in self.cases])

    @property
    def origin(self) -> str:
        return "simulated" if self.simulated else "real"

    @property
    def unit(self) -> str:
        return "mm" if self.cases[0].spacing else "px"

    @property
    def noun(self) -> str:
        """The word for what one row of scores describes."""
        return "volume" if self.cases[0].volume else "frame"
