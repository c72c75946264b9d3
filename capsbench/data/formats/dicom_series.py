"""A DICOM series as one volume. Its slices are known by their headers, not by their names.

Its path is its folder. Where a folder holds several, it is any of its files, and then `#series`.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsbench.data.formats import dicom
from capsbench.data.formats.base import (
    SERIES,
    Decoded,
    VolumeHeader,
    decoding,
    is_dicom_file,
    named_file,
)
from capsbench.data.formats.dicom_headers import Plane, header
from capsbench.data.grid import Grid
from capsbench.errors import InputError
from capsbench.hashing import stamp

SAME_POSITION_MM = 0.01
# How far a slice may lie from where even steps would put it, as a share of a step.
UNEVEN = 0.2
AS_FRAMES = "if its masks are pictures or DICOM SEG, give init the option --slices-as-frames"


class Slice(NamedTuple):
    file: Path
    frame: int
    plane: Plane

    def __str__(self) -> str:
        is_alone = len(header(self.file).planes) == 1
        return str(self.file) if is_alone else f"{self.file}, frame {self.frame + 1}"


class _Folder(NamedTuple):
    series: dict[Path, tuple[Path, ...]]
    """Each series' files, under its path."""
    series_of: dict[Path, Path]
    damaged: list[str]


def _folder(folder: Path) -> _Folder:
    with decoding(folder):
        return _read_folder(folder, stamp(folder))


@lru_cache(maxsize=4096)
def _read_folder(folder: Path, version: object) -> _Folder:
    groups: dict[tuple[str, str], list[Path]] = {}
    damaged = []
    visible = (file for file in sorted(folder.iterdir()) if not file.name.startswith("."))
    for file in filter(is_dicom_file, filter(Path.is_file, visible)):
        try:
            facts = header(file)
        except InputError as error:
            damaged.append(str(error))
            continue
        if facts.kind == "image":
            groups.setdefault((facts.patient, facts.series), []).append(file)
    volumes = [files for files in groups.values() if len(_positions(files)) > 1]
    series = {
        folder if len(volumes) == 1 else Path(f"{files[0]}{SERIES}"): tuple(files)
        for files in volumes
    }
    series_of = {file: path for path, files in series.items() for file in files}
    return _Folder(series, series_of, damaged)


def _positions(files: Iterable[Path]) -> set[tuple[float, ...]]:
    return {plane.position for file in files for plane in header(file).planes if all(plane)}


def series_of(file: Path) -> Path | None:
    """The path of the series that a file is part of. None if it is no slice of a volume."""
    return _folder(file.parent).series_of.get(file)


def usual_path(path: Path) -> Path:
    """The one path for a series, by whichever of its files it was named."""
    if path.name.endswith(SERIES):
        header(file := named_file(path))
        if series := series_of(file):
            return series
        raise InputError(f"{file}: is not a slice of a volume; remove {SERIES} from its name")
    folder = _folder(path)
    if len(folder.series) > 1:
        raise InputError(
            f"{path}: holds {len(folder.series):,} DICOM series; name one by any of its files, as "
            f"in {next(iter(folder.series))}"
        )
    if not folder.series:
        raise InputError(folder.damaged[0] if folder.damaged else f"{path}: holds no DICOM series")
    return path


def stored_files(path: Path) -> list[Path]:
    path = usual_path(path)
    folder = _folder(path.parent if path.name.endswith(SERIES) else path)
    if folder.damaged:
        remedy = "copy it again, or if it is no slice of the series, move it out of the folder"
        raise InputError(f"{folder.damaged[0]}; {remedy}")
    return list(folder.series[path])


def require_one_folder_each(paths: Iterable[Path]) -> None:
    """The parts of a series in two folders would each pass for a whole volume."""
    first: dict[tuple[str, str], tuple[Path, set[tuple[float, ...]]]] = {}
    for path in paths:
        files = _folder(path.parent if path.name.endswith(SERIES) else path).series[path]
        facts, positions = header(files[0]), _positions(files)
        other, theirs = first.setdefault((facts.patient, facts.series), (path, positions))
        if facts.series and positions.isdisjoint(theirs):
            raise InputError(f"{other} and {path} are parts of one series; put them in one folder")


def slices(path: Path) -> list[list[Slice]]:
    """For each position in turn, its slice at each time point."""
    files = tuple(stored_files(path))
    return _ordered(files, tuple(map(stamp, files)))[0]


