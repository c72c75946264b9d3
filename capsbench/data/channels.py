"""What a network sees of a frame: its channels, and those of its neighbours."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsbench.data.formats.decoders import Picture, count_frames, read_picture, without_suffix
from capsbench.errors import InputError
from capsbench.hashing import stamp


class Frame(NamedTuple):
    files: tuple[Path, ...]
    """One for each modality."""
    place: int | None
    """In files that hold several frames."""


def with_neighbours(frame: Frame, context: int) -> tuple[Frame, ...]:
    """The frame with `context` frames on each side. At an end, the last is repeated."""
    sides = []
    for step in (-1, 1):
        side = [frame]
        for _ in range(context):
            side.append(_next(side[-1], step) or side[-1])
        sides.append(side)
    return (*sides[0][::-1], *sides[1][1:])


def foreign_neighbour(window: Sequence[Frame], name: str, patients: Mapping[Frame, str]) -> str:
    """An error text if the window holds another patient's frame, or else an empty string."""
    own = patients.get(window[len(window) // 2])
    for frame in window:
        if own and patients.get(frame, own) != own:
            return f"would show {frame.files[0].name} beside {name}, which is another patient's"
    return ""


def _next(frame: Frame, step: int) -> Frame | None:
    """The neighbouring frame: in the same file, or in the file with the next number."""
    if frame.place is not None:
        place = frame.place + step
        return Frame(frame.files, place) if 0 <= place < count_frames(frame.files[0]) else None
    path, stem = frame.files[0], without_suffix(frame.files[0]).name
    if frame.files[1:] or not (digits := re.search(r"\d+$", stem)):
        return None
    number = int(digits[0]) + step
    for text in (str(number).zfill(len(digits[0])), str(number)) if number >= 0 else ():
        other = path.with_name(stem[: digits.start()] + text + path.name[len(stem) :])
        if other.is_file():
            return Frame((other,), None)
    return None


def read_channels(
    frames: Sequence[Frame],
    channels: int,
    standardised: Sequence[bool] = (),
    read: Callable[[tuple[Path, ...], int | None], Picture] = read_picture,
) -> np.ndarray:
    """Read frames as (frames x channels, rows, columns), or (rows, columns) for one."""
    parts: list[np.ndarray] = []
    for frame in frames:
        planes = _planes(read(*frame), frame.files[0], channels)
        if parts and planes.shape != parts[0].shape:
            other = frames[0].files[0].name
            raise InputError(
                f"{frame.files[0]}: differs in size from its neighbour {other}; resize it, or "
                "set train.context to 0"
            )
        if any(standardised):
            mean, deviation = _statistics(frame.files, channels, tuple(map(stamp, frame.files)))
            planes = np.where(
                np.reshape(standardised, (-1, 1, 1)), (planes - mean) / deviation, planes
            )
        parts.append(planes)
    return parts[0][0] if len(parts) * channels == 1 else np.concatenate(parts)


def _planes(picture: Picture, file: Path, channels: int) -> np.ndarray:
    """The picture with this many channels. Colours become grey, or grey is repeated."""
    if channels == 1:
        return picture.grey[None]
    if len(picture.channels) not in (1, channels):
        found = len(picture.channels)
        raise InputError(f"{file}: has {found} channels, where {channels} are expected")
    return np.broadcast_to(picture.channels, (channels, *picture.grey.shape))


@lru_cache(maxsize=4096)
def _statistics(files: tuple[Path, ...], channels: int, version: object) -> np.ndarray:
    """Each channel's mean and deviation. Zeros are left out, as padding or a removed skull."""
    sums = np.zeros((3, channels))
    for place in range(count_frames(files[0])):
        planes = _planes(read_picture(files, place), files[0], channels).astype(np.float64)
        sums += [each.sum((1, 2)) for each in (planes != 0, planes, planes**2)]
    mean, square = sums[1:] / np.maximum(sums[0], 1)
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    return np.array([mean, np.where(deviation > 0, deviation, 1)], np.float32)[..., None, None]
