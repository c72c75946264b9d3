"""Turn a path into a checked dataset."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from capsbench.data import challenge, checks, manifest
from capsbench.data.description import FILE_NAME, read_description
from capsbench.data.frames import Dataset, Entry, Frame
from capsbench.data.survey import survey_entries
from capsbench.errors import InputError, refuse_all
from capsbench.files import digest


def load_dataset(name: str, path: Path) -> Dataset:
    """Read a manifest, a folder that holds one, or a folder in the challenge's layout."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder for the data '{name}'")
    description = read_description(path if path.is_dir() else path.parent)
    classes, data_set = description.foreground, None
    if path.is_file() or (path / manifest.FILE_NAME).exists():
        entries = manifest.read_manifest(path / manifest.FILE_NAME if path.is_dir() else path)
        surveys = survey_entries(path, entries)
        spacings = [entry.spacing or description.spacing for entry in entries]
        classes = classes or checks.infer_classes(path, surveys)
    elif challenge.sets_in(path):
        data_set = challenge.choose_set(path, name)
        entries = challenge.read_challenge(path, data_set)
        surveys = survey_entries(path, entries)
        spacings = [
            challenge.spacing_of(path, data_set, s.shape, description.spacing) for s in surveys
        ]
        classes = challenge.class_names(path / FILE_NAME, classes)
    else:
        layout = "the challenge's Training_Set/Data_set_B"
        raise InputError(f"{path}: holds neither {manifest.FILE_NAME} nor {layout}")

    problems = [*checks.stray_values(entries, surveys, classes), *checks.leaks(entries, surveys)]
    if None in spacings and any(spacings):
        unspaced = entries[spacings.index(None)].image
        problems.append(f"{unspaced}: has no spacing, unlike other frames; give one in {FILE_NAME}")
    refuse_all(path, problems)

    values = (0, *classes)
    frames = [
        Frame(
            name=frame_name,
            entry=_absolute(entry),
            spacing=spacing,
            content=digest(s.image_digest, s.region_digest, [values.index(v) for v in s.values]),
            file_digest=s.file_digest,
            mask_values=values,
            has_foreground=any(s.values),
            picture=None if s.is_blank else s.image_digest,
        )
        for frame_name, entry, spacing, s in zip(
            _frame_names(entries), entries, spacings, surveys, strict=True
        )
    ]
    frames.sort(key=lambda frame: (natural_order(frame.patient), natural_order(frame.name)))
    return Dataset(
        name, path.absolute(), tuple(frames), (*classes.values(),), description.simulated, data_set
    )


def natural_order(name: str) -> tuple[str, str]:
    """Sorts frame 9 before frame 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def _absolute(entry: Entry) -> Entry:
    annotation = tuple(path.absolute() for path in entry.annotation)
    return replace(entry, image=entry.image.absolute(), annotation=annotation)  # type: ignore[arg-type]


def _frame_names(entries: Sequence[Entry]) -> list[str]:
    """Each image's stem, with as many of its folders as tell it from the others."""
    stems = Counter(entry.image.with_suffix("") for entry in entries)
    paths = [
        (e.image if stems[stem := e.image.with_suffix("")] > 1 else stem).parts for e in entries
    ]
    names = [parts[-1] for parts in paths]
    for depth in range(2, max(map(len, paths)) + 1):
        counts = Counter(names)
        names = [
            "/".join(parts[-depth:]) if counts[name] > 1 else name
            for name, parts in zip(names, paths, strict=True)
        ]
    return names
