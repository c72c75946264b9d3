"""Join a table of spacings, patients or other facts to the images, as its authors saved it."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from shlex import join
from typing import NamedTuple

import numpy as np

from capsbench.data import manifest
from capsbench.data.formats.base import decoding
from capsbench.data.formats.decoders import suffix_of, without_suffix
from capsbench.data.manifest import SPACING, Row, column_name
from capsbench.discovery import spacings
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


class Joined(NamedTuple):
    rows: list[Row]
    """The new columns of each image."""
    note: str
    headings: list[str]
    """The headings of the columns without a role."""
    likely_patients: list[str]
    """Those among them that may be the patient's, the one with the fewest values first."""


def _readings(path: Path) -> list[Rows]:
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


def _key(name: str) -> str:
    path = PurePosixPath(name.replace("\\", "/").lower())
    return str(without_suffix(Path(path)).as_posix()) if path.name else ""


def names_of(image: Path, *others: str) -> list[str]:
    """The names that a table may use for an image, the most exact first."""
    parts = _key(image.as_posix()).split("/")
    tails = ["/".join(parts[depth:]) for depth in range(len(parts))]
    return [*tails, tails[-1].removesuffix("_0000"), *map(_key, filter(None, others))]


def _cell_key(cell: str, known: set[str]) -> str:
    """The known name that a cell ends in, ignoring any leading folders, or an empty string."""
    parts = _key(cell).split("/")
    tails = ("/".join(parts[depth:]) for depth in range(len(parts)))
    return next((tail for tail in tails if tail in known), "")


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
    best: tuple[int, Rows, int] = 0, [], 0
    for rows in _readings(path):
        found: dict[int, set[str]] = {}
        for _, cells in rows:
            for column, cell in enumerate(cells):
                found.setdefault(column, set()).add(_cell_key(cell, known))
        for column, keys in found.items():
            top = (c[column] for _, c in rows[: manifest.MOST_TITLE_ROWS] if c[column:])
            is_allowed = heading is None or column_name(heading) in map(column_name, top)
            count = len(keys - {""}) * is_allowed
            if count > best[0]:
                best = count, rows, column
            elif count == best[0] and rows is best[1] and _differ(rows, column, best[2], known):
                cause = f"columns {best[2] + 1} and {column + 1} both name the images"
                raise InputError(f"{path}: {cause}; choose one with --column image=HEADING")
    if not best[0]:
        raise UnrelatedError(
            f"{path}: no column{f' named {heading}' * bool(heading)} holds the images' names, "
            f"such as {min(known, key=len)}, or their patients. A spreadsheet may have dropped "
            "leading zeros"
        )
    return best[1:]


def _differ(rows: Rows, first: int, second: int, known: set[str]) -> bool:
    """Whether two numeric columns name different images, as a row number and an id may."""
    pairs = ((c[first], c[second]) for _, c in rows if len(c) > max(first, second))
    return any(a != b and (a + b).isdecimal() and {a, b} <= known for a, b in pairs)


def _header(path: Path, rows: Rows, key: int, known: set[str]) -> tuple[int, list[str]]:
    """Find the header: the fullest row above the data that names no image."""
    candidates = []
    for line, cells in rows:
        name = "".join(cells[key : key + 1])
        if _cell_key(name, known):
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
    path: Path, header: list[str], roles: dict[str, str], has_own: bool
) -> tuple[list[int], str]:
    """The spacing's column, or its row and column pair, and their role."""
    if role := next((role for role in spacings.ROLES if role in roles), ""):
        headings = [] if roles[role] == spacings.NONE else roles[role].split(manifest.AND)
    else:
        headings, role = spacings.find_columns(path, header, has_own)
    return [_column(path, header, each) for each in headings], role


