"""Make a manifest's rows for a folder: its pairs, their patients, and a table's columns."""

import os
from pathlib import Path
from shlex import join
from typing import NamedTuple

from capsbench.data import description, manifest, nnunet
from capsbench.data.folders import NNUNET_CHANNEL, contour_files, stem_within
from capsbench.data.formats.decoders import read_spacing, without_suffix
from capsbench.data.manifest import AND, Row
from capsbench.data.naming import examples
from capsbench.data.questions import Problem, Question
from capsbench.discovery import patients, tables
from capsbench.discovery.choices import Choices
from capsbench.discovery.layouts import split_part
from capsbench.discovery.pairing import Pair, pair_files
from capsbench.errors import InputError
from capsbench.threads import attempt_each

MOST_TABLES = 20
_READ_BESIDE = (description.FILE_NAME, description.LABEL_MAP, nnunet.FILE_NAME)


class Listing(NamedTuple):
    rows: list[Row]
    notes: list[str]
    problems: list[Problem]
    who: Problem | None = None
    """The question to ask if the patients are unknown. Each file then counts as one."""


def list_folder(folder: Path, choices: Choices) -> Listing:
    pairs, others, notes, problems = pair_files(folder, choices)
    if not pairs:
        return Listing([], notes, problems)
    names, images = _names(folder, pairs), [folder / pair.images[0] for pair in pairs]
    # A pattern sees the whole path below a top folder images/.
    is_plain = all(pair.images[0].parts[0] == "images" for pair in pairs)
    searched = names if is_plain else patients.without_layout(names)
    ids = names if choices.patient is None else patients.by_pattern(searched, choices)
    rows = [_row(pair, patient) for pair, patient in zip(pairs, ids, strict=True)]
    parts = [split_part(pair.images[0]) for pair in pairs]
    if None not in parts and len(set(parts)) > 1:
        rows = [row | {"split": str(part)} for row, part in zip(rows, parts, strict=True)]

    known = [
        tables.names_of(pair.images[0], name, patient)
        for pair, name, patient in zip(pairs, names, ids, strict=True)
    ]
    table, joined, errors = _joined(folder, others, images, known, choices)
    is_in_table = choices.patient is None and joined is not None and "patient" in joined.rows[0]
    knows_patients = is_in_table or choices.patient is not None or choices.one_file_a_patient
    # A table that nobody asked for may hold the patients, or be of use after one answer.
    is_needed = choices.table or choices.column or not (is_in_table or choices.patient)
    stops = [each for each in errors if is_needed or isinstance(each, Question)]
    problems += stops
    unread = (str(each).splitlines()[:2][-1].strip() for each in errors if each not in stops)
    notes += [f"A table was not used: {cause}" for cause in unread]
    if joined:
        for row, more in zip(rows, joined.rows, strict=True):
            row |= more | ({"patient": row["patient"]} if choices.patient else {})
        notes.append(joined.note)

    who, headers = None, [] if is_in_table or stops else patients.in_headers(images)
    if knows_patients and headers:
        problems += patients.contradiction(images, ids, headers, choices)
    elif patients.are_usable(headers):
        rows = [row | {"patient": own} for row, own in zip(rows, headers, strict=True)]
        notes.append("The patients are those of the DICOM headers, numbered in the files' order")
    elif headers:
        who = patients.who(folder, searched, headers, joined)

    stems = {without_suffix(path) for pair in pairs for path in (*pair.images, *pair.masks)}
    stems |= {stem.with_name(stem.name.removesuffix(NNUNET_CHANNEL)) for stem in stems}
    if passed := [
        path
        for path in others
        if path.name not in _READ_BESIDE
        and not (table and table.resolve() == (folder / path).resolve())
        and not (path.suffix in (".json", ".raw", ".zraw") and path.with_suffix("") in stems)
    ]:
        notes.append(f"{len(passed):,} other file(s) are not used: {examples(passed)}")
    return Listing(rows, notes, problems, who)


def _names(folder: Path, pairs: list[Pair]) -> list[str]:
    """Each image's path below their common folder. Patient ids are searched for in these."""
    images = [pair.images[0] for pair in pairs]
    if nnunet.holds_dataset(folder):
        return [without_suffix(image).name.removesuffix(NNUNET_CHANNEL) for image in images]
    root = Path(os.path.commonpath([image.parent for image in images]))
    return [
        stem_within(Path("images") if root.parts[:1] == ("images",) else root, i) for i in images
    ]


def _row(pair: Pair, patient: str) -> Row:
    def cell(paths: tuple[Path, ...]) -> str:
        return AND.join(path.as_posix() for path in paths)

    if pair.masks and pair.masks[0].suffix == ".txt":
        lumen, vessel = zip(*map(contour_files, pair.masks), strict=True)
        masks = {"lumen": cell(lumen), "vessel": cell(vessel)}
    else:
        masks = {"mask": cell(pair.masks) or manifest.NO_MASK}
    return {"image": cell(pair.images), **masks, "patient": patient}


def _joined(
    folder: Path, others: list[Path], images: list[Path], known: list[list[str]], choices: Choices
) -> tuple[Path | None, tables.Joined | None, list[Problem]]:
    """Join the table that the user names, or else the only one that lists all the images."""
    if choices.table:
        given = Path(choices.table)
        paths = [folder / given if (folder / given).exists() and not given.exists() else given]
    else:
        paths = [folder / path for path in others if path.suffix.lower() in tables.SUFFIXES]
    found, errors = [], list[Problem]()
    outcomes = attempt_each(read_spacing, images if paths else [])
    own = [None if isinstance(each, InputError) else each for each in outcomes]
    for path in paths if len(paths) <= MOST_TABLES else []:
        try:
            found.append((path, tables.join_table(path, known, own, choices.column)))
        except InputError as error:
            if choices.table or isinstance(error, Question):
                errors.append(error)
            elif not isinstance(error, tables.UnrelatedError):
                option = join(["--exclude", path.relative_to(folder).as_posix()])
                errors.append(f"{error}; to do without this table, give init the option {option}")
    if len(found) > 1:
        cause = f"{folder}: several tables list the images: {examples([path for path, _ in found])}"
        # The one with the patients comes first.
        path = max(found, key=lambda each: "patient" in each[1].rows[0])[0]
        return None, None, [Question(cause, join(["--table", str(path)]), f"join {path.name}")]
    if choices.column and not (found or errors):
        errors.append("--column names a column of a table; name the table with --table FILE")
    return (*found[0], errors) if found else (None, None, errors)
