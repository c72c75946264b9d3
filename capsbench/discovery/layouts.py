"""Tell images from masks by their paths, and match each mask to its image."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import reduce
from operator import and_
from pathlib import Path

from capsbench.data.naming import (
    IMAGE_WORD,
    Words,
    differing_words,
    file_stem,
    shortened_stems,
    words,
)
from capsbench.discovery.official_split import part_of

_FILLER = re.compile(r"sets?|data|dataset|inputs?|raw|original|png|jpe?g|tiff?|dcm|dicom|nifti")

Keys = dict[Path, list[Hashable]]
"""For each file, what it is matched by, the most exact first."""


def match(images: Sequence[Path], masks: Sequence[Path]) -> dict[Path, list[Path]]:
    """For each mask, list the images that it may belong to. Paths are relative to the data."""
    places = _places(images, masks)
    best: dict[Path, list[Path]] = {}
    for image_keys, mask_keys in _rules(images, masks, places):
        by_key: dict[Hashable, list[Path]] = {}
        for image, keys in image_keys.items():
            for key in keys:
                by_key.setdefault((places[image], key), []).append(image)
        found = {
            mask: next(filter(None, (by_key.get((places[mask], key)) for key in keys)), [])
            for mask, keys in mask_keys.items()
        }
        # A looser rule must do much better.
        if not best or _paired(found) > 2 * _paired(best):
            best = found
    return best


def _paired(found: dict[Path, list[Path]]) -> int:
    return len({images[0] for images in found.values() if len(images) == 1})


def _places(images: Sequence[Path], masks: Sequence[Path]) -> dict[Path, Words]:
    """The words of each file's folders that vary among both images and masks, such as a case."""
    own: dict[Path, list[str]] = {}
    for files in (images, masks):
        folders = {folder: words(str(folder)) for folder in {path.parent for path in files}}
        # Counted, since a word that all have may come again as a case's number, as in set1.1.
        common = reduce(and_, map(Counter, folders.values())) if folders else Counter()
        varying = {key: [*(Counter(each) - common).elements()] for key, each in folders.items()}
        own |= {path: varying[path.parent] for path in files}
    shared = set.intersection(*({w for p in files for w in own[p]} for files in (images, masks)))
    return {path: tuple(word for word in each if word in shared) for path, each in own.items()}


def _rules(
    images: Sequence[Path], masks: Sequence[Path], places: dict[Path, Words]
) -> Iterator[tuple[Keys, Keys]]:
    """The images' keys and the masks' keys, by each rule from the strictest to the loosest."""
    stems = {path: file_stem(path).lower() for path in places}
    # A mask has its image's name, perhaps with an extra ending.
    yield (
        {p: [stems[p]] for p in images},
        {p: [stems[p], *shortened_stems(stems[p])] for p in masks},
    )
    image_words, mask_words = ({p: words(file_stem(p)) for p in side} for side in (images, masks))
    yield _varying_parts(image_words), _varying_parts(mask_words)
    yield _without_marks(image_words, mask_words), _without_marks(mask_words, image_words, True)
    # A mask is named after one of its image's folders.
    yield (
        {p: [*map(str.lower, p.parent.parts)] for p in images},
        {p: [stems[p], *shortened_stems(stems[p])] for p in masks},
    )
    # A mask is alone in a folder with its image.
    is_one_case = len(images) == len(masks) == 1 and masks[0].parent in images[0].parents
    yield {p: [None] for p in images if places[p] or is_one_case}, {p: [None] for p in masks}


def _varying_parts(names: dict[Path, Words]) -> Keys:
    parts = differing_words(list(names.values()))
    # Numbers count by their value, however many zeros lead them.
    parts = [tuple(word.lstrip("0") for word in part) for part in parts]
    return {path: [part] if part else [] for path, part in zip(names, parts, strict=True)}


def _without_marks(
    names: dict[Path, Words], others: dict[Path, Words], are_masks: bool = False
) -> Keys:
    """Drop the words that the other names lack, if they are frequent or name a split."""
    foreign = {word for name in others.values() for word in name}
    counts = Counter(word for name in names.values() for word in set(name) - foreign)
    marks = {
        word
        for word, count in counts.items()
        if count == len(names)
        or part_of(word)
        or (count > max(1, len(names) / 4) and not word.isdecimal())
    }
    keys: Keys = {}
    for path, name in names.items():
        rest = tuple(word for word in name if word not in marks)
        # The 1 of 'manual1' belongs to that word.
        is_numbered = are_masks and len(name) > 2 and name[-2] in marks and name[-1] not in marks
        keys[path] = [key for key in (rest, rest[:-1] if is_numbered else ()) if key]
    return keys


def layout_folders(names: Iterable[str]) -> set[str]:
    """The folders in these paths that name a split or a file type, not a patient."""

    def is_plain(word: str) -> bool:
        return bool(part_of(word) or IMAGE_WORD.fullmatch(word) or _FILLER.fullmatch(word))

    folders = {folder for name in names for folder in name.split("/")[:-1]}
    found = {
        f for f in folders if re.fullmatch(r"(?i)fold.?\d+", f) or all(map(is_plain, words(f)))
    }
    # One 'Task1_Training' is a split, but train_01, train_02 and so on are cases.
    parts = {folder: part for folder in folders - found if (part := part_of(folder))}
    return found.union(parts) if len(set(parts.values())) == len(parts) else found


def patterns(files: Iterable[Path]) -> dict[str, list[Path]]:
    """Group files by glob pattern, with * in place of their numbers or else their names."""
    files = list(files)

    def numbered(path: Path) -> str:
        text = re.sub(r"[][*?]", "?", path.as_posix())
        # After the case's number, a digit that ends a word is part of it, as in t1.
        return re.sub(r"\d{2,}|(?<![A-Za-z])\d", "*", re.sub(r"\d+", "*", text, count=1))

    for glob in (numbered, lambda path: (path.parent / f"*{path.suffix}").as_posix()):
        groups: dict[str, list[Path]] = {}
        for path in files:
            groups.setdefault(glob(path), []).append(path)
        if len(groups) <= max(2, len(files) / 2):
            break
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))
