"""Decode every frame once, and remember what the checks and trial ids need to know of it."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from capsbench.data.cases import Entry
from capsbench.data.duplicates.thumbnails import Thumbnail, thumbnail
from capsbench.data.formats.base import VOLUME
from capsbench.data.formats.decoders import pixel_aspect, read_picture
from capsbench.data.labels.masks import colour_values, count_values
from capsbench.data.labels.outlines import is_hollow
from capsbench.errors import InputError
from capsbench.files import Track, atomically, cache_folder
from capsbench.hashing import digest

# Raise this when a file would decode differently.
VERSION = 4

T = TypeVar("T")


class Survey(NamedTuple):
    file_digest: str
    shape: tuple[int, int]
    aspect: float
    image_digest: str
    """A hash of the image in grey."""
    channels: int
    channels_digest: str
    """A hash of all channels. Empty if there is only one."""
    is_blank: bool
    mean: float
    peak: float
    lowest: tuple[float, ...]
    """The lowest value of each channel."""
    stored_as: str
    has_transparency: bool
    values: tuple[int, ...]
    counts: tuple[int, ...]
    """The pixels of each value."""
    solid_counts: tuple[int, ...]
    """The number of 2 x 2 blocks that each value fills. A blurred edge's values fill few."""
    colours: tuple[int, ...]
    """The colour of each value, if the values are a palette's indices."""
    region_digest: str
    """A hash of the mask with each value replaced by its rank."""
    is_hollow: bool
    marked_edge: float
    """The share of the mask's edge that is not background."""
    contours_cross: bool
    shade: tuple[float, ...]


_SURVEYS = TypeAdapter(list[Survey])


def survey_entries(
    entries: Sequence[Entry], track: Track, thumbnails: dict[str, Thumbnail]
) -> list[Survey | InputError]:
    """Survey each entry, or give its error. Decoded frames are added to `thumbnails`."""
    file_digests = list(
        track(attempt_each(Entry.file_digest, entries), len(entries), "Reading files")
    )
    rules = [repr(entry.annotation.rules) for entry in entries[:1]]
    key = digest(VERSION, rules, list(map(str, file_digests)))
    cached = cache_folder() / "surveys" / f"{key}.json"
    with suppress(OSError, ValidationError):
        return [*_SURVEYS.validate_json(cached.read_bytes())]
    pairs = list(zip(entries, file_digests, strict=True))
    surveys = attempt_each(lambda pair: _survey(pair[0], pair[1], thumbnails), pairs)
    outcomes = list(track(surveys, len(entries), "Checking frames"))
    if not any(isinstance(outcome, InputError) for outcome in outcomes):
        with suppress(OSError), atomically(cached) as draft:
            draft.write_bytes(_SURVEYS.dump_json(outcomes))
    return outcomes


def attempt_each(action: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T | InputError]:
    """Run an action on several threads. Yields each result or `InputError`, in order."""

    def attempt(chunk: Sequence[Any]) -> list[T | InputError]:
        outcomes: list[T | InputError] = []
        for item in chunk:
            try:
                outcomes.append(action(item))
            except InputError as error:
                # Its traceback and context would hold the frame's pixels in memory.
                error.__context__ = None
                outcomes.append(error.with_traceback(None))
        return outcomes

    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        for outcomes in pool.map(attempt, (items[i : i + 16] for i in range(0, len(items), 16))):
            yield from outcomes
    finally:
        pool.shutdown(cancel_futures=True)


def _hash(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


def _ranks(mask: np.ndarray, values: np.ndarray) -> np.ndarray:
    if len(values) > 8:
        return (np.searchsorted(values, mask) + 1).astype("<u2")
    ranks = np.ones(mask.shape, np.uint8)
    for value in values[1:]:
        ranks += mask >= value
    return ranks.astype("<u2")


def _survey(
    entry: Entry, file_digest: str | InputError, thumbnails: dict[str, Thumbnail]
) -> Survey:
    if isinstance(file_digest, InputError):
        raise file_digest
    channels, image, stored_as, has_transparency = read_picture(*entry.frame)
    mask, palette, contours_cross, shade = entry.annotation.read(entry.image, image.shape)
    (values, counts), corner = count_values(mask), mask[:-1, :-1]
    is_solid = (corner == mask[1:, :-1]) & (corner == mask[:-1, 1:]) & (corner == mask[1:, 1:])
    others = np.concatenate([corner[~is_solid], mask[-1], mask[:-1, -1]])
    solid_counts = counts - np.bincount(np.searchsorted(values, others), minlength=len(values))
    lowest, highest = channels.min((1, 2)), channels.max((1, 2))
    image_digest, is_blank = digest(image.shape, _hash(image)), bool((lowest == highest).all())
    marked = (mask > 0) & (mask != (entry.annotation.rules.ignore or 0))
    if stored_as != VOLUME:
        thumbnails[image_digest] = thumbnail(image)
    return Survey(
        file_digest=file_digest,
        shape=image.shape,
        aspect=pixel_aspect(entry.image),
        image_digest=image_digest,
        channels=len(channels),
        channels_digest=_hash(channels) if len(channels) > 1 else "",
        is_blank=is_blank,
        mean=float(image.mean()),
        peak=float(max(highest.max(), -lowest.min())),
        lowest=tuple(lowest.tolist()),
        stored_as=stored_as,
        has_transparency=has_transparency,
        values=tuple(values.tolist()),
        counts=tuple(counts.tolist()),
        solid_counts=tuple(solid_counts.tolist()),
        colours=() if palette is None else tuple(colour_values(palette[values]).tolist()),
        region_digest=_hash(_ranks(mask, values)),
        is_hollow=is_hollow(marked),
        marked_edge=float(np.concatenate([*marked[[0, -1]], *marked.T[[0, -1]]]).mean()),
        contours_cross=contours_cross,
        shade=shade,
    )
