"""Read a manifest: a CSV file with the columns image, mask, patient and optionally spacing_mm."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from capsbench.data.frames import Entry
from capsbench.errors import InputError, refuse_all
from capsbench.files import read_text

FILE_NAME = "manifest.csv"
REQUIRED = ("image", "mask", "patient")
SPACING = "spacing_mm"
MOST_BYTES = 100_000_000
MOST_TITLE_ROWS = 20


def read_manifest(path: Path) -> list[Entry]:
    entries, problems = [], []
    image_lines: dict[Path, int] = {}
    spellings: dict[str, str] = {}
    for line, header, cells in _rows(path):
        try:
            entry = _entry(header, cells, path.parent)
            if (first := image_lines.setdefault(entry.image, line)) != line:
                raise ValueError(f"the image is also listed on line {first}")
            if (
                other := spellings.setdefault(entry.patient.lower(), entry.patient)
            ) != entry.patient:
                raise ValueError(f"patient '{entry.patient}' and '{other}' differ only in case")
            entries.append(entry)
        except ValueError as error:
            problems.append(f"{path}:{line}: {error}")
    refuse_all(path, problems)
    if not entries:
        raise InputError(f"{path}: lists no frames below its header")
    return entries


def _rows(path: Path) -> Iterator[tuple[int, list[str], list[str]]]:
    """Each filled row below the header, which also shows what the delimiter is."""
    text = read_text(path, MOST_BYTES)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        header: list[str] = []
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                names = ["_".join(cell.lower().split()) for cell in cells]
                if set(REQUIRED) <= set(names):
                    if any(names.count(name) > 1 for name in (*REQUIRED, SPACING)):
                        raise InputError(f"{path}:{reader.line_num}: a column is repeated")
                    if SPACING not in names and any("spacing" in name for name in names):
                        raise InputError(
                            f"{path}:{reader.line_num}: name the spacing's column {SPACING}"
                        )
                    header = names
                elif header and any(cells):
                    yield reader.line_num, header, cells
                elif not header and reader.line_num > MOST_TITLE_ROWS:
                    break
        except csv.Error as error:
            raise InputError(f"{path}:{reader.line_num}: {error}; is a quote unclosed?") from None
        if header:
            return
    wanted, found = ", ".join(REQUIRED), text.strip().partition("\n")[0][:60]
    raise InputError(f"{path}: needs a header row with the columns {wanted}, but begins {found!r}")


def _entry(header: list[str], cells: list[str], folder: Path) -> Entry:
    if any(cells[len(header) :]):
        raise ValueError("more cells than columns; quote values that hold the delimiter")
    row = dict(zip(header, cells, strict=False))
    if empty := [name for name in REQUIRED if not row.get(name)]:
        raise ValueError(f"no {' or '.join(empty)} is given")
    if not all(row[name].isprintable() for name in REQUIRED):
        raise ValueError("a cell holds a line break or an invisible character")
    image, mask = (folder / row[name].replace("\\", "/") for name in ("image", "mask"))
    if image == mask:
        raise ValueError("the image and the mask are the same file")
    spacing = _spacing(row[SPACING]) if row.get(SPACING) else None
    return Entry(image, (mask,), row["patient"], (spacing, spacing) if spacing else None)


def _spacing(text: str) -> float:
    try:
        if 0 < (spacing := float(text.replace(",", "."))) < 1000:
            return spacing
    except ValueError:
        pass
    raise ValueError(f"{SPACING} must be one number above 0, not {text!r}")
