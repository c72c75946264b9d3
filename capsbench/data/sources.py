"""List a dataset's frames, from its manifest or else from its layout. No pixel is read yet."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from capsbench.data import manifest, nnunet
from capsbench.data.cases import Annotation, Entry
from capsbench.data.description import Description, read_description
from capsbench.data.formats.base import decoding
from capsbench.data.formats.decoders import decoder
from capsbench.data.labels.masks import is_segmentation
from capsbench.data.questions import Problem
from capsbench.discovery.choices import Choices
from capsbench.discovery.listing import Listing, list_folder
from capsbench.errors import InputError
from capsbench.ivus import challenge


class Source(NamedTuple):
    folder: Path
    entries: list[Entry]
    problems: list[Problem]
    description: Description
    classes: dict[int, str]
    """Empty unless a file names them."""
    challenge_set: str | None
    listing: Listing | None
    """For a folder without a manifest."""


def read_source(name: str, path: Path, observer: str | None, choices: Choices) -> Source:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder for the data '{name}'")
    folder, problems = path if path.is_dir() else path.parent, list[Problem]()
    description, data_set, listing = choices.laid_over(read_description(folder)), None, None
    classes = description.foreground
    if nnunet.holds_dataset(folder):
        facts = nnunet.read_facts(folder)
        is_overruled = description.threshold or facts.ignore in classes
        ignore = description.ignore or (None if is_overruled else facts.ignore)
        modalities = description.modalities
        description = replace(description, ignore=ignore, modalities=modalities or facts.modalities)
        classes = classes or {value: own for value, own in facts.classes.items() if value != ignore}
    if path.is_file() or (path / manifest.FILE_NAME).exists():
        listed = path / manifest.FILE_NAME if path.is_dir() else path
        entries = manifest.read_manifest(listed, problems)
    elif challenge.sets_in(path):
        data_set = challenge.choose_set(path, name)
        entries = [
            Entry(image, Annotation(contours, is_contours=True), patient)
            for image, contours, patient in challenge.read_challenge(path, data_set, observer)
        ]
    else:
        listing = list_folder(path, choices)
        problems += listing.problems
        rows = ((str(path / row["image"]), row) for row in listing.rows)
        entries = manifest.entries_of(rows, path, problems)
    if observer and not data_set:
        raise InputError(
            f"{path}: only the IVUS challenge's data has observers; leave observer out"
        )

    rules = description.rules
    if (description.threshold or description.invert) and len(classes) == 1:
        classes = {255: next(iter(classes.values()))}
    masks = {file for e in entries if not e.annotation.is_contours for file in e.annotation.files}
    if segmentations := sorted(filter(is_segmentation, masks)):
        with decoding(segmentations[0]):
            classes = classes or decoder("dicom_seg").class_names(segmentations)
        rules = replace(rules, segments=tuple((label, value) for value, label in classes.items()))
    if rules != Description().rules:
        entries = [replace(e, annotation=replace(e.annotation, rules=rules)) for e in entries]
    return Source(folder, entries, problems, description, classes, data_set, listing)
