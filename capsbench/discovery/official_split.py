"""Find the split that a dataset's authors made: in a table, in the files' paths, or in lists."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from shlex import join

from capsbench.data import manifest
from capsbench.data.naming import known_ending, words
from capsbench.errors import InputError
from capsbench.files import read_text

COLUMN, NNUNET_FOLDS = "split", "splits_final.json"
_HEADINGS = {"split", "set", "subset", "partition"}
_SPELLINGS = {
    "test": "test|testing|eval|evaluation|holdout|ts",
    "validation": "val|valid|validation|dev",
    "train": "train|training|tr",
}
_PARTS = {
    part: re.compile(rf"({spellings})(sets?|data|dataset|images?|imgs?)?")
    for part, spellings in _SPELLINGS.items()
}
_LIST_WORD = re.compile(r"lists?|ids?|files?|names?|cases|patients|split|set|data|images?")

Parts = list[str | None]
"""For each image: train, validation, test, a fold's number, or None if it is not marked."""


def part_of(text: str) -> str | None:
    """The part that a name such as Test_Set or imagesTr stands for, if it names just one."""
    found = [part for part, pattern in _PARTS.items() if any(map(pattern.fullmatch, words(text)))]
    return found[0] if len(found) == 1 else None


def is_in_test_folder(path: Path) -> bool:
    return "test" in map(part_of, path.parent.parts)


def is_heading(name: str) -> bool:
    return not _HEADINGS.isdisjoint(words(name))


def by_table(path: Path, rows: Sequence[manifest.Row]) -> Parts:
    """From a column with a heading such as 'subset', or else from one that holds only parts."""
    for name in sorted(rows[0], key=lambda name: not is_heading(name)):
        parts = [part_of(row[name]) for row in rows]
        is_split = any(parts) if is_heading(name) else all(parts)
        if is_split:
            unknown = {row[name] for row in rows if row[name] and not part_of(row[name])}
            if unknown:
                raise InputError(
                    f"{path}: the column '{name}' holds '{min(unknown)}'; write train, validation "
                    "or test there, or rename the column if it is not a split"
                )
            if filled(parts):
                return parts
    return []


def by_names(names: Sequence[Iterable[str]]) -> Parts:
    """From the names of each image's folders or files. A name that all have tells nothing."""
    shared = set.intersection(*map(set, names))
    marks = ({part_of(name) for name in each if name not in shared} for each in names)
    return [next((part for part in _PARTS if part in found), None) for found in marks]


def by_file_names(images: Sequence[Path]) -> Parts:
    # In a file's name, a short word such as 'ts' may as well be someone's initials.
    return by_names([[word for word in words(image.name) if len(word) > 2] for image in images])


def is_list(path: Path) -> bool:
    """Whether a file is named like test.txt. Not so test_pixel_sizes.csv, which is a table."""
    if path.suffix.lower() in (".csv", ".tsv"):
        if not all(part_of(word) or _LIST_WORD.fullmatch(word) for word in words(path.stem)):
            return False
    elif path.suffix.lower() not in (".txt", ".list", ".lst"):
        return False
    return part_of(path.stem) is not None


def by_lists(folder: Path, lists: Sequence[Path], images: Sequence[list[str]]) -> Parts:
    """From files that name an image or a patient on each line. `images` holds each one's names."""
    known = {name for names in images for name in names}
    listed: dict[str, dict[str | None, Path]] = {name: {} for name in known}
    for path in lists:
        part = part_of(path.stem)
        for line in read_text(folder / path, manifest.MOST_BYTES).splitlines():
            cells = [*re.split(r"[,;\t]", line), *line.split()]
            endings = (known_ending(cell.strip("\"' "), known) for cell in cells)
            if name := next(filter(None, endings), ""):
                listed[name][part] = path
    parts: Parts = []
    for names in images:
        found = {part: path for name in names for part, path in listed[name].items()}
        if "test" in found and len(found) > 1:
            raise InputError(
                f"{folder}: {names[0]} is listed in {' and '.join(map(str, found.values()))}; "
                "correct the lists, or leave those that do not apply out with an option such as "
                f"{join(['--exclude', found['test'].as_posix()])}"
            )
        # Lists for cross-validation have each image in both training and validation.
        parts.append("train" if "train" in found else next(iter(found), None))
    return parts


def by_nnunet_folds(folder: Path, images: Sequence[list[str]]) -> Parts:
    """The number of the fold that validates each image, from nnU-Net's splits_final.json."""
    preprocessed = folder.resolve().parent.parent / "nnUNet_preprocessed" / folder.resolve().name
    places = folder / NNUNET_FOLDS, preprocessed / NNUNET_FOLDS
    if not (path := next(filter(Path.is_file, places), None)):
        return []
    try:
        folds = [set(map(str.lower, each["val"])) for each in json.loads(read_text(path, 10**8))]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path}: must be a list of folds, each with 'train' and 'val'") from None
    parts: Parts = []
    for names in images:
        numbers = [str(n) for n, fold in enumerate(folds) if not fold.isdisjoint(names)]
        if len(numbers) > 1:
            raise InputError(f"{path}: has {names[0]} under 'val' of several folds; keep it in one")
        part = next(iter(numbers), None)
        parts.append("validation" if part and len(folds) == 1 else part)
    return parts


def filled(parts: Parts) -> list[str]:
    """Unmarked images are for training. Empty if all images are then in one part."""
    whole = [part or "train" for part in parts]
    return whole if len(set(whole)) > 1 else []
