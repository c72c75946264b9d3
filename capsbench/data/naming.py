"""What files' names tell: which of them are masks, and which are an image's modalities."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from capsbench.data.formats.decoders import without_suffix

_MASK_WORD = re.compile(
    r"masks?|labels?|gts?|segs?|segm|segmentations?|annotations?|anno|manual|truth|groundtruths?"
    r"|contours?|lum"
)
IMAGE_WORD = re.compile(r"images?|imgs?|imaging|scans?|frames?|volumes?")

Words = tuple[str, ...]


@lru_cache(maxsize=1024)
def words(text: str) -> Words:
    """Runs of letters and of digits: 'labelsTr/p01_gt' gives labels, tr, p, 01 and gt."""
    return tuple(re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower()))


def file_stem(path: Path) -> str:
    return path.stem.removeprefix("lum_") if path.suffix == ".txt" else without_suffix(path).name


def _endings(name: str) -> list[str]:
    """A path in lower case and without its suffix, then with each leading folder removed."""
    path = Path(name.replace("\\", "/").lower())
    parts = without_suffix(path).parts if path.name else ()
    return ["/".join(parts[depth:]) for depth in range(len(parts))]


def names_of(image: Path, *others: str) -> list[str]:
    """The names that a table or a list may use for an image, the most exact first."""
    names = _endings(image.as_posix())
    names.append(names[-1].removesuffix("_0000"))
    return names + [name for other in others for name in _endings(other)[:1]]


def known_ending(text: str, known: set[str]) -> str:
    """The known name that a path ends in, or an empty string."""
    return next((name for name in _endings(text) if name in known), "")


def _is_in_mask_folder(path: Path) -> bool:
    """The innermost folder that says what it holds decides."""
    for name in map(words, path.parent.parts[::-1]):
        if any(map(_MASK_WORD.fullmatch, name)) and not {"and", "with", "without", "no"} & {*name}:
            return True
        if any(map(IMAGE_WORD.fullmatch, name)):
            break
    return False


def _named_like_masks(files: Sequence[Path], ignored: set[str]) -> Iterator[set[Path]]:
    """By folder name, by a word such as 'mask' that is not `ignored`, and by an extra ending."""
    yield set(filter(_is_in_mask_folder, files))
    yield {p for p in files if any(map(_MASK_WORD.fullmatch, set(words(p.name)) - ignored))}
    stems = {path.with_name(file_stem(path)) for path in files}
    yield {p for p in files if stems & set(map(p.with_name, shortened_stems(file_stem(p))))}


def masks_among(files: Sequence[Path]) -> set[Path]:
    """Pick the masks, by the first rule that tells some of the files from the others."""
    shared = common_words(words(path.name) for path in files)
    picks = _named_like_masks(files, shared)
    return next((found for found in picks if 0 < len(found) < len(files)), set())


def possible_masks(files: Sequence[Path]) -> set[Path]:
    """The files that any rule would pick."""
    return set().union(*_named_like_masks(files, set()))


def common_words(lists: Iterable[Words]) -> set[str]:
    sets = [set(each) for each in lists]
    return set.intersection(*sets) if sets else set()


def shortened_stems(stem: str) -> list[str]:
    """The stem with each trailing part removed in turn, longest result first."""
    cuts = re.finditer(r"[\s_.-]+(?=[^\W\d_])|(?<=[\d)])(?=[^\W\d_]{2})", stem)
    return [stem[: cut.start()] for cut in cuts if cut.start()][::-1]


def modality_marks(files: Sequence[Path]) -> tuple[str, ...]:
    """The part of each file's path that differs from the others', such as t1, t2 and flair."""
    parts = [tuple(re.split(r"([\W_])", path.as_posix())) for path in files]
    return tuple(map("".join, differing_words(parts))) if files[1:] else ()


def differing_words(lists: list[Words]) -> list[Words]:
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


def examples(files: Sequence[Path]) -> str:
    """Name up to four of the files, from the folders that hold the most."""
    if len(files) <= 4:
        return ", ".join(path.as_posix() for path in files)
    counts = Counter(path.parent for path in files)
    first = {path.parent: path.as_posix() for path in files[::-1]}
    shown = [first[folder] for folder, _ in counts.most_common(4)]
    return f"{', '.join(shown)} and {len(files) - len(shown):,} more"
