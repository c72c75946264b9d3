"""Join a table of spacings, patients or other facts to the images, as its authors saved it."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from shlex import join
from typing import NamedTuple

import numpy as np

from capsbench.data import manifest
from capsbench.data.formats.base import decoding
from capsbench.data.formats.decoders import suffix_of
from capsbench.data.manifest import SPACING, Row, column_name
from capsbench.data.naming import known_ending
from capsbench.discovery import official_split, spacings
from capsbench.errors import InputError, refuse_all, suggest
from capsbench.files import read_text
from capsbench.geometry import Spacing

SUFFIXES = (".csv", ".tsv", ".xlsx")
MOST_ROWS_LISTED = 5
ROUNDING = 0.01
ROLES = ("image", "patient", *spacings.ROLES)
_PATIENT = re.compile(r"(patient|subject)[\W_]*(id|number|no|nr|name)?\W*")
_LIKE_PATIENT = re.compile(r"pat(?!h)|subj|case|person|particip|pid|mrn")

Rows = list[tuple[int, list[str]]]
"""Each with its line's number."""


class UnrelatedError(InputError):
    """The table is not one of these images, or has nothing that a study needs."""


class Table(NamedTuple):
    path: Path
    rows: list[Row]
    """The new columns of each image."""
    note: str
    headings: list[str]
    """The headings of the columns without a role."""
    likely_patients: list[str]
    """Those among them that may be the patient's, the one with the fewest values first."""


def _sheets(path: Path) -> list[Rows]:
    """Read every sheet of a workbook, or a text file once with each delimiter."""
    if path.suffix.lower() != ".xlsx":
        text = read_text(path, manifest.MOST_BYTES)
        return [list(manifest.filled_rows(path, text, each)) for each in manifest.DELIMITERS]
    from openpyxl import load_workbook

    with decoding(path):
        sheets = [sheet.values for sheet in load_workbook(path, data_only=True).worksheets]
    texts = (
        [["" if v is None else str(v).strip() for v in row] for row in rows] for rows in sheets
    )
    return [[(n, cells) for n, cells in enumerate(rows, 1) if any(cells)] for rows in texts]


def _roles(options: Sequence[str]) -> dict[str, str]:
    roles = {}
    for option in options:
        role, _, heading = option.partition("=")
        if role not in ROLES or not heading:
            raise InputError(f"--column {option}: write ROLE=HEADING; {suggest(role, ROLES)}")
        roles[role] = heading
    return roles


def _find_key(path: Path, known: set[str], heading: str | None) -> tuple[Rows, int]:
    """Find the sheet or delimiter, and the column, that name the most images."""
    most, sheet, key, key_cells = 0, Rows(), 0, tuple[str, ...]()
    for rows in _sheets(path):
        for column, cells in enumerate(zip_longest(*(cells for _, cells in rows), fillvalue="")):
            top = map(column_name, cells[: manifest.MOST_TITLE_ROWS])
            if heading and column_name(heading) not in top:
                continue
            count = len({known_ending(cell, known) for cell in cells} - {""})
            if count > most:
                most, sheet, key, key_cells = count, rows, column, cells
            elif count == most and rows is sheet and _differ(cells, key_cells, known):
                cause = f"columns {key + 1} and {column + 1} both name the images"
                raise InputError(f"{path}: {cause}; choose one with --column image=HEADING")
    if not most:
        wanted = f"column named {heading}" if heading else "column"
        raise UnrelatedError(
            f"{path}: no {wanted} holds the images' names, such as {min(known, key=len)}, or "
            "their patients. A spreadsheet may have dropped leading zeros"
        )
    return sheet, key


def _differ(first: Sequence[str], second: Sequence[str], known: set[str]) -> bool:
    """Whether two numeric columns name different images, as a row number and an id may."""
    pairs = zip(first, second, strict=True)
    return any(a != b and (a + b).isdecimal() and {a, b} <= known for a, b in pairs)


def _header(path: Path, rows: Rows, key: int, known: set[str]) -> tuple[int, list[str]]:
    """Find the header: the fullest row above the data that names no image."""
    candidates = []
    for line, cells in rows:
        name = "".join(cells[key : key + 1])
        if known_ending(name, known):
            break
        if not (name and suffix_of(Path(name))) and not re.search(r"\d", name):
            names = [column_name(cell) for cell in cells]
            is_known = any(
                spacings.may_be_spacing(each) or _PATIENT.fullmatch(each) for each in names
            )
            candidates.append(((sum(map(bool, cells)), is_known, line), cells))
    if not candidates:
        raise UnrelatedError(f"{path}: needs a row of headings above its first image")
    rank, cells = max(candidates)
    return rank[-1], cells


def _column(path: Path, header: list[str], heading: str) -> int:
    names = [column_name(cell) for cell in header]
    if names.count(name := column_name(heading)) != 1:
        cause = "is repeated" if name in names else f"is not there; {suggest(heading, header)}"
        raise InputError(f"{path}: the column '{heading}' {cause}")
    return names.index(name)


