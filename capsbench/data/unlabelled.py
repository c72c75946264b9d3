"""A dataset's scans without a mask. They are only read if a method learns from them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from capsbench.data.cases import Case, Cases, Dataset
from capsbench.data.duplicates.near_copies import link_near_copies
from capsbench.data.duplicates.thumbnails import Thumbnails
from capsbench.data.entries import Entry
from capsbench.data.folders import scan_names
from capsbench.data.labels.annotation import Annotation
from capsbench.data.reading import scans_in
from capsbench.data.scan import ScanFiles
from capsbench.data.survey import Survey, survey_entries
from capsbench.errors import refuse_all
from capsbench.files import silently


@lru_cache(maxsize=32)
def unlabelled_scans(dataset: Dataset) -> Dataset:
    """The manifest's `unlabelled` rows, and the frames of its films that it does not list."""
    entries, thumbnails = [*dataset.unlabelled, *_other_frames(dataset)], dict[str, Thumbnails]()
    surveys = survey_entries(entries, silently, thumbnails) if entries else []
    problems = [str(each) for each in surveys if not isinstance(each, Survey)]
    labelled = [case.files for case in dataset.cases]
    names = scan_names([*labelled, *(entry.files for entry in entries)])[len(labelled) :]
    cases = [
        Case(name, entry, survey, dataset.labelling, entry.patient, is_labelled=False)
        for name, entry, survey in zip(names, entries, surveys, strict=True)
        if isinstance(survey, Survey) and not survey.intensities.is_blank
    ]
    for case in cases:
        is_grey_frame = case.survey.channels == 1 and not dataset.has_volumes
        has_channels = case.survey.channels == dataset.channels or is_grey_frame
        if case.geometry.is_volume != dataset.has_volumes or not has_channels:
            kind = f"a {dataset.noun} with {dataset.channels} channel(s)"
            problems.append(f"{case.files}: is not {kind}, as the labelled ones are; leave it out")
    refuse_all(dataset.path, problems)
    scans = replace(dataset, cases=Cases(cases), near_copies=(), unlabelled=())
    return link_near_copies(scans, thumbnails)


def _other_frames(dataset: Dataset) -> Iterator[Entry]:
    """Not those of a stack that holds several patients, since nothing says whose they are."""
    films: dict[ScanFiles, list[Entry]] = {}
    for entry in (*(case.entry for case in dataset.cases), *dataset.unlabelled):
        if entry.files.frame is not None:
            films.setdefault(ScanFiles(entry.files.paths), []).append(entry)
    for first, *others in films.values():
        if all(entry.patient == first.patient for entry in others):
            listed = {entry.files.frame for entry in (first, *others)}
            shared = {
                name: value
                for name, value in first.columns.items()
                if all(entry.columns.get(name) == value for entry in others)
            }
            for files in scans_in(first.files._replace(frame=None)):
                if files.frame not in listed:
                    yield replace(first, files=files, annotation=Annotation(()), columns=shared)
