"""Decode every case once, and remember what the checks and trial ids need to know of it."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from capsbench.data.description import MOST_CLASSES
from capsbench.data.duplicates.thumbnails import Thumbnails, thumbnails_of
from capsbench.data.entries import Entry
from capsbench.data.intensities import Intensities
from capsbench.data.labels.outlines import is_hollow
from capsbench.data.labels.undrawn import Sparse, drawn_slices, slice_filler
from capsbench.data.labels.values import class_numbers, colour_values, count_values
from capsbench.data.reading import read_scan
from capsbench.data.scan import Geometry
from capsbench.errors import InputError
from capsbench.files import Track, atomically, cache_folder
from capsbench.hashing import digest
from capsbench.threads import attempt_each

# Raise this when a file would decode differently.
VERSION = 8
# A thin ring in fewer of a volume's slices is only where they graze an organ.
HOLLOW_SLICES = 0.25
# Stray specks do not make a class several pieces.
ONE_PIECE = 0.98


class Survey(NamedTuple):
    file_digest: str
    geometry: Geometry
    image_digest: str
    """A hash of the pixels, however they were saved."""
    grey_digest: str
    intensities: Intensities
    mean: float
    has_transparency: bool
    values: tuple[int, ...]
    """Those in the mask, in rising order."""
    counts: tuple[int, ...]
    """The pixels of each value."""
    solid_counts: tuple[int, ...]
    """The number of 2 x 2 blocks that each value fills. A blurred edge's values fill few."""
    runs: tuple[tuple[int, ...], ...]
    """For each axis, the number of unbroken runs along it that each value makes."""
    columns: tuple[tuple[float, float], ...]
    """The mean and the deviation of each value's columns, as shares of the width."""
    single_pieces: tuple[int, ...]
    """In a volume, the values that are all but one connected piece."""
    colours: tuple[int, ...]
    """The colour of each value, if the values are a palette's indices."""
    region_digest: str
    """A hash of the mask with each value replaced by its rank."""
    is_hollow: bool
    marked_edge: float
    """The share of the mask's edge that is not background."""
    contours_cross: bool
    shade: tuple[float, ...]
    overlapping: tuple[tuple[int, int], ...]
    sparse: Sparse
    slice_filler: int

    @property
    def channels(self) -> int:
        return len(self.intensities.lowest)


_SURVEYS = TypeAdapter(list[Survey])


def survey_entries(
    entries: Sequence[Entry], track: Track, thumbnails: dict[str, Thumbnails]
) -> list[Survey | InputError]:
    """Survey each entry, or give its error. The scans that are decoded add their `thumbnails`."""
    hashing = attempt_each(Entry.file_digest, entries)
    file_digests = list(track(hashing, len(entries), "Reading files"))
    rules = [repr(entry.annotation.rules) for entry in entries[:1]]
    spacings = [(entry.files.spacing, entry.files.default_spacing) for entry in entries]
    key = digest(VERSION, rules, spacings, list(map(str, file_digests)))
    cached = cache_folder() / "surveys" / f"{key}.json"
    with suppress(OSError, ValidationError):
        return [*_SURVEYS.validate_json(cached.read_bytes())]

    pairs = list(zip(entries, file_digests, strict=True))
    surveys = attempt_each(lambda pair: _survey(pair[0], pair[1], thumbnails), pairs)
    outcomes = list(track(surveys, len(entries), "Checking scans"))
    if not any(isinstance(outcome, InputError) for outcome in outcomes):
        with suppress(OSError), atomically(cached) as draft:
            draft.write_bytes(_SURVEYS.dump_json(outcomes))
    return outcomes


