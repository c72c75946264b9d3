"""Make a manifest's rows for a folder: its pairs, their patients, a table's columns, its split."""

import os
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from shlex import join
from typing import NamedTuple

from capsbench.data import description, manifest, nnunet
from capsbench.data.folders import NNUNET_CHANNEL, contour_files, stem_within
from capsbench.data.formats.decoders import read_spacing, without_suffix
from capsbench.data.manifest import AND, Row
from capsbench.data.naming import examples, names_of
from capsbench.data.questions import Problem, Question
from capsbench.discovery import official_split, patients, tables
from capsbench.discovery.choices import Choices
from capsbench.discovery.pairing import Pair, pair_files
from capsbench.errors import InputError
from capsbench.threads import attempt_each

MOST_TABLES = 20
_READ_BESIDE = (
    description.FILE_NAME,
    description.LABEL_MAP,
    nnunet.FILE_NAME,
    official_split.NNUNET_FOLDS,
)


class Listing(NamedTuple):
    rows: list[Row]
    notes: list[str]
    problems: list[Problem]
    patient_question: Problem | None = None
    """The question to ask if the patients are unknown. Each file then counts as one."""


def list_folder(folder: Path, choices: Choices) -> Listing:
    pairs, others, notes, problems = pair_files(folder, choices)
    if not pairs:
        return Listing([], notes, problems)
    names, images = _names(folder, pairs), [folder / pair.images[0] for pair in pairs]
    bare_names = patients.without_layout(names)
    # A pattern sees the whole path below a top folder images/.
    searched = names if all(pair.images[0].parts[0] == "images" for pair in pairs) else bare_names
    ids = names if choices.patient is None else patients.by_pattern(searched, choices)
    rows = [_row(pair, patient) for pair, patient in zip(pairs, ids, strict=True)]

    known = [
        names_of(pair.images[0], name, patient)
        for pair, name, patient in zip(pairs, names, ids, strict=True)
    ]
    lists = list(filter(official_split.is_list, others))
    table, errors = _find_table(folder, others, images, known, choices)
    is_in_table = choices.patient is None and table is not None and "patient" in table.rows[0]
    # A table that nobody asked for may hold the patients, or be of use after one answer.
    is_needed = choices.table or choices.column or not (is_in_table or choices.patient)
    stops = [each for each in errors if is_needed or isinstance(each, Question)]
    problems += stops
    causes = (str(each).splitlines()[:2][-1].strip() for each in errors if each not in stops)
    notes += [f"A table was not used: {cause}" for cause in causes]
    if table:
        for row, more in zip(rows, table.rows, strict=True):
            row |= more | ({"patient": row["patient"]} if choices.patient else {})
        notes.append(table.note)
        others = [path for path in others if (folder / path).resolve() != table.path.resolve()]

    question, headers = None, [] if is_in_table or stops else patients.in_headers(images)
    if headers and (choices.patient is not None or choices.one_file_a_patient):
        problems += patients.contradiction(images, ids, headers, choices)
    elif patients.are_usable(headers):
        rows = [row | {"patient": patient} for row, patient in zip(rows, headers, strict=True)]
        notes.append("The patients are those of the DICOM headers, numbered in the files' order")
    elif headers:
        question = patients.question(folder, searched, headers, table)

    # A list may also name a case's folder, or a patient from the table.
    for aliases, name, row in zip(known, bare_names, rows, strict=True):
        aliases += name.lower().split("/")[:-1]
        if is_in_table:
            aliases.append(row["patient"].lower())
    source, parts = _split(folder, pairs, table, lists, known)
    if any(folds := official_split.by_nnunet_folds(folder, known)):
        marks = ("test" if part == "test" else fold for fold, part in zip_longest(folds, parts))
        source, parts = (
            f"folds of {official_split.NNUNET_FOLDS}",
            official_split.filled(list(marks)),
        )
    if parts:
        for row, part in zip(rows, parts, strict=True):
            row[official_split.COLUMN] = part
        counts = ", ".join(
            f"{count:,} in fold {part}" if part.isdecimal() else f"{count:,} {part}"
            for part, count in sorted(
                Counter(parts).items(), key=lambda item: item[0].isdecimal() and int(item[0])
            )
        )
        notes.append(f"The column {official_split.COLUMN} follows the {source}: {counts}")
    if source == "lists":
        others = [path for path in others if path not in lists]
    if unused := _unused(others, pairs):
        notes.append(f"{len(unused):,} other file(s) are not used: {examples(unused)}")
    if any(pair.has_contours for pair in pairs):
        for row in (row for row in rows if "mask" in row):
            row["lumen"] = row["vessel"] = row.pop("mask")
    rows = [each for pair, row in zip(pairs, rows, strict=True) for each in _for_slices(pair, row)]
    return Listing(rows, notes, problems, question)