def layout(path: Path) -> VolumeHeader:
    files = tuple(stored_files(path))
    ordered, grid = _ordered(files, tuple(map(stamp, files)))
    return VolumeHeader(grid, len(ordered[0]))


@lru_cache(maxsize=32)
def _ordered(files: tuple[Path, ...], version: object) -> tuple[list[list[Slice]], Grid]:
    found = _distinct_slices(files)
    _require_alike(found)
    _, orientation, spacing = found[0].plane
    along, down = np.reshape(orientation, (2, 3))
    normal = np.cross(along, down)
    heights = np.array([each.plane.position for each in found]) @ normal
    order = np.argsort(heights, kind="stable")
    levels = np.cumsum(np.diff(heights[order], prepend=heights.min()) > SAME_POSITION_MM)
    ordered = [
        sorted((found[number] for _, number in level), key=lambda each: header(each.file).time)
        for _, level in groupby(zip(levels, order, strict=True), key=lambda pair: pair[0])
    ]
    _require_whole(ordered)
    first, last = (np.array(ordered[end][0].plane.position) for end in (0, -1))
    steps = along * spacing[1], down * spacing[0], (last - first) / (len(ordered) - 1)
    affine = np.vstack([np.stack([*steps, first], 1), (0, 0, 0, 1)])
    return ordered, Grid.of((*header(files[0]).shape[::-1], len(ordered)), affine)


def _distinct_slices(files: Sequence[Path]) -> list[Slice]:
    """A file that was exported twice is read once."""
    distinct = {(header(file).uid or file, header(file).planes): file for file in files[::-1]}
    return [
        Slice(file, frame, plane)
        for file in sorted(distinct.values())
        for frame, plane in enumerate(header(file).planes)
    ]


def _require_alike(found: Sequence[Slice]) -> None:
    for each in found:
        if not all(each.plane):
            raise InputError(f"{each}: does not say where it lies, unlike its series; {AS_FRAMES}")
    properties: dict[str, list[tuple[float, ...]]] = {
        "size": [header(each.file).shape for each in found],
        "orientation": [each.plane.orientation for each in found],
        "pixel size": [each.plane.spacing for each in found],
    }
    for name, values in properties.items():
        usual = Counter(values).most_common(1)[0][0]
        differences = np.abs(np.subtract(values, usual)).max(1)
        if differences.max() > 1e-3:
            raise InputError(
                f"{found[differences.argmax()]}: has another {name} than the rest of its series; "
                f"move it out of the folder, or {AS_FRAMES}"
            )


def _require_whole(ordered: list[list[Slice]]) -> None:
    usual = Counter(map(len, ordered)).most_common(1)[0][0]
    for level in ordered:
        if len(level) != usual or len(ordered) == 1:
            raise InputError(
                f"{level[-1]}: its series has {len(level)} slice(s) at this position, but usually "
                f"{usual}; export the series again, with each slice once"
            )
    positions = np.array([level[0].plane.position for level in ordered])
    steps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    usual_step = np.quantile(steps, 0.5, method="lower")
    evenly = np.linspace(positions[0], positions[-1], len(ordered))
    if np.linalg.norm(positions - evenly, axis=1).max() > UNEVEN * steps.min():
        odd = int(np.abs(steps - usual_step).argmax())
        before, after = ordered[odd][0], ordered[odd + 1][0]
        raise InputError(
            f"{after}: lies {steps[odd]:.3g} mm from the slice before it, {before.file.name}, but "
            f"others are {usual_step:.3g} mm apart, so slices are missing or unevenly spaced; "
            f"export the series again, or {AS_FRAMES}"
        )


def voxels(path: Path) -> Decoded:
    ordered, stack = slices(path), None
    for height, level in enumerate(ordered):
        for time, (file, frame, _) in enumerate(level):
            with decoding(file):
                values = np.atleast_3d(dicom.true_values(file, frame))
            if stack is None:
                stack = np.empty(
                    (len(ordered), *values.shape[:2], len(level), values.shape[2]), "f4"
                )
            stack[height, :, :, time] = values
    assert stack is not None
    return Decoded(stack.reshape(*stack.shape[:3], -1).transpose(2, 1, 0, 3))


def write(stem: Path, mask: np.ndarray, like: Path) -> None:
    """As NIfTI, which holds nothing about the patient."""
    from capsbench.data.formats import nifti

    nifti.write_on_grid(stem, mask, layout(like).grid)
