"""Gather predicted masks into pullbacks and volumes, and find where each slice lies."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsbench.data.formats.decoders import dicom_headers, without_suffix
from capsbench.data.scan import Geometry, ScanFiles
from capsbench.prediction.packed import PackedMask

# Such a number counts people, and never the frames of one pullback.
_PERSON = re.compile(r"(?<![a-z])(?:patient|pat|case|subject|sub)[\W_]*(\d+)", re.IGNORECASE)


class Segmented(NamedTuple):
    name: str
    files: ScanFiles
    geometry: Geometry
    mask: PackedMask
    patient: str | None = None


class Recording(NamedTuple):
    """A file's frames or volumes, or a run of numbered files."""

    name: str
    scans: list[Segmented]
    positions: np.ndarray
    """Of each frame or slice, from the first."""
    is_in_mm: bool
    """If not, the positions count frames."""


def recordings(scans: Sequence[Segmented], frame_mm: float | None) -> Iterator[Recording]:
    """`frame_mm` is the distance between frames, and overrides what the files say."""
    by_file: dict[Path, list[Segmented]] = {}
    runs: dict[tuple, list[Segmented]] = {}
    for scan in scans:
        files, geometry = scan.files, scan.geometry
        if geometry.is_volume or files.frame is not None or files.time is not None:
            by_file.setdefault(files.path, []).append(scan)
        else:
            pattern = re.sub(r"\d+", "0", files.path.name)
            person = scan.patient, *_PERSON.findall(files.path.name)
            series = files.path.parent, pattern, person, geometry.shape, geometry.spacing
            runs.setdefault(series, []).append(scan)
    for path, own in by_file.items():
        first, count = own[0], sum(scan.geometry.slices for scan in own)
        is_whole_file = first.files.frame is None and first.files.time is None
        name = first.name if is_whole_file else first.name.rpartition("_")[0]
        spacing = first.geometry.spacing if first.geometry.is_volume else None
        if step := frame_mm or (spacing and spacing[0]):
            yield Recording(name, own, step * np.arange(count), True)
        elif (positions := _pulled_mm(path, count)) is not None:
            yield Recording(name, own, positions, True)
        else:
            yield Recording(name, own, np.arange(count), False)
    for alike in runs.values():
        for run in _numbered_runs(alike):
            own, numbers = [run[number] for number in sorted(run)], np.array(sorted(run))
            yield Recording(
                own[0].name, own, (numbers - numbers[0]) * (frame_mm or 1), bool(frame_mm)
            )


def _numbered_runs(scans: list[Segmented]) -> Iterator[dict[float, Segmented]]:
    """The last number that differs between the names counts the frames. The others must agree."""
    numbers = [re.findall(r"\d+", without_suffix(scan.files.path).name) or ["0"] for scan in scans]
    differing = [n for n, column in enumerate(zip(*numbers, strict=True)) if len(set(column)) > 1]
    place, runs = max(differing, default=0), dict[tuple, dict[float, Segmented]]()
    for scan, own in zip(scans, numbers, strict=True):
        run = runs.setdefault(tuple(own[:place]), {})
        if run.setdefault(float(own[place]), scan) is not scan:
            yield {0: scan}
    yield from runs.values()


def _pulled_mm(path: Path, count: int) -> np.ndarray | None:
    """From the speed of a motor's pullback and the frames' times, if a DICOM file has both."""
    if not dicom_headers(path):
        return None
    import pydicom

    header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    gaps = header.get("FrameTimeVector") or [0, *[header.get("FrameTime") or 0] * (count - 1)]
    seconds = np.cumsum(np.array(gaps, float)) / 1000
    if len(seconds) != count:
        return None
    # Before the motor starts and after it stops, the catheter stands still.
    start = header.get("IVUSPullbackStartFrameNumber") or 1
    stop = header.get("IVUSPullbackStopFrameNumber") or count
    first, last = seconds[np.clip([start - 1, stop - 1], 0, count - 1)]
    mm_per_second = abs(float(header.get("IVUSPullbackRate") or 0))
    positions = mm_per_second * (seconds.clip(first, last) - first)
    return positions if positions[-1] > 0 else None
