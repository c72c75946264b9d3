"""Tell images from masks by their paths, and match each mask to its image."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from capsbench.data.naming import (
    IMAGE_WORD,
    Words,
    common_words,
    differing_words,
    file_stem,
    shortened_stems,
    words,
)
from capsbench.data.splits.folds import PARTS

_PARTS = PARTS | {"tr": "train", "ts": "test"}
_FILLER = re.compile(r"sets?|data|dataset|inputs?|raw|original|png|jpe?g|tiff?|dcm|dicom|nifti")


def _own_words(ours: Iterable[Words], theirs: Iterable[Words]) -> set[str]:
    """The words that are frequent in `ours` and absent from `theirs`."""
    ours, others = list(ours), {word for each in theirs for word in each}
    counts = Counter(word for each in ours for word in set(each) if word not in others)
    return {
        word
        for word, count in counts.items()
        if count == len(ours) or (count > 0.25 * len(ours) and count > 1 and not word.isdecimal())
    }


def match(images: Sequence[Path], masks: Sequence[Path]) -> dict[Path, list[Path]]:
    """For each mask, list the images that it may belong to. Paths are relative to the data."""
    folders = [{path: words(str(path.parent)) for path in side} for side in (images, masks)]
    vocabulary = set.intersection(*({w for each in f.values() for w in each} for f in folders))
    vocabulary -= common_words(folders[0].values()) | common_words(folders[1].values())

    def place(path: Path) -> Words:
        return tuple(word for word in words(str(path.parent)) if word in vocabulary)

    names = [{path: words(file_stem(path)) for path in side} for side in (images, masks)]
    marks = [_own_words(names[n].values(), names[1 - n].values()) for n in (0, 1)]

    def without_marks(path: Path, side: int) -> list[object]:
        own = names[side][path]
        kept = tuple(word for word in own if word not in marks[side])
        # The 1 of 'manual1' belongs to that word.
        is_numbered = side and len(own) > 2 and own[-2] in marks[side]
        return [kept, kept[:-1]] if is_numbered and own[-1] not in marks[side] else [kept]

    middles = [dict(zip(own, differing_words(list(own.values())), strict=True)) for own in names]

    def middle(path: Path, side: int) -> list[object]:
        return [own] if (own := middles[side][path]) else []

    def named(path: Path, side: int) -> list[object]:
        stem = file_stem(path).lower()
        return [stem, *shortened_stems(stem)] if side else [stem]

    best: dict[Path, list[Path]] = {}
    # By the image's whole name; by what varies in both names; and by the folder alone.
    for keys in (named, middle, without_marks, lambda path, side: [None] * bool(place(path))):
        by_key: dict[object, list[Path]] = {}
        for image in images:
            for key in keys(image, 0):
                by_key.setdefault((place(image), key), []).append(image)
        found = {
            mask: next(filter(None, (by_key.get((place(mask), key)) for key in keys(mask, 1))), [])
            for mask in masks
        }
        if not best or _paired(found) > 2 * _paired(best):
            best = found
    return best


def _paired(found: dict[Path, list[Path]]) -> int:
    return len({images[0] for images in found.values() if len(images) == 1})


def split_part(image: Path) -> str | None:
    """The split that one of the image's folders is named for: train, validation or test."""
    return _part(str(image.parent))


def _part(text: str) -> str | None:
    return next((_PARTS[word] for word in words(text)[::-1] if word in _PARTS), None)


def layout_folders(names: Iterable[str]) -> set[str]:
    """The folders in these paths that name a split or a file type, not a patient."""

    def is_plain(word: str) -> bool:
        return word in _PARTS or bool(IMAGE_WORD.fullmatch(word) or _FILLER.fullmatch(word))

    folders = {folder for name in names for folder in name.split("/")[:-1]}
    found = {
        f for f in folders if re.fullmatch(r"(?i)fold.?\d+", f) or all(map(is_plain, words(f)))
    }
    # One 'Task1_Training' is a split, but train_01, train_02 and so on are cases.
    parts = {folder: part for folder in folders - found if (part := _part(folder))}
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