def _spacing_columns(
    path: Path, header: list[str], roles: dict[str, str], files_have_one: bool
) -> tuple[list[int], str]:
    """The spacing's column, or its row and column pair, and their role."""
    if role := next((role for role in spacings.ROLES if role in roles), ""):
        headings = [] if roles[role] == spacings.NONE else roles[role].split(manifest.AND)
    else:
        headings, role = spacings.find_columns(path, header, files_have_one)
    return [_column(path, header, each) for each in headings], role


def _patient_column(path: Path, header: list[str], roles: dict[str, str]) -> int | None:
    if "patient" in roles:
        return _column(path, header, roles["patient"])
    found = [n for n, cell in enumerate(header) if _PATIENT.fullmatch(column_name(cell))]
    if len(found) > 1:
        raise InputError(
            f"{path}: has several patient columns; choose with --column patient=HEADING"
        )
    return found[0] if found else None


def _require_agreement(
    path: Path, option: str, name: str, row: Row, spacing: Spacing | None
) -> None:
    if row and spacing and not np.allclose(manifest.read_spacing(row[SPACING]), spacing, ROUNDING):
        cause = (
            f"{path}: gives {name} a spacing of {row[SPACING]} mm, but its file says "
            f"{spacing[0]:g} x {spacing[1]:g}"
        )
        raise spacings.conflict(cause, f"take the table's, {join(['--column', option])}")


def join_table(
    path: Path,
    images: Sequence[list[str]],
    file_spacings: Sequence[Spacing | None],
    options: Sequence[str],
    is_partial: bool,
) -> Table:
    """Find each image's row. `images` holds their `names_of`.

    A partial table, such as test.csv, gives an empty row for each image that it does not list.
    """
    roles, known = _roles(options), {name for names in images for name in names}
    rows, key = _find_key(path, known, roles.get("image"))
    start, header = _header(path, rows, key, known)
    spacing, role = _spacing_columns(path, header, roles, all(file_spacings))
    patient = _patient_column(path, header, roles)
    names = [column_name(cell) for cell in header]
    others = {
        f"table_{name}" if name in manifest.OWN_COLUMNS else name.replace("spacing", "step"): number
        for number, name in enumerate(names)
        if name and names.count(name) == 1 and number not in (key, *spacing, patient)
    }
    likely = [name for name in others if _LIKE_PATIENT.search(name)]
    found: dict[str, tuple[int, Row]] = {}
    problems = []
    for line, cells in rows:
        cells = cells + [""] * (len(header) - len(cells))
        if line <= start or not (name := known_ending("".join(cells[key : key + 1]), known)):
            continue
        try:
            if any(cells[len(header) :]):
                raise ValueError("more cells than columns; quote values that hold the delimiter")
            row = {} if patient is None else {"patient": cells[patient]}
            if spacing:
                row[SPACING] = spacings.millimetres([cells[number] for number in spacing], role)
            row |= {name: " ".join(cells[number].split()) for name, number in others.items()}
            if (first := found.setdefault(name, (line, row)))[1] != row:
                raise ValueError(f"'{cells[key]}' is also on line {first[0]}, with other values")
        except ValueError as error:
            problems.append(f"{path}:{line}: {error}")
    chosen = [next((name for name in each if name in found), None) for each in images]
    try:
        refuse_all(path, problems or _unmatched(path, images, chosen, is_partial), MOST_ROWS_LISTED)
    except InputError as error:
        if spacing or patient is not None or likely or any(map(official_split.is_heading, others)):
            raise
        raise UnrelatedError(str(error)) from None
    added = [found[name][1] if name else {} for name in chosen]
    if spacing and role not in roles:
        for aliases, row, in_file in zip(images, added, file_spacings, strict=True):
            _require_agreement(path, f"{role}={header[spacing[0]]}", aliases[0], row, in_file)
    used = [f"{SPACING} from '{header[n]}'" for n in spacing[:1]]
    if patient is not None:
        used.append(f"patient from '{header[patient]}'")
    note = f"Joined {path}: {', '.join([*used, *others]) or 'no further column'}"
    likely.sort(key=lambda name: len({row.get(name) for row in added}))
    headings = {name: header[number] for name, number in others.items()}
    return Table(path, added, note, list(headings.values()), [headings[name] for name in likely])


def stacked(pieces: Sequence[Table]) -> Table:
    """Make one table of partial ones. An image that none of them lists gets empty cells."""
    blank = {name: "" for piece in pieces for row in piece.rows for name in row}
    choices = zip(*(piece.rows for piece in pieces), strict=True)
    rows = [blank | next(filter(None, each), {}) for each in choices]
    return pieces[0]._replace(rows=rows, note=". ".join(piece.note for piece in pieces))


def _unmatched(
    path: Path, images: Sequence[list[str]], chosen: list[str | None], is_partial: bool
) -> list[str]:
    """Report images without a row, and rows that fit two files of the same name."""
    matches = [(names[0], name) for names, name in zip(images, chosen, strict=True)]
    if is_partial:
        matches = [(image, name) for image, name in matches if name]
    stems = Counter(name for image, name in matches if name == image.rpartition("/")[2])
    return [
        f"{path}: has no row for {image}; add one"
        if name is None
        else f"{path}: '{name}' could be {image} or another image; add the folders to the names"
        for image, name in matches
        if name is None or stems[name] > 1
    ]
