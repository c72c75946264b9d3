"""Read and write a manifest: a CSV file with a row for each frame, stack of frames or volume."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from capsbench.data.entries import Entry
from capsbench.data.formats.base import SERIES, is_series, named_file
from capsbench.data.formats.decoders import count_frames, decoder, is_volume
from capsbench.data.labels.annotation import Annotation
from capsbench.data.labels.segments import holds_segments
from capsbench.data.questions import Problem
from capsbench.data.scan import ScanFiles
from capsbench.errors import InputError
from capsbench.files import read_text
from capsbench.geometry import Spacing

FILE_NAME = "manifest.csv"
COLUMNS = ("image", "mask", "patient")
CONTOUR_COLUMNS = ("image", "lumen", "vessel", "patient")
SPACING, FRAME = "spacing_mm", "frame"
OWN_COLUMNS = (*COLUMNS, *CONTOUR_COLUMNS, SPACING, FRAME)
AND, NO_MASK, UNLABELLED = "|", "none", "unlabelled"
"""What separates several files in one cell, and what stands for an empty mask and for none."""
NAMED = ": "
"""What stands between a class's name and its own mask."""
DELIMITERS = ",;\t|"
MOST_BYTES = 100_000_000
MOST_TITLE_ROWS = 20

Row = dict[str, str]


def column_name(text: str) -> str:
    return "_".join(text.lower().split())


def text_of(rows: Sequence[Row]) -> str:
    columns = dict.fromkeys(name for row in rows for name in row)
    writer = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def read_manifest(path: Path, folder: Path, problems: list[Problem]) -> list[Entry]:
    """List the scans of the valid rows, and add the other rows' faults to `problems`.

    Its paths start from `folder`.
    """
    entries = entries_of(_rows(path, problems), folder, problems)
    if not entries and not problems:
        raise InputError(f"{path}: lists no frames below its header")
    return entries


def entries_of(
    rows: Iterable[tuple[str, Row]], folder: Path, problems: list[Problem]
) -> list[Entry]:
    """Turn rows into entries. Each row comes with the place to name in its errors."""
    entries: list[Entry] = []
    places: dict[tuple[Path, int | None], str] = {}
    spellings: dict[str, str] = {}
    frames_in = cache(count_frames)
    for place, row in rows:
        try:
            listed = _entries(row, folder, frames_in)
            for entry in listed:
                image = next((file for file, _ in entry.annotation.slices), entry.files.path)
                first = places.setdefault((image, entry.files.frame), place)
                if first != place:
                    raise ValueError(
                        f"the image is also listed on line {first.rpartition(':')[2]}; "
                        "remove one row"
                    )
            patient = listed[0].patient
            if (other := spellings.setdefault(patient.lower(), patient)) != patient:
                raise ValueError(
                    f"patient '{patient}' and '{other}' differ only in case; spell them the same"
                )
            entries += listed
        except ValueError as error:
            problems.append(f"{place}: {error}")
        except InputError as error:
            problems.append(str(error))
    return _with_slices_joined(entries, problems)


def _with_slices_joined(entries: list[Entry], problems: list[Problem]) -> list[Entry]:
    """Make one entry of the rows for each slice of a series."""
    groups: dict[ScanFiles, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(ScanFiles((entry.files.path,), entry.files.frame), []).append(entry)
    joined = []
    for first, *others in groups.values():
        if any(each.patient != first.patient or not each.annotation.slices for each in others):
            problems.append(f"{first.files}: list it once, or once for each slice with one patient")
        elif first.annotation.slices:
            slices = tuple(pair for each in (first, *others) for pair in each.annotation.slices)
            paths = tuple(path for _, part in slices for path in part.paths)
            joined.append(
                replace(first, annotation=Annotation(paths, slices=slices if paths else ()))
            )
        else:
            joined.append(first)
    return joined


def filled_rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is not empty."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: {error}; is a quote unclosed?") from None


def _rows(path: Path, problems: list[Problem]) -> Iterator[tuple[str, Row]]:
    """Find the header and the delimiter, then yield each row with its 'file:line'."""
    text = read_text(path, MOST_BYTES)
    for delimiter in DELIMITERS:
        header: list[str] = []
        for line, cells in filled_rows(path, text, delimiter):
            names = [column_name(cell) for cell in cells]
            if set(COLUMNS) <= set(names) or set(CONTOUR_COLUMNS) <= set(names):
                if any(names.count(name) > 1 for name in OWN_COLUMNS):
                    raise InputError(f"{path}:{line}: a column is repeated; keep one")
                if SPACING not in names and any("spacing" in name for name in names):
                    raise InputError(f"{path}:{line}: name the spacing's column {SPACING}")
                header = [name if names.count(name) == 1 else "" for name in names]
            elif header and any(cells[len(header) :]):
                cause = "more cells than columns; quote values that hold the delimiter"
                problems.append(f"{path}:{line}: {cause}")
            elif header:
                row = dict(zip(header, cells + [""] * len(header), strict=False))
                yield f"{path}:{line}", row
            elif line > MOST_TITLE_ROWS:
                break
        if header:
            return
    wanted, found = ", ".join(COLUMNS), text.strip().partition("\n")[0][:60]
    raise InputError(f"{path}: needs a header row with the columns {wanted}, but begins {found!r}")


