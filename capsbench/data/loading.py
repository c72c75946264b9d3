"""Turn a path into a checked dataset."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import NamedTuple

from capsbench.data import checks
from capsbench.data.cases import Case, Dataset, Entry, Volume
from capsbench.data.description import FILE_NAME
from capsbench.data.duplicates import near_copies
from capsbench.data.duplicates.thumbnails import Thumbnail
from capsbench.data.folders import frame_names, natural_order
from capsbench.data.formats.base import HOUNSFIELD
from capsbench.data.formats.decoders import read_spacing, slice_spacing
from capsbench.data.labels import classes
from capsbench.data.questions import Problem, distinct
from capsbench.data.sources import Source, read_source
from capsbench.data.survey import Survey, survey_entries
from capsbench.discovery.choices import Choices
from capsbench.errors import InputError, refuse_all
from capsbench.files import Track, silently
from capsbench.geometry import Spacing
from capsbench.hashing import digest
from capsbench.ivus import challenge
from capsbench.ivus.measures import lumen_number

# Air is at -1000 Hounsfield units, and MRI has no negative values.
CT_REACHES = -500

Scan = list[tuple[Entry, Survey]]
"""A frame, or a volume's slices."""


class Examined(NamedTuple):
    problems: list[Problem]
    source: Source
    dataset: Dataset | None = None
    """None if there are problems."""
    surveys: tuple[Survey, ...] = ()


def load_dataset(
    name: str, path: Path, observer: str | None = None, track: Track = silently
) -> Dataset:
    problems, _, dataset, _ = examine(name, path, observer, track)
    refuse_all(path, list(map(str, problems)))
    assert dataset
    return dataset


def examine(
    name: str, path: Path, observer: str | None, track: Track, choices: Choices | None = None
) -> Examined:
    """Read and check a manifest or a folder, collecting all its problems."""
    source = read_source(name, path, observer, choices or Choices())
    thumbnails: dict[str, Thumbnail] = {}
    outcomes = survey_entries(source.entries, track, thumbnails)
    problems = [*source.problems, *(each for each in outcomes if isinstance(each, InputError))]
    found = [(e, s) for e, s in zip(source.entries, outcomes, strict=True) if isinstance(s, Survey)]
    if not found:
        return Examined(distinct(problems), source)
    entries, surveys = [entry for entry, _ in found], [survey for _, survey in found]
    scans, steps, spacings = _scans(found, source, problems)
    named = _classes(source, entries, surveys, problems)
    problems += [
        *checks.leaks(scans),
        *checks.mixed_shades(entries, surveys),
        *checks.mixed_segments(entries, bool(source.classes)),
        *checks.blank_frames(entries, surveys),
        *checks.mixed_channels(entries, surveys),
        *(() if any(steps) else checks.mixed_scales(entries, surveys)),
        *(() if source.description.outlines else checks.outlines(scans)),
        *(checks.white_backgrounds(entries, surveys) if source.description.invert is None else ()),
    ]
    if problems:
        return Examined(distinct(problems), source)

    channels = max(survey.channels for survey in surveys)
    names = frame_names(
        [(s[0][0].image, None if t else s[0][0].index) for s, t in zip(scans, steps, strict=True)]
    )
    cases = [
        _case(name, Volume(name, step) if step else None, *each, spacing, named, channels, source)
        for name, scan, step, spacing in zip(names, scans, steps, spacings, strict=True)
        for each in scan
    ]
    cases.sort(key=lambda case: (natural_order(case.patient), natural_order(case.scan_name)))
    dataset = Dataset(
        name,
        path.absolute(),
        tuple(cases),
        tuple(named.values()),
        source.description.simulated,
        source.challenge_set,
        knows_patients=source.listing is None or (choices is not None and not source.listing.who),
        is_ct=tuple(_is_ct(scans, number, source) for number in range(channels)),
    )
    if source.description.link_near_copies:
        dataset = near_copies.linked(dataset, thumbnails)
    return Examined([], source, dataset, tuple(surveys))


