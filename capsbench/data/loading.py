"""Turn a path into a checked dataset."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from capsbench.data import checks
from capsbench.data.cases import Case, Cases, Dataset, Labelling, Regions
from capsbench.data.description import FILE_NAME, MOST_CLASSES
from capsbench.data.duplicates.near_copies import link_near_copies
from capsbench.data.duplicates.thumbnails import Thumbnails
from capsbench.data.entries import Entry
from capsbench.data.folders import natural_order, scan_names
from capsbench.data.formats.base import HOUNSFIELD
from capsbench.data.intensities import IntensityScale
from capsbench.data.labels import classes
from capsbench.data.labels.annotation import Annotation
from capsbench.data.labels.names import value_of
from capsbench.data.questions import Problem, distinct
from capsbench.data.sources import Source, read_source
from capsbench.data.survey import Survey, survey_entries
from capsbench.errors import InputError, refuse_all
from capsbench.files import Track, silently
from capsbench.ivus import challenge
from capsbench.ivus.measures import VESSEL, lumen_number


class Examined(NamedTuple):
    problems: list[Problem]
    dataset: Dataset | None = None
    """None if there are problems."""


def load_dataset(
    name: str, path: Path, observer: str | None = None, track: Track = silently
) -> Dataset:
    problems, dataset = examine(read_source(name, path, observer), track)
    refuse_all(path, list(map(str, problems)))
    assert dataset
    return dataset


def examine(source: Source, track: Track) -> Examined:
    """Read and check a dataset, collecting all its problems."""
    thumbnails: dict[str, Thumbnails] = {}
    labelled = [entry for entry in source.entries if not entry.annotation.is_missing]
    if not (labelled or source.problems):
        return Examined([f"{source.path}: all its images are unlabelled; give some a mask"])
    outcomes = survey_entries(labelled, track, thumbnails)
    problems = [*source.problems, *(each for each in outcomes if isinstance(each, InputError))]
    found = [(e, s) for e, s in zip(labelled, outcomes, strict=True) if isinstance(s, Survey)]
    if not found:
        return Examined(distinct(problems))
    if source.rules.ignores_undrawn:
        found = [*checks.without_undrawn_frames(found)]
    names = _class_names(source, found, problems)
    problems += checks.problems_across(found, source.description, source.classes)
    if problems:
        return Examined(distinct(problems))
    return Examined([], link_near_copies(_dataset(source, found, names), thumbnails))


def _class_names(source: Source, found: checks.Surveyed, problems: list[Problem]) -> dict[int, str]:
    description, names, ignored = source.description, source.classes, source.rules.ignore
    if palettes := list(classes.mixed_palettes(found, description)):
        problems += palettes
        return names
    try:
        if found[0][0].annotation.is_contours:
            names = challenge.class_names(source.folder / FILE_NAME, names)
        surveys = [survey for _, survey in found]
        names = names or classes.infer_classes(source.folder, surveys, ignored)
        problems += classes.stray_values(found, names, ignored)
    except InputError as error:
        problems.append(error)
    if ignored and len(names) == MOST_CLASSES:
        problems.append(f"{source.folder}: with 'ignore', the limit is 254 classes; merge two")
    return names


def _dataset(source: Source, found: checks.Surveyed, class_names: dict[int, str]) -> Dataset:
    description, surveys = source.description, [survey for _, survey in found]
    has_volumes = surveys[0].geometry.is_volume
    labelling = Labelling(
        values=(0, *class_names),
        ignored_value=source.rules.ignore,
        lumen=None if has_volumes else lumen_number(class_names.values()),
        surface_tolerance=description.surface_tolerance,
        names=tuple(class_names.values()),
        regions=_regions(source, class_names),
    )
    names = scan_names([entry.files for entry, _ in found])
    cases = [
        Case(name, _with_absolute_paths(entry), survey, labelling, entry.patient)
        for name, (entry, survey) in zip(names, found, strict=True)
    ]
    cases.sort(key=lambda case: (natural_order(case.patient), natural_order(case.name)))
    channels = max(survey.channels for survey in surveys)
    return Dataset(
        name=source.name,
        path=source.path.absolute(),
        cases=Cases(cases),
        labelling=labelling,
        simulated=description.simulated,
        has_volumes=has_volumes,
        is_ct=tuple(_is_ct(source, surveys, channel) for channel in range(channels)),
        challenge_set=source.challenge_set,
        links_near_copies=description.link_near_copies,
        unlabelled=tuple(
            _with_absolute_paths(e) for e in source.entries if e.annotation.is_missing
        ),
    )


def _regions(source: Source, classes: dict[int, str]) -> Regions:
    given = source.description.regions
    if given is None and lumen_number(classes.values()):
        given = {VESSEL: tuple(classes.values())}
    regions = []
    for name, members in (given or {}).items():
        if name in classes.values():
            raise InputError(f"{source.path}: the region '{name}' has a class's name; rename it")
        values = {value_of(source.path, f"the region {name}", each, classes) for each in members}
        regions.append((name, tuple(n for n, v in enumerate(classes, start=1) if v in values)))
    return tuple(regions)


def _with_absolute_paths(entry: Entry) -> Entry:
    files = entry.files._replace(paths=tuple(map(Path.absolute, entry.files.paths)))
    return replace(entry, files=files, annotation=_absolute(entry.annotation))


def _absolute(annotation: Annotation) -> Annotation:
    slices = tuple((file.absolute(), _absolute(part)) for file, part in annotation.slices)
    return replace(annotation, paths=tuple(map(Path.absolute, annotation.paths)), slices=slices)


def _is_ct(source: Source, surveys: list[Survey], channel: int) -> bool:
    """Whether a channel is CT, by its modality's name or else by its values."""
    modalities = source.description.modalities or ()
    if channel < len(modalities):
        return modalities[channel].upper().startswith("CT")
    scale = IntensityScale.of((survey.intensities for survey in surveys), channel)
    return surveys[0].intensities.stored_as == HOUNSFIELD or bool(scale and scale.is_hounsfield)
