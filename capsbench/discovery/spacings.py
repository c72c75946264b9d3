"""Tell which of a table's columns hold the pixel's size, and read them."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from shlex import join

from capsbench.data import manifest
from capsbench.data.questions import Question

MILLIMETRES = {"mm": Decimal(1), "cm": Decimal(10), "um": Decimal("0.001")}
ROLES = tuple(f"{kind}_{unit}" for kind in ("spacing", "pixels_per") for unit in MILLIMETRES)
NONE = "none"
NO_COLUMN = f"--column spacing_mm={NONE}"
_UNIT = r"(?<![a-z])(mm|cm|[uµμ]m|micron)"
_INVERSE = re.compile(rf"(/|\bper\b) *{_UNIT}|{_UNIT} *\^?(-1|⁻¹)")
_CANDIDATE = re.compile(
    r"spacing|(pixel|px|voxel).?(size|width|height|length)|resolution|m.?(per|/).?p"
    r"|(px|pixels?|dots) *(per|/) *.m"
)
_OTHER_SIZE = re.compile(r"slice|thick|tempor|time|frame|\b(z|dpi|ppi|inch)\b")
_PLAIN = re.compile(
    r"(pixels?|px|voxel|size|spacing|resolution|image|in|plane|per|xy|mm|cm|[uµμ]m|microns?|\W)+"
)
_ROWS = re.compile(r"height|length|\b(y|rows?)\b")


def _text(heading: str) -> str:
    return heading.lower().replace("_", " ")


def may_be_spacing(heading: str) -> bool:
    return bool(_CANDIDATE.search(_text(heading))) and not _OTHER_SIZE.search(_text(heading))


def find_columns(path: Path, header: Sequence[str], files_have_one: bool) -> tuple[list[str], str]:
    """Find the spacing's column and role, or ask."""
    if not (found := list(filter(may_be_spacing, header))):
        return [], ROLES[0]
    text = _text(found[0])
    named = re.search(_UNIT, text)
    unit = named[1] if named else "mm"
    if unit not in MILLIMETRES:
        unit = "um"
    role, headings, effect = f"spacing_{unit}", found[0], f"read it as a pixel's side in {unit}"
    if found[1:]:
        cause, effect = f"the spacing may be in {' or '.join(found)}", "take the first"
        rows = [each for each in found if _ROWS.search(_text(each))]
        if len(found) == 2 and len(rows) == 1:
            headings = manifest.AND.join(sorted(found, key=lambda each: each not in rows))
            effect = "take them as a pixel's height and width"
    elif not named:
        cause = f"'{found[0]}' does not say that it is a length, or in which unit"
    elif _INVERSE.search(text):
        cause = f"'{found[0]}' counts pixels per length, and is not a pixel's size"
    elif _PLAIN.fullmatch(text):
        return found, role
    else:
        cause = f"'{found[0]}' may not be the size of a pixel on both sides"
    if _INVERSE.search(text):
        role, effect = f"pixels_per_{unit}", f"read it as pixels per {unit}"
    option, roles = join(["--column", f"{role}={headings}"]), f"the roles are {', '.join(ROLES)}"
    if files_have_one:
        raise conflict(f"{path}: {cause}", f"{effect}, {option}")
    raise Question(
        f"{path}: {cause}", option, effect, f"{roles}; to use no spacing column, give {NO_COLUMN}"
    )


def conflict(cause: str, otherwise: str) -> Question:
    """Ask whether the table or the files' headers give the spacing."""
    return Question(cause, NO_COLUMN, "keep the files' own spacing", f"to {otherwise}")


def millimetres(cells: list[str], role: str) -> str:
    kind, _, unit = role.rpartition("_")
    text = " x ".join(re.sub(rf"\s*{unit}$", "", cell) for cell in cells)
    numbers = (size if kind == "spacing" else 1 / size for size in manifest.read_spacing(text))
    sizes = (Decimal(repr(size)) * MILLIMETRES[unit] for size in numbers)
    return " x ".join(dict.fromkeys(f"{size.normalize():f}" for size in sizes))
