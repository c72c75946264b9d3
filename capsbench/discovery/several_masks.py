"""Images with several masks, which may be classes, or else the work of several observers."""

import re
from collections.abc import Callable
from glob import escape
from itertools import combinations, takewhile
from pathlib import Path
from shlex import join

import numpy as np

from capsbench.data.formats.decoders import without_suffix
from capsbench.data.labels.annotation import Annotation
from capsbench.data.labels.rules import MaskRules
from capsbench.data.labels.segments import holds_segments, segment_names
from capsbench.data.labels.values import count_values
from capsbench.data.questions import Problem, Question
from capsbench.data.reading import read_scan
from capsbench.data.scan import ScanFiles
from capsbench.discovery import layouts
from capsbench.discovery.pair import Pair
from capsbench.errors import InputError, first_few
from capsbench.geometry import dice

# Two observers' masks of one thing agree at least this well.
OBSERVERS_DICE = 0.5
MOST_COMPARED = 4


def _ending(image: Path, mask: Path) -> str:
    """The mask's name, less the first words that it shares with the image's."""
    own, images = (re.split(r"[_. -]+", without_suffix(path).name) for path in (mask, image))
    shared = list(takewhile(lambda pair: pair[0] == pair[1], zip(own, images, strict=False)))
    return "_".join(own[len(shared) :])


_NAMINGS: tuple[Callable[[Path, Path], str], ...] = (
    lambda image, mask: without_suffix(mask).name,
    _ending,
    lambda image, mask: mask.parent.name,
)


def _class_names(pairs: list[Pair]) -> list[tuple[str, ...]] | None:
    """From the masks' names, their endings or their folders: whichever gives the fewest classes."""
    namings = ([tuple(name(p.images[0], m) for m in p.masks) for p in pairs] for name in _NAMINGS)
    usable = [n for n in namings if all(all(own) and len(set(own)) == len(own) for own in n)]
    return min(usable, key=lambda names: len(set().union(*names)), default=None)


def with_class_names(folder: Path, pairs: list[Pair]) -> list[Pair]:
    if not (names := _class_names(pairs)):
        raise InputError(f"{folder}: --class-per-file needs masks that are named after their class")
    return [pair._replace(names=own) for pair, own in zip(pairs, names, strict=True)]


def question(folder: Path, pairs: list[Pair], several: list[Pair]) -> Problem | None:
    """None if only some images have further masks, beside the first: those are further lesions."""
    if several and all(holds_segments(folder / mask) for pair in several for mask in pair.masks):
        return _about_repeated_segments(folder, several)
    are_apart = any(len({mask.parent for mask in pair.masks}) > 1 for pair in several)
    if not (are_apart or len(several) > 0.9 * len(pairs)):
        return None
    patterns = layouts.patterns(mask for pair in pairs for mask in pair.masks)
    globs, groups = list(patterns), {glob: set(masks) for glob, masks in patterns.items()}
    cause = f"{folder}: {len(several):,} image(s) each have several masks: {first_few(globs, 6)}"
    first, merge = join(["--masks", globs[0]]), "to merge them, give --masks once for each"
    if _class_names(pairs) and _show_different_things(folder, several[0]):
        otherwise = f"if they are by several observers, choose one as with {first}; {merge}"
        return Question(cause, "--class-per-file", "make a class of each", otherwise)
    if any(len(groups[globs[0]].intersection(pair.masks)) > 1 for pair in several):
        return f"{cause}; if they do not belong together, name each mask after its own image"
    otherwise = f"if each is a class, use --class-per-file; {merge}"
    return Question(cause, first, "use the first", otherwise)


def _about_repeated_segments(folder: Path, several: list[Pair]) -> Question | None:
    """Files with different segments add up. Those with the same are readers or time points."""
    repeated = {}
    for pair in several:
        seen: set[str] = set()
        for mask in pair.masks:
            names = set(map(str.casefold, segment_names(folder / mask).values()))
            if names & seen:
                repeated[mask] = pair.masks[0]
            seen |= names
    if not repeated:
        return None
    mask, first = next(iter(repeated.items()))
    cause = f"{folder / mask}: has the same segments as {first.name}, and for the same image"
    option = join(part for mask in repeated for part in ("--exclude", escape(mask.as_posix())))
    return Question(
        cause, option, "use each image's first", "to merge them, name both with --masks"
    )


def _show_different_things(folder: Path, pair: Pair) -> bool:
    image, rules = folder / pair.images[0], MaskRules(resize=True, copy_geometry=True)
    try:
        geometry = read_scan(ScanFiles((image,))).geometry
        annotations = (Annotation((folder / m,), rules=rules) for m in pair.masks[:MOST_COMPARED])
        masks = [annotation.read(image, geometry).values for annotation in annotations]
    except InputError:
        return False
    are_binary = all(len(count_values(mask)[0]) <= 2 for mask in masks)
    return are_binary and not any(_may_be_observers(*two) for two in combinations(masks, 2))


def _may_be_observers(first: np.ndarray, second: np.ndarray) -> bool:
    """Not if one lies wholly inside the other, as a zone does in its organ."""
    is_nested = ((first > 0) & (second == 0)).any() != ((first == 0) & (second > 0)).any()
    return dice(first > 0, second > 0) > OBSERVERS_DICE and not is_nested