def _require_agreement(
    path: Path,
    option: str,
    rows: Sequence[Row],
    images: Sequence[list[str]],
    own: Sequence[Spacing | None],
) -> None:
    for row, names, spacing in zip(rows, images, own, strict=True):
        if spacing and not np.allclose(manifest.read_spacing(row[SPACING]), spacing, ROUNDING):
            cause = (
                f"{path}: gives {names[0]} a spacing of {row[SPACING]} mm, but its file says "
                f"{spacing[0]:g} x {spacing[1]:g}"
            )
            raise spacings.keep_own(cause, f"take the table's, {join(['--column', option])}")


def join_table(
    path: Path, images: Sequence[list[str]], own: Sequence[Spacing | None], options: Sequence[str]
) -> Joined:
    """Find each image's row. `images` holds their `names_of`, and `own` their spacing."""
    roles, known = _roles(options), {name for names in images for name in names}
    rows, key = _find_key(path, known, roles.get("image"))
    start, header = _header(path, rows, key, known)
    spacing, role = _spacing_columns(path, header, roles, all(own))
    patients = [n for n, cell in enumerate(header) if _PATIENT.fullmatch(column_name(cell))]
    if "patient" in roles:
        patients = [_column(path, header, roles["patient"])]
    elif len(patients) > 1:
        raise InputError(
            f"{path}: has several patient columns; choose with --column patient=HEADING"
        )
    names = [column_name(cell) for cell in header]
    others = {
        f"table_{name}" if name in manifest.OWN_COLUMNS else name.replace("spacing", "step"): number
        for number, name in enumerate(names)
        if name and names.count(name) == 1 and number not in (key, *spacing, *patients)
    }
    likely = [name for name in others if _LIKE_PATIENT.search(name)]
    found: dict[str, tuple[int, Row]] = {}
    problems = []
    for line, cells in rows:
        cells = cells + [""] * (len(header) - len(cells))
        if line <= start or not (name := _cell_key("".join(cells[key : key + 1]), known)):
            continue
        try:
            if any(cells[len(header) :]):
                raise ValueError("more cells than columns; quote values that hold the delimiter")
            row = {"patient": cells[patients[0]]} if patients else {}
            if spacing:
                row[SPACING] = spacings.millimetres([cells[number] for number in spacing], role)
            row |= {name: " ".join(cells[number].split()) for name, number in others.items()}
            if (first := found.setdefault(name, (line, row)))[1] != row:
                raise ValueError(f"'{cells[key]}' is also on line {first[0]}, with other values")
        except ValueError as error:
            problems.append(f"{path}:{line}: {error}")
    chosen = [next((name for name in each if name in found), None) for each in images]
    try:
        refuse_all(path, problems or _unmatched(path, images, chosen), MOST_ROWS_LISTED)
    except InputError as error:
        raise error if spacing or patients or likely else UnrelatedError(str(error)) from None
    added = [found[str(name)][1] for name in chosen]
    if spacing and role not in roles:
        _require_agreement(path, f"{role}={header[spacing[0]]}", added, images, own)
    used = [f"{SPACING} from '{header[n]}'" for n in spacing[:1]]
    used += [f"patient from '{header[n]}'" for n in patients]
    note = f"Joined {path}: {', '.join([*used, *others]) or 'no further column'}"
    likely.sort(key=lambda name: len({row[name] for row in added}))
    headings = {name: header[number] for name, number in others.items()}
    return Joined(added, note, list(headings.values()), [headings[name] for name in likely])


def _unmatched(path: Path, images: Sequence[list[str]], chosen: list[str | None]) -> list[str]:
    """Report images without a row, and rows that fit two files of the same name."""
    stems = Counter(
        name for own, name in zip(images, chosen, strict=True) if name == own[0].rpartition("/")[2]
    )
    return [
        f"{path}: has no row for {own[0]}; add one"
        if name is None
        else f"{path}: '{name}' could be {own[0]} or another image; add the folders to the names"
        for own, name in zip(images, chosen, strict=True)
        if name is None or stems[name] > 1
    ]
