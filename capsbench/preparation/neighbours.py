"""Find the frames before and after a 2D frame, for networks that are shown some context."""

import re
from collections.abc import Mapping
from pathlib import Path

from capsbench.data.formats.decoders import count_frames, is_volume, without_suffix
from capsbench.data.scan import ScanFiles

Patients = Mapping[tuple[Path, int | None], str]
"""Whose each frame is, by its file and its place in that file."""


def with_neighbours(files: ScanFiles, context: int) -> list[ScanFiles]:
    """The frame with `context` frames on each side. At an end, the last is repeated.

    A volume holds its own neighbouring slices, so it is returned alone.
    """
    if not context or is_volume(files.path):
        return [files]
    frames = [files]
    for _ in range(context):
        before, after = _next(frames[0], -1), _next(frames[-1], 1)
        frames = [before or frames[0], *frames, after or frames[-1]]
    return frames


def _next(files: ScanFiles, step: int) -> ScanFiles | None:
    """The neighbouring frame: in the same file, or in the file with the next number."""
    if files.frame is not None:
        frame = files.frame + step
        return files._replace(frame=frame) if 0 <= frame < count_frames(files.path) else None
    stem = without_suffix(files.path).name
    digits = re.search(r"\d+$", stem)
    if len(files.paths) > 1 or not digits or (number := int(digits[0]) + step) < 0:
        return None
    for text in (str(number).zfill(len(digits[0])), str(number)):
        path = files.path.with_name(stem[: digits.start()] + text + files.path.name[len(stem) :])
        if path.is_file():
            return files._replace(paths=(path,))
    return None


def foreign_neighbour(frames: list[ScanFiles], patients: Patients) -> str | None:
    """Say which of a frame's neighbours is another patient's, if one is."""
    middle = frames[len(frames) // 2]
    patient = patients.get((middle.path, middle.frame))
    for frame in frames:
        if patient and patients.get((frame.path, frame.frame), patient) != patient:
            names = f"{frame.path.name} beside {middle.path.name}"
            return f"would show {names}, which is another patient's"
    return None