def _scans(
    found: Scan, source: Source, problems: list[Problem]
) -> tuple[list[Scan], list[float | None], list[Spacing | None]]:
    """The scans, with the spacing between each one's slices and within them."""
    scans, steps, spacings = [], [], []
    for image, frames in groupby(found, lambda pair: pair[0].image):
        try:
            step, own = slice_spacing(image), read_spacing(image)
        except InputError as error:
            problems.append(error)
            continue
        for scan in [list(frames)] if step else ([frame] for frame in frames):
            scans.append(scan)
            steps.append(step)
            spacings.append(_spacing(*scan[0], own, source))
    for values, cause in (
        (steps, "is not a volume, but other images are; put each kind in its own dataset"),
        (spacings, f"has no spacing, unlike other frames; set spacing_mm in {FILE_NAME}"),
    ):
        if None in values and any(values):
            problems.append(f"{scans[values.index(None)][0][0].image}: {cause}")
    return scans, steps, spacings


def _spacing(entry: Entry, survey: Survey, own: Spacing | None, source: Source) -> Spacing | None:
    described = source.description.spacing
    if source.challenge_set:
        return challenge.spacing_of(source.folder, source.challenge_set, survey.shape, described)
    if (spacing := entry.spacing or own or described) and not own and len(set(spacing)) == 1:
        return spacing[0] * survey.aspect, spacing[1]
    return spacing


def _classes(
    source: Source, entries: list[Entry], surveys: list[Survey], problems: list[Problem]
) -> dict[int, str]:
    description, named = source.description, source.classes
    if palettes := list(classes.mixed_palettes(entries, surveys, description)):
        problems += palettes
        return named
    try:
        if entries[0].annotation.is_contours:
            named = challenge.class_names(source.folder / FILE_NAME, named)
        named = named or classes.infer_classes(source.folder, surveys, description.ignore)
        problems += classes.stray_values(entries, surveys, named, description.ignore)
    except InputError as error:
        problems.append(error)
    if description.ignore and len(named) == 255:
        problems.append(f"{source.folder}: with 'ignore', the limit is 254 classes; merge two")
    return named


def _is_ct(scans: Sequence[Scan], channel: int, source: Source) -> bool:
    """Whether a channel is CT, by its modality's name or else by its values."""
    if named := (source.description.modalities or ())[channel : channel + 1]:
        return named[0].upper().startswith("CT")
    lowest = (min(s.lowest[min(channel, s.channels - 1)] for _, s in scan) for scan in scans)
    return scans[0][0][1].stored_as == HOUNSFIELD or median(lowest) < CT_REACHES


def _case(
    name: str,
    volume: Volume | None,
    entry: Entry,
    survey: Survey,
    spacing: Spacing | None,
    named: dict[int, str],
    channels: int,
    source: Source,
) -> Case:
    values, ignored = (0, *named), source.description.ignore
    labels = survey.region_digest, tuple((*values, ignored).index(value) for value in survey.values)
    pixels = survey.image_digest
    if channels > 1:
        pixels = digest(pixels, survey.channels_digest, channels)
    files = tuple(path.absolute() for path in entry.annotation.files)
    return Case(
        name=f"{name}_{(entry.index or 0) + 1:04d}" if volume else name,
        entry=replace(
            entry,
            image=entry.image.absolute(),
            modalities=tuple(path.absolute() for path in entry.modalities),
            annotation=replace(entry.annotation, files=files),
        ),
        spacing=spacing,
        content=digest(pixels, *labels),
        file_digest=survey.file_digest,
        mask_values=values,
        has_foreground=not set(survey.values) <= {0, ignored},
        shape=survey.shape,
        pixels=pixels,
        is_blank=survey.is_blank,
        lumen=None if volume else lumen_number(named.values()),
        surface_tolerance=source.description.surface_tolerance,
        grey_pixels=survey.image_digest,
        labels=labels,
        volume=volume,
        aspect=1.0 if spacing else survey.aspect,
        channels=channels,
    )
