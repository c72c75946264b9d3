"""List a dataset's entries, and read its description. No pixel is read yet."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from capsbench.data import manifest, nnunet
from capsbench.data.description import FILE_NAME, Description, read_description
from capsbench.data.entries import Entry
from capsbench.data.formats.base import decoding
from capsbench.data.labels.annotation import Annotation
from capsbench.data.labels.names import names_in, require_all_named, segment_classes, value_of
from capsbench.data.labels.rules import MaskRules
from capsbench.data.labels.values import UNDRAWN
from capsbench.data.questions import Problem
from capsbench.data.scan import ScanFiles
from capsbench.errors import InputError
from capsbench.ivus import challenge


class Source(NamedTuple):
    name: str
    path: Path
    entries: list[Entry]
    problems: list[Problem]
    description: Description
    classes: dict[int, str]
    """Empty unless a file names them."""
    challenge_set: str | None
    rules: MaskRules

    @property
    def folder(self) -> Path:
        """Where its images are."""
        return folder_of(self.path) / (self.description.folder or "")


def folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def is_listed(path: Path) -> bool:
    """Whether a manifest, or the IVUS challenge's layout, says what the dataset's cases are."""
    return path.is_file() or (path / manifest.FILE_NAME).exists() or bool(challenge.sets_in(path))


def require_to_exist(name: str, path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder for the data '{name}'")


def read_source(
    name: str,
    path: Path,
    observer: str | None = None,
    description: Description | None = None,
    rows: list[manifest.Row] | None = None,
) -> Source:
    """`description` and `rows` stand in for a dataset.yaml and a manifest that are not written."""
    require_to_exist(name, path)
    problems, challenge_set = list[Problem](), None
    description = description or read_description(folder_of(path))
    folder = folder_of(path) / (description.folder or "")
    description, classes = _with_nnunet_facts(folder, description)
    if rows is not None:
        entries = manifest.entries_of(((str(path / r["image"]), r) for r in rows), path, problems)
    elif path.is_file() or (path / manifest.FILE_NAME).exists():
        listed = path if path.is_file() else path / manifest.FILE_NAME
        entries = manifest.read_manifest(listed, folder, problems)
    elif challenge.sets_in(path):
        challenge_set = challenge.choose_set(path, name)
        entries = list(_challenge_entries(path, challenge_set, observer, description))
    else:
        raise InputError(
            f"{path}: does not say which images belong to the same patient, so it cannot be split "
            "safely; run capsbench init on it"
        )
    if observer and not challenge_set:
        raise InputError(
            f"{path}: only the IVUS challenge's data has observers; leave observer out"
        )

    classes, rules = _classes_and_rules(folder_of(path), entries, description, classes)
    if rules != Description().rules:
        entries = [replace(e, annotation=replace(e.annotation, rules=rules)) for e in entries]
    if (default := description.spacing) and not challenge_set:
        entries = [replace(e, files=e.files._replace(default_spacing=default)) for e in entries]
    return Source(name, path, entries, problems, description, classes, challenge_set, rules)


def _classes_and_rules(
    folder: Path, entries: list[Entry], description: Description, classes: dict[int, str]
) -> tuple[dict[int, str], MaskRules]:
    rules = description.rules
    if names := names_in(entry.annotation for entry in entries):
        if not classes:
            require_all_named(folder, [entry.annotation for entry in entries])
        classes, values = segment_classes(folder, names, description, classes)
        rules = replace(rules, segments=tuple(values.items()))
    elif classes and (rules.threshold or rules.invert):
        if len(classes) > 1:
            key = "threshold" if rules.threshold else "invert"
            raise InputError(f"{folder / FILE_NAME}: {key} works with one class only; remove it")
        classes = {255: next(iter(classes.values()))}
    if any(entry.annotation.slices for entry in entries):
        rules = replace(rules, ignore=rules.ignore or UNDRAWN)
    unused = set(names).difference(classes.values())
    key = f"'wins' in {FILE_NAME}"
    wins = tuple(value_of(folder, key, n, classes) for n in description.wins if n not in unused)
    return classes, replace(rules, wins=wins)


def _challenge_entries(
    folder: Path, challenge_set: str, observer: str | None, description: Description
) -> Iterator[Entry]:
    for image, contours, patient in challenge.read_challenge(folder, challenge_set, observer):
        with decoding(image), Image.open(image) as picture:
            shape = picture.height, picture.width
        spacing = challenge.spacing_of(folder, challenge_set, shape, description.spacing)
        files = ScanFiles((image,), default_spacing=spacing)
        yield Entry(files, Annotation(contours, is_contours=True), patient)


def _with_nnunet_facts(
    folder: Path, description: Description
) -> tuple[Description, dict[int, str]]:
    """The description and the classes, with what nnU-Net's dataset.json adds to them."""
    classes = description.foreground
    if nnunet.holds_dataset(folder):
        facts = nnunet.read_facts(folder)
        is_overruled = description.threshold or facts.ignore in classes
        ignore = description.ignore or (None if is_overruled else facts.ignore)
        modalities = description.modalities or facts.modalities
        regions = facts.regions if description.regions is None else description.regions
        description = replace(description, ignore=ignore, modalities=modalities, regions=regions)
        classes = classes or {v: name for v, name in facts.classes.items() if v != ignore}
    return description, classes