def _split(
    folder: Path,
    pairs: list[Pair],
    table: tables.Table | None,
    lists: list[Path],
    known: list[list[str]],
) -> tuple[str, list[str]]:
    """What shows the split, and each image's part. The first source with a test set is taken."""
    folders = [
        [name for path in (*pair.images, *pair.masks) for name in path.parent.parts]
        for pair in pairs
    ]
    sources = {
        "table": lambda: official_split.by_table(table.path, table.rows) if table else [],
        "folders": lambda: official_split.by_names(folders),
        "file names": lambda: official_split.by_file_names([pair.images[0] for pair in pairs]),
        "lists": lambda: official_split.by_lists(folder, lists, known),
    }
    without_test = []
    for source, read in sources.items():
        parts = official_split.filled(read())
        if "test" in parts:
            return source, parts
        if parts:
            without_test.append((source, parts))
    return without_test[0] if without_test else ("", [])


def _unused(others: list[Path], pairs: list[Pair]) -> list[Path]:
    """The other files, without those that describe the dataset or belong to an image."""
    stems = {without_suffix(path) for pair in pairs for path in (*pair.images, *pair.masks)}
    stems |= {stem.with_name(stem.name.removesuffix(NNUNET_CHANNEL)) for stem in stems}
    return [
        path
        for path in others
        if path.name not in _READ_BESIDE
        and not (
            path.suffix in (".json", ".raw", ".zraw", ".img", ".mat")
            and path.with_suffix("") in stems
        )
    ]


def _names(folder: Path, pairs: list[Pair]) -> list[str]:
    """Each image's path below their common folder. Patient ids are searched for in these."""
    images = [pair.images[0] for pair in pairs]
    if nnunet.holds_dataset(folder):
        return [without_suffix(image).name.removesuffix(NNUNET_CHANNEL) for image in images]
    root = Path(os.path.commonpath([image.parent for image in images]))
    if root.parts[:1] == ("images",):
        root = Path("images")
    return [stem_within(root, image) for image in images]


def _row(pair: Pair, patient: str) -> Row:
    if pair.has_contours:
        lumen, vessel = zip(*map(contour_files, pair.masks), strict=True)
        masks = {"lumen": _cell(lumen), "vessel": _cell(vessel)}
    else:
        none = manifest.UNLABELLED if pair.is_unlabelled else manifest.NO_MASK
        masks = {"mask": _cell(pair.masks, pair.names) or none}
    return {"image": _cell(pair.images), **masks, "patient": patient}


def _cell(paths: tuple[Path, ...], names: tuple[str, ...] = ()) -> str:
    starts = [f"{name}{manifest.NAMED}" for name in names] or [""] * len(paths)
    return AND.join(start + path.as_posix() for start, path in zip(starts, paths, strict=True))


def _for_slices(pair: Pair, row: Row) -> list[Row]:
    """A series with a picture for each slice has a row for each."""
    return [row | _row(each, row["patient"]) for each in pair.slices] or [row]


def _find_table(
    folder: Path, others: list[Path], images: list[Path], known: list[list[str]], choices: Choices
) -> tuple[tables.Table | None, list[Problem]]:
    """Join the table that the user names, or else the only one that lists all the images."""
    if choices.table:
        given = Path(choices.table)
        paths = [folder / given if (folder / given).exists() and not given.exists() else given]
    else:
        paths = [folder / path for path in others if path.suffix.lower() in tables.SUFFIXES]
    found, pieces, errors = list[tables.Table](), list[tables.Table](), list[Problem]()
    outcomes = attempt_each(read_spacing, images if paths else [])
    file_spacings = [None if isinstance(each, InputError) else each for each in outcomes]
    for path in paths if len(paths) <= MOST_TABLES else []:
        is_partial = official_split.is_list(path) and not choices.table
        try:
            table = tables.join_table(path, known, file_spacings, choices.column, is_partial)
            if is_partial and not all(table.rows):
                pieces.append(table)
            else:
                found.append(table)
        except InputError as error:
            if choices.table or isinstance(error, Question):
                errors.append(error)
            elif not isinstance(error, tables.UnrelatedError):
                option = join(["--exclude", path.relative_to(folder).as_posix()])
                errors.append(f"{error}; to do without this table, give init the option {option}")
    if pieces and not found:
        found = [tables.stacked(pieces)]
    if len(found) > 1:
        cause = f"{folder}: several tables list the images: {examples([t.path for t in found])}"
        path = max(found, key=lambda table: "patient" in table.rows[0]).path
        return None, [Question(cause, join(["--table", str(path)]), f"join {path.name}")]
    if choices.column and not (found or errors):
        errors.append("--column names a column of a table; name the table with --table FILE")
    return next(iter(found), None), errors