def _survey(
    entry: Entry, file_digest: str | InputError, thumbnails: dict[str, Thumbnails]
) -> Survey:
    if isinstance(file_digest, InputError):
        raise file_digest
    scan = read_scan(entry.files)
    mask = entry.annotation.read(entry.files.path, scan.geometry)
    values, counts = count_values(mask.values)
    ranks, grey_digest = _ranks(mask.values, values), _hash(scan.grey)
    thumbnails[grey_digest] = thumbnails_of(scan.grey)

    slices = mask.values.reshape(-1, *scan.geometry.plane)
    regions = (slices > 0) & (slices != (entry.annotation.rules.ignore or 0))
    is_volume = scan.geometry.is_volume
    sparse = drawn_slices(regions)[1] if is_volume else Sparse()
    regions = regions[regions.any((1, 2))]
    edges = np.concatenate([regions[:, 0], regions[:, -1], regions[..., 0], regions[..., -1]], 1)
    palette = [] if mask.palette is None else colour_values(mask.palette).tolist()
    colours = [palette[v] if v < len(palette) else v for v in values.tolist() if palette]
    return Survey(
        file_digest=file_digest,
        geometry=scan.geometry,
        image_digest=_hash(scan.pixels) if len(scan.pixels) > 1 else grey_digest,
        grey_digest=grey_digest,
        intensities=Intensities.of(scan),
        mean=float(scan.grey.mean()),
        has_transparency=scan.has_transparency,
        values=tuple(values.tolist()),
        counts=tuple(counts.tolist()),
        solid_counts=tuple((counts - _border_counts(slices, values)).tolist()),
        runs=tuple(_runs(ranks, axis, len(values)) for axis in range(ranks.ndim)),
        columns=_columns(ranks, len(values)),
        single_pieces=tuple(_single_pieces(ranks, values.tolist())) if is_volume else (),
        colours=tuple(colours),
        region_digest=_hash(ranks),
        is_hollow=sum(map(is_hollow, regions)) > HOLLOW_SLICES * len(regions),
        marked_edge=float(edges.mean()) if edges.size else 0.0,
        contours_cross=mask.contours_cross,
        shade=mask.shade,
        overlapping=mask.overlapping,
        sparse=sparse,
        slice_filler=slice_filler(slices) if is_volume else 0,
    )


def _hash(array: np.ndarray) -> str:
    return digest(array.shape, hashlib.sha256(np.ascontiguousarray(array).data).hexdigest())


def _border_counts(slices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, its pixels that are not the first corner of a 2 x 2 block of that value."""
    corner = slices[:, :-1, :-1]
    is_solid = corner == slices[:, 1:, :-1]
    is_solid &= (corner == slices[:, :-1, 1:]) & (corner == slices[:, 1:, 1:])
    others = np.concatenate([corner[~is_solid], slices[:, -1].ravel(), slices[:, :-1, -1].ravel()])
    return np.bincount(np.searchsorted(values, others), minlength=len(values))


def _runs(ranks: np.ndarray, axis: int, count: int) -> tuple[int, ...]:
    lines = ranks.swapaxes(0, axis)
    ends = np.concatenate([lines[:-1][lines[:-1] != lines[1:]], lines[-1].ravel()])
    return tuple(np.bincount(ends, minlength=count).tolist())


def _columns(ranks: np.ndarray, count: int) -> tuple[tuple[float, float], ...]:
    width = ranks.shape[-1]
    starts, counts = count * np.arange(width), np.zeros(count * width)
    for plane in ranks.reshape(-1, *ranks.shape[-2:]):
        counts += np.bincount((plane + starts).ravel(), minlength=len(counts))
    shares, places = counts.reshape(width, count), (np.arange(width) + 0.5) / width
    shares /= shares.sum(0)
    means = places @ shares
    deviations = np.sqrt(((places[:, None] - means) ** 2 * shares).sum(0))
    return tuple(zip(means.round(4).tolist(), deviations.round(4).tolist(), strict=True))


def _single_pieces(ranks: np.ndarray, values: list[int]) -> Iterator[int]:
    from scipy.ndimage import find_objects, label

    for rank, box in enumerate(find_objects(ranks)[:MOST_CLASSES], start=1):
        region = ranks[box] == rank
        sizes = np.bincount(label(region, np.ones((3, 3, 3)))[0][region])
        if sizes.max() >= ONE_PIECE * sizes.sum():
            yield values[rank]


def _ranks(mask: np.ndarray, values: np.ndarray) -> np.ndarray:
    if len(values) > 256:
        return np.searchsorted(values, mask)
    return class_numbers(mask, values.tolist())
