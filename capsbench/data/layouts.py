"""Tell images from masks by their paths, and match each mask to its image."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from capsbench.data.images import without_suffix
from capsbench.data.splits import PARTS

_MASK_WORD = re.compile(
    r"masks?|labels?|gts?|segs?|segm|segmentations?|annotations?|anno|manual|truth|groundtruths?"
    r"|contours?|lum"
)
_IMAGE_WORD = re.compile(r"images?|imgs?|imaging|scans?|frames?|volumes?")

_PARTS = PARTS | {"tr": "train", "ts": "test"}
_FILLER = re.compile(r"sets?|data|dataset|inputs?|raw|original|png|jpe?g|tiff?|dcm|dicom|nifti")

Words = tuple[str, ...]


@lru_cache(maxsize=1024)
def words(text: str) -> Words:
    """Runs of letters and of digits: 'labelsTr/p01_gt' gives labels, tr, p, 01 and gt."""
    return tuple(re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower()))


def _stem(path: Path) -> str:
    return path.stem.removeprefix("lum_") if path.suffix == ".txt" else without_suffix(path).name


def _named_like_masks(files: Sequence[Path], ignored: set[str]) -> Iterator[set[Path]]:
    """By folder name, by a word such as 'mask' that is not `ignored`, and by a suffix."""

    def is_of_masks(folder: str) -> bool:
        own = words(folder)
        return any(map(_MASK_WORD.fullmatch, own)) and not {"and", "with", "without", "no"} & {*own}

    def is_in_mask_folder(path: Path) -> bool:
        # The innermost folder that says what it holds.
        for folder in path.parent.parts[::-1]:
            if is_of_masks(folder) or any(map(_IMAGE_WORD.fullmatch, words(folder))):
                return is_of_masks(folder)
        return False

    stems = {path.with_name(_stem(path)) for path in files}
    tests: list[Callable[[Path], bool]] = [
        is_in_mask_folder,
        lambda path: any(map(_MASK_WORD.fullmatch, set(words(path.name)) - ignored)),
        lambda path: any(path.with_name(each) in stems for each in _shortened(_stem(path))),
    ]
    return (set(filter(test, files)) for test in tests)


def masks_among(files: Sequence[Path]) -> set[Path]:
    """Pick the masks, by the first rule that tells some of the files from the others."""
    shared = _in_all(words(path.name) for path in files)
    picks = _named_like_masks(files, shared)
    return next((found for found in picks if 0 < len(found) < len(files)), set())


def possible_masks(files: Sequence[Path]) -> set[Path]:
    """The files that any rule would pick."""
    return set().union(*_named_like_masks(files, set()))


def _in_all(lists: Iterable[Words]) -> set[str]:
    sets = [set(each) for each in lists]
    return set.intersection(*sets) if sets else set()


def _shortened(stem: str) -> list[str]:
    """The stem with each trailing part removed in turn, longest result first."""
    cuts = re.finditer(r"[\s_.-]+(?=[^\W\d_])|(?<=[\d)])(?=[^\W\d_]{2})", stem)
    return [stem[: cut.start()] for cut in cuts if cut.start()][::-1]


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
    vocabulary -= _in_all(folders[0].values()) | _in_all(folders[1].values())

    def place(path: Path) -> Words:
        return tuple(word for word in words(str(path.parent)) if word in vocabulary)

    names = [{path: words(_stem(path)) for path in side} for side in (images, masks)]
    marks = [_own_words(names[n].values(), names[1 - n].values()) for n in (0, 1)]

    def without_marks(path: Path, side: int) -> list[object]:
        own = names[side][path]
        kept = tuple(word for word in own if word not in marks[side])
        # The 1 of 'manual1' belongs to that word.
        is_numbered = side and len(own) > 2 and own[-2] in marks[side]
        return [kept, kept[:-1]] if is_numbered and own[-1] not in marks[side] else [kept]

    middles = [dict(zip(own, _differing(list(own.values())), strict=True)) for own in names]

    def middle(path: Path, side: int) -> list[object]:
        return [own] if (own := middles[side][path]) else []

    def named(path: Path, side: int) -> list[object]:
        stem = _stem(path).lower()
        return [stem, *_shortened(stem)] if side else [stem]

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
        return word in _PARTS or bool(_IMAGE_WORD.fullmatch(word) or _FILLER.fullmatch(word))

    folders = {folder for name in names for folder in name.split("/")[:-1]}
    found = {
        f for f in folders if re.fullmatch(r"(?i)fold.?\d+", f) or all(map(is_plain, words(f)))
    }
    # One 'Task1_Training' is a split, but train_01, train_02 and so on are cases.
    parts = {folder: part for folder in folders - found if (part := _part(folder))}
    return found.union(parts) if len(set(parts.values())) == len(parts) else found


def modality_marks(files: Sequence[Path]) -> tuple[str, ...]:
    """The part of each file's path that differs from the others', such as t1, t2 and flair."""
    parts = [tuple(re.split(r"([\W_])", path.as_posix())) for path in files]
    return tuple(map("".join, _differing(parts))) if files[1:] else ()


def _differing(lists: list[Words]) -> list[Words]:
    """Remove the beginning and the ending that all the lists share."""
    for _ in range(2):
        shared = list(takewhile(lambda row: len(set(row)) == 1, zip(*lists, strict=False)))
        lists = [each[len(shared) :][::-1] for each in lists]
    return lists


def by_modality(files: Sequence[Path], marks: Sequence[str]) -> list[tuple[Path, ...]]:
    """Group each file of the first modality with the same case's other modalities."""
    first = re.compile(rf"(.*)(?<![^\W_]){re.escape(marks[0])}(?![^\W_])(.*)")
    found = filter(None, (first.fullmatch(path.as_posix()) for path in files))
    return [tuple(Path(match[1] + mark + match[2]) for mark in marks) for match in found]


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
