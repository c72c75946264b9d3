"""Find frames and masks in folders, and name them."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from capsbench.data.cases import Annotation, Case
from capsbench.data.formats.decoders import count_frames, format_of, is_image, without_suffix
from capsbench.data.labels.masks import is_segmentation
from capsbench.errors import InputError

_MASK_ENDING = re.compile(r"[_-](mask|gt|seg|label|pred)$", re.IGNORECASE)
_LITTER = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini")
NNUNET_CHANNEL = "_0000"


def natural_order(name: str) -> tuple[str, str]:
    """Sorts frame 9 before frame 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def visible_files(folder: Path) -> list[Path]:
    """List all files below a folder but hidden ones, following each link once."""
    found: list[Path] = []
    seen = set()
    for root, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _LITTER.fullmatch(name))
        found += (Path(root, name) for name in files if not _LITTER.fullmatch(name))
    return sorted(filter(Path.is_file, found), key=lambda path: natural_order(str(path)))


def image_files(folder: Path) -> list[Path]:
    return list(filter(is_image, visible_files(folder)))


def stem_within(folder: Path, path: Path) -> str:
    return without_suffix(path).relative_to(folder).as_posix()


def contour_files(lumen: Path) -> tuple[Path, Path]:
    return lumen, lumen.with_name(f"med_{lumen.name.removeprefix('lum_')}")


def frame_names(frames: Sequence[tuple[Path, int | None]]) -> list[str]:
    """Name frames by their file's stem and frame number, adding folders until unique."""
    images = list(dict.fromkeys(image for image, _ in frames))
    stems = Counter(map(without_suffix, images))
    paths = [(i if stems[stem := without_suffix(i)] > 1 else stem).parts for i in images]
    names = [parts[-1] for parts in paths]
    for depth in range(2, max(map(len, paths)) + 1):
        counts = Counter(names)
        names = [
            "/".join(parts[-depth:]) if counts[name] > 1 else name
            for name, parts in zip(names, paths, strict=True)
        ]
    named = dict(zip(images, names, strict=True))
    numbered = [_numbered(named[image], index) for image, index in frames]
    for name, count in Counter(numbered).items():
        if count > 1:
            raise InputError(f"two frames would be named '{name}'; rename the file of one")
    return numbered


def _numbered(name: str, index: int | None) -> str:
    return name if index is None else f"{name}_{index + 1:04d}"


class MaskFolder:
    """Masks, stacks of masks and pairs of contours, each named after its image."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder of masks")
        self._folder = folder
        self._found: dict[str, list[Annotation]] = {}
        self._used: set[tuple[Path, ...]] = set()
        files = visible_files(folder)
        for path in filter(is_image, files):
            name, count = stem_within(folder, path), count_frames(path)
            for stem in {name, _MASK_ENDING.sub("", name)}:
                for index in [None, *range(count if count > 1 else 0)]:
                    self._add(_numbered(stem, index), Annotation((path,), index))
        for lumen in (p for p in files if p.match("lum_*.txt")):
            stem = lumen.stem.removeprefix("lum_")
            name = (lumen.parent / stem).relative_to(folder).as_posix()
            self._add(name, Annotation(contour_files(lumen), is_contours=True))

    def _add(self, name: str, annotation: Annotation) -> None:
        """Index a mask under its whole path, and under each shorter ending of that path."""
        parts = name.split("/")
        self._found.setdefault(f"/{name}", []).append(annotation)
        for depth in range(1, len(parts)):
            self._found.setdefault("/".join(parts[depth:]), []).append(annotation)

    def find(self, name: str, or_case: bool = True) -> Annotation | None:
        stems = [name, *[name.removesuffix(NNUNET_CHANNEL)] * or_case]
        keys = (f"{root}{stem}" for stem in stems for root in ("/", ""))
        found = next((self._found[key] for key in keys if key in self._found), [])
        if len(found) > 1:
            both = " and ".join(str(annotation.files[0]) for annotation in found[:2])
            raise InputError(f"{both} are both masks of {name}; keep one")
        self._used.update(annotation.files for annotation in found)
        return found[0] if found else None

    def of_frame(self, frame: Case) -> Annotation | None:
        """Find a frame's mask. A slice gets the mask of its whole volume."""
        if frame.volume:
            return self.find(frame.volume.name)
        stack = frame.name.rpartition("_")[0] if frame.entry.index is not None else ""
        if stack and format_of(frame.entry.image) == "dicom":
            whole = self._found.get(f"/{stack}") or self._found.get(stack)
            if whole and is_segmentation(whole[0].files[0]) and self.find(stack):
                return Annotation(whole[0].files, frame.entry.index)
        if stack and self.find(zeroth := f"{stack}_0000", False):
            raise InputError(
                f"{self._folder}: has a mask {zeroth}, but frames are counted from 1; rename them"
            )
        return self.find(frame.name)

    def unused(self) -> list[Path]:
        every = {annotation.files for found in self._found.values() for annotation in found}
        return sorted(files[0] for files in every - self._used)
