"""Decode every frame once, and remember what the checks and trial ids need to know of it."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from capsbench.data.frames import Entry
from capsbench.errors import InputError, refuse_all
from capsbench.files import atomically, cache_folder, digest

# Raise this when a file would decode differently.
VERSION = 1

T = TypeVar("T")


class Survey(NamedTuple):
    file_digest: str
    shape: tuple[int, int]
    image_digest: str
    is_blank: bool
    values: tuple[int, ...]
    solid_values: tuple[int, ...]
    """The mask values that fill a 2 x 2 block somewhere, as a blurred edge's do not."""
    region_digest: str
    """Of the mask with each value replaced by its rank."""


_SURVEYS = TypeAdapter(list[Survey])


def survey_entries(source: Path, entries: Sequence[Entry]) -> list[Survey]:
    """Survey the entries, or refuse with every file that is missing or unreadable."""
    file_digests = _attempt_each(Entry.file_digest, entries)
    cached = cache_folder() / "surveys" / f"{digest(VERSION, list(map(str, file_digests)))}.json"
    with suppress(OSError, ValidationError):
        return _SURVEYS.validate_json(cached.read_bytes())
    outcomes = _attempt_each(_survey, entries)
    refuse_all(source, [str(outcome) for outcome in outcomes if isinstance(outcome, InputError)])
    surveys = [outcome for outcome in outcomes if isinstance(outcome, Survey)]
    with suppress(OSError), atomically(cached) as draft:
        draft.write_bytes(_SURVEYS.dump_json(surveys))
    return surveys


def _attempt_each(action: Callable[[Entry], T], entries: Sequence[Entry]) -> list[T | InputError]:
    def attempt(entry: Entry) -> T | InputError:
        try:
            return action(entry)
        except InputError as error:
            return error

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(attempt, entries))


def _survey(entry: Entry) -> Survey:
    file_digest, (image, mask) = entry.file_digest(), entry.read()
    present = np.bincount(mask.ravel()) > 0
    corner = mask[:-1, :-1]
    solid = (corner == mask[1:, :-1]) & (corner == mask[:-1, 1:]) & (corner == mask[1:, 1:])
    return Survey(
        file_digest=file_digest,
        shape=image.shape,
        image_digest=digest(image.shape, hashlib.sha256(image.tobytes()).hexdigest()),
        is_blank=bool(image.min() == image.max()),
        values=tuple(np.flatnonzero(present).tolist()),
        solid_values=tuple(np.flatnonzero(np.bincount(corner[solid])).tolist()),
        region_digest=hashlib.sha256(present.cumsum().astype("<u2")[mask].tobytes()).hexdigest(),
    )