def _entries(row: Row, folder: Path, frames_in: Callable[[Path], int]) -> list[Entry]:
    required = COLUMNS if "mask" in row else CONTOUR_COLUMNS
    if empty := [name for name in required if not row.get(name)]:
        hint = (
            f"; for an empty mask, write {NO_MASK}, and for no mask {UNLABELLED}"
            if empty == ["mask"]
            else ""
        )
        raise ValueError(f"no {' or '.join(empty)} is given{hint}")
    if not all(row[name].isprintable() for name in required):
        raise ValueError("a cell holds a line break or an invisible character; retype it")
    require_whole_id(row["patient"])

    cells = {name: [each.strip() for each in row[name].split(AND)] for name in required[:-1]}
    annotation = _annotation(cells, folder)
    given = [_path(folder, cell) for cell in cells["image"]]
    image, *modalities = images = tuple(map(_usual_path, given))
    if set(images) & set(annotation.paths):
        raise ValueError("the image and the mask are the same file; correct one of the paths")
    spacing = read_spacing(row[SPACING]) if row.get(SPACING) else None
    others = (name for name in row if name and name not in (*required, SPACING, FRAME))
    columns = {name: row[name] for name in others}
    entry = Entry(ScanFiles(images, None, spacing), annotation, row["patient"], columns)

    frame = row.get(FRAME, "")
    if is_series(image) or is_volume(image):
        if frame:
            raise ValueError("the image is a volume, which takes no frame number")
        if (
            given[0].name.endswith(SERIES)
            and not annotation.is_missing
            and all(map(_is_picture, annotation.paths))
        ):
            drawn = named_file(given[0]), annotation
            entry = replace(entry, annotation=Annotation((), slices=(drawn,)))
        return [entry]
    frames = frames_in(image)
    if any(frames_in(path) != frames for path in modalities):
        raise ValueError("the image's files hold different numbers of frames")
    counts = {1}
    if not annotation.is_contours:
        counts = {frames if holds_segments(path) else frames_in(path) for path in annotation.paths}
    if len(counts) > 1:
        raise ValueError("the masks hold different numbers of frames")
    masks = max(counts, default=frames)
    return [
        replace(
            entry,
            files=entry.files._replace(frame=index),
            annotation=replace(annotation, frame=index if masks > 1 else None),
        )
        for index in ([None] if frames == 1 else _frame_indices(frame, frames, masks))
    ]


def _path(folder: Path, cell: str) -> Path:
    return folder / cell.replace("\\", "/")


def _usual_path(path: Path) -> Path:
    return decoder("dicom_series").usual_path(path) if is_series(path) else path


def _is_picture(mask: Path) -> bool:
    return not (holds_segments(mask) or is_volume(mask))


def _annotation(cells: dict[str, list[str]], folder: Path) -> Annotation:
    if {AND.join(each).lower() for each in list(cells.values())[1:]} <= {UNLABELLED, "unlabeled"}:
        return Annotation((), is_missing=True)
    if "mask" not in cells:
        contours = [*cells["lumen"], *cells["vessel"]]
        if len(contours) != 2:
            raise ValueError("give exactly one contour file under lumen, and one under vessel")
        return Annotation(tuple(_path(folder, cell) for cell in contours), is_contours=True)
    if AND.join(cells["mask"]).lower() == NO_MASK:
        return Annotation(())
    if not all(NAMED in cell for cell in cells["mask"]):
        return Annotation(tuple(_usual_path(_path(folder, cell)) for cell in cells["mask"]))
    names, files = zip(*(cell.split(NAMED, 1) for cell in cells["mask"]), strict=True)
    return Annotation(tuple(_usual_path(_path(folder, file)) for file in files), names=names)


def require_whole_id(patient: str) -> None:
    if re.fullmatch(r"\d[.,]\d+E\+\d+", patient):
        raise ValueError(f"a spreadsheet has rounded the patient to {patient}; keep ids as text")


def _frame_indices(frame: str, frames: int, masks: int) -> list[int | None]:
    if masks not in (1, frames):
        raise ValueError(f"the image holds {frames} frame(s), but the mask holds {masks}")
    if not frame and masks == frames:
        return [*range(frames)]
    if not (frame.isdecimal() and 1 <= int(frame) <= frames):
        raise ValueError(
            f"the image holds several frames; give the mask's number, from 1 to {frames}, in a "
            f"column named {FRAME}, or a stack of {frames} masks. If they are channels, save them "
            "on the last axis"
        )
    return [int(frame) - 1]


def read_spacing(text: str) -> Spacing:
    """Parse a spacing, written as one size or as 'ROW x COLUMN'."""
    try:
        sizes = tuple(float(part.replace(",", ".")) for part in text.lower().split("x"))
        if len(sizes) <= 2 and "_" not in text and all(0 < size < 1000 for size in sizes):
            return sizes[0], sizes[-1]
    except ValueError:
        pass
    raise ValueError(f"{SPACING} must be one number above 0, or ROW x COLUMN, not {text!r}")
