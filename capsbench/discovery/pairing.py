"""Find each image's masks in a folder of any layout, and say what is left over."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from shlex import join
from typing import NamedTuple

from capsbench.data import nnunet
from capsbench.data.folders import contour_files, series_by_file, visible_files
from capsbench.data.formats.base import SERIES
from capsbench.data.formats.decoders import (
    KNOWN_FORMATS,
    count_frames,
    decode,
    dicom_headers,
    format_of,
    is_image,
)
from capsbench.data.labels.segments import holds_segments, identifiers, referenced
from capsbench.data.labels.values import count_values
from capsbench.data.naming import examples, masks_among
from capsbench.data.questions import Problem, Question
from capsbench.discovery import layouts, several_masks
from capsbench.discovery.choices import Choices
from capsbench.discovery.official_split import is_in_test_folder, part_of
from capsbench.discovery.pair import Pair
from capsbench.errors import InputError, first_few

_UNMASKED = {
    "skip": "They are left out",
    "empty": "Their masks are empty",
    "unlabelled": "They are listed as unlabelled",
}


class Pairing(NamedTuple):
    pairs: list[Pair]
    others: list[Path]
    """The files that are in no pair."""
    notes: list[str]
    problems: list[Problem]


def _globbed(folder: Path, files: list[Path], option: str, glob: str) -> set[Path]:
    """The files that match a glob, or that lie in a folder that does."""
    try:
        found = {path.relative_to(folder) for path in folder.glob(glob.replace("\\", "/"))}
    except (ValueError, NotImplementedError, IndexError):
        raise InputError(f"{option} {glob}: give a pattern relative to {folder}") from None
    chosen = {path for path in files if path in found or not found.isdisjoint(path.parents)}
    if not chosen:
        raise InputError(
            f"{option} {glob}: matches no image or mask in {folder}, {_holdings(files)}"
        )
    return chosen


def _holdings(files: Sequence[Path]) -> str:
    groups = [f"{glob} ({len(paths):,})" for glob, paths in layouts.patterns(files).items()]
    return f"which holds {first_few(groups, 8)}"


def pair_files(folder: Path, choices: Choices) -> Pairing:
    every = [path.relative_to(folder) for path in visible_files(folder)]
    files = [path for path in every if is_image(folder / path) or path.match("lum_*.txt")]
    if not files:
        held = f", {_holdings(every)}" if every else ""
        raise InputError(f"{folder}: has neither a manifest.csv nor any {KNOWN_FORMATS} file{held}")
    excluded = {p for glob in choices.exclude for p in _globbed(folder, every, "--exclude", glob)}
    masks = {p for glob in choices.masks for p in _globbed(folder, files, "--masks", glob)}
    kinds = [_globbed(folder, files, "--images", glob) for glob in choices.images]
    likely = _likely_masks(folder, files)
    masks = masks or (set(files).difference(*kinds) & likely if kinds else likely)
    if kinds and not masks:
        masks = likely or set(files).difference(*kinds)
    elif not kinds:
        kinds = [_likely_images(folder, files, likely)]
    series = {} if choices.slices_as_frames else _series(folder, files)
    # Pictures are paired with single slices, and all other masks with whole series.
    pictures = [mask for mask in masks if _is_picture(folder / mask)]
    whole = {} if 2 * len(pictures) > len(masks) else series
    images = [[path for path in files if path in kind and path not in masks] for kind in kinds]
    in_order = [_joined(each, whole) for each in images]
    left_out = set(_joined(excluded, whole))
    masks = set(_joined(masks, whole)) - left_out
    ordered_masks = [path for path in _joined(files, whole) if path in masks]
    pairs, problems = _pairs(folder, in_order, ordered_masks, left_out)
    if (
        problems
        and not choices.masks
        and (question := _which_masks(folder, in_order[0], masks, pairs))
    ):
        return Pairing([], every, [], [question])
    if not any(pair.masks for pair in pairs):
        return Pairing([], every, [], [_how_to_pair(folder, files, choices)])
    others = _joined((path for path in every if path not in excluded), whole)
    pairing = _checked(folder, pairs, problems, others, choices)
    if not whole:
        pairing = pairing._replace(pairs=_as_whole_series(folder, pairing.pairs, series))
    if excluded:
        pairing.notes.append(
            f"{len(excluded):,} file(s) are excluded: {examples(sorted(excluded))}"
        )
    return pairing


def _is_picture(path: Path) -> bool:
    return format_of(path) not in ("volumes", "dicom")


def _series(folder: Path, files: list[Path]) -> dict[Path, Path]:
    """The series of each file that is a slice. One in the top folder is named by a file."""
    series: dict[Path, Path] = {}
    first: dict[Path, Path] = {}
    for file, path in series_by_file(folder / file for file in files).items():
        path = first.setdefault(path, Path(f"{file}{SERIES}")) if path == folder else path
        series[file.relative_to(folder)] = path.relative_to(folder)
    return series


def _joined(files: Iterable[Path], series: dict[Path, Path]) -> list[Path]:
    return list(dict.fromkeys(series.get(file, file) for file in files))


def _as_whole_series(folder: Path, pairs: list[Pair], series: dict[Path, Path]) -> list[Pair]:
    """Make one pair of those whose images are single slices of the same series."""
    groups: dict[tuple[Path, ...], list[Pair]] = {}
    for pair in pairs:
        first = pair.images[0]
        is_slice = first in series and len(dicom_headers(folder / first)[0].planes) == 1
        images = tuple(_joined(pair.images, series)) if is_slice else pair.images
        groups.setdefault(images, []).append(pair)
    joined = []
    for images, group in groups.items():
        if images == group[0].images or group[0].has_contours:
            joined += group
        else:
            slices = (
                p._replace(images=(Path(f"{p.images[0]}{SERIES}"), *images[1:]))
                for p in group
                if not p.is_unlabelled
            )
            masks = tuple(mask for pair in group for mask in pair.masks)
            is_unlabelled = all(pair.is_unlabelled for pair in group)
            joined.append(Pair(images, masks, slices=tuple(slices), is_unlabelled=is_unlabelled))
    return joined


def _match(folder: Path, images: Sequence[Path], masks: Sequence[Path]) -> dict[Path, list[Path]]:
    """A series is matched as if it were one file in its folder."""
    stand_in = {p: p / "series" if (folder / p).is_dir() else p for p in (*images, *masks)}
    real = {file: path for path, file in stand_in.items()}
    found = layouts.match([stand_in[p] for p in images], [stand_in[p] for p in masks])
    return {real[mask]: [real[image] for image in each] for mask, each in found.items()}


def _which_masks(
    folder: Path, images: list[Path], masks: set[Path], pairs: list[Pair]
) -> Question | None:
    """Ask which masks to use, if several folders of masks each match the images."""
    groups: dict[str, list[Path]] = {}
    for mask in sorted(masks):
        groups.setdefault("*/" * (len(mask.parts) - 2) + f"{mask.parent.name}/*", []).append(mask)
    used = {mask for pair in pairs for mask in pair.masks}
    unmatched = [
        glob
        for glob, group in groups.items()
        if group[0].parent.name
        and len(group) > max(1, len(masks) / 10)
        and used.isdisjoint(group)
        and all(len(each) == 1 for each in _match(folder, images, group).values())
    ]
    if not unmatched:
        return None
    # Beside a folder of annotations, one named mask often holds the field of view.
    globs = [glob for glob in groups if glob in unmatched or used.intersection(groups[glob])]
    globs.sort(key=lambda glob: (groups[glob][0].parent.name == "mask", -len(groups[glob])))
    cause = f"{folder}: has several kinds of masks: {first_few(globs, 6)}"
    return Question(cause, join(["--masks", globs[0]]), "use the first")


def _likely_images(folder: Path, files: list[Path], masks: set[Path]) -> set[Path]:
    """Pick the images. If there is an images/ folder, loose pictures are ignored."""
    images = {
        p for p in set(files) - masks if p.suffix != ".txt" and not holds_segments(folder / p)
    }
    if masks and not any(_is_picture(folder / mask) for mask in masks):
        # Such as the screenshot that 3D Slicer saves with a scene.
        images = {path for path in images if not _is_picture(folder / path)} or images
    if nnunet.holds_dataset(folder):
        return {path for path in images if path.parts[0] in ("imagesTr", "imagesTs")}
    if any(path.parts[0] == "images" for path in images):
        return {p for p in images if "images" in p.parts or any(map(part_of, p.parent.parts))}
    return images


def _likely_masks(folder: Path, files: list[Path]) -> set[Path]:
    if nnunet.holds_dataset(folder):
        return {path for path in files if path.parts[0] in ("labelsTr", "labelsTs")}
    named, segments = masks_among(files), {path for path in files if holds_segments(folder / path)}
    return segments if named <= segments else named


def _pairs(
    folder: Path, kinds: list[list[Path]], masks: list[Path], excluded: set[Path]
) -> tuple[list[Pair], list[Problem]]:
    """Pair every image with its masks, and report masks that fit no image or several."""
    cases: dict[Path, tuple[Path, ...]] = {image: (image,) for image in kinds[0]}
    matches = [_match(folder, images, masks) for images in kinds]
    is_declared = nnunet.holds_dataset(folder)
    is_plain = not is_declared and any(len(m) == 1 for m in matches[0].values())
    if (
        len(kinds) == 1
        and not is_plain
        and (channels := nnunet.by_case(kinds[0], excluded, is_declared))
    ):
        cases, matches = channels, [layouts.match(list(channels), masks)]
    masks_of: dict[Path, list[Path]] = {case: [] for case in cases}
    problems: list[Problem] = []
    drawn_on = _drawn_on(folder, masks, list(cases)) if len(kinds) == 1 else {}
    for mask in masks:
        candidates = [
            [p for p in each[mask] if p not in excluded] or each[mask] for each in matches
        ]
        if drawn_on.get(mask):
            for image in drawn_on[mask]:
                masks_of[image].append(mask)
        elif all(len(images) == 1 for images in candidates):
            modalities = tuple(images[0] for images in candidates)
            masks_of[modalities[0]].append(mask)
            if len(modalities) > 1:
                cases[modalities[0]] = modalities
        else:
            cause = "has no image with a matching name"
            if len(several := max(candidates, key=len)) > 1:
                cause = f"could belong to {examples(several)}"
            option = join(["--exclude", mask.as_posix()])
            problems.append(
                f"{folder / mask}: {cause}; rename it, or give init the option {option}"
            )
    pairs = [Pair(cases[case], tuple(masks_of[case])) for case in cases]
    return [pair for pair in pairs if excluded.isdisjoint(pair.images)], problems


def _drawn_on(folder: Path, masks: list[Path], images: list[Path]) -> dict[Path, set[Path]]:
    """For each DICOM SEG or structure set, the images that its header refers to."""
    uids = {mask: referenced(folder / mask) for mask in masks}
    by_uid: dict[object, set[Path]] = {}
    for image in images if any(uids.values()) else ():
        # A damaged file is reported when it is read.
        with suppress(InputError):
            for uid in identifiers(folder / image):
                by_uid.setdefault(uid, set()).add(image)
    return {mask: {image for uid in uids[mask] for image in by_uid.get(uid, ())} for mask in masks}


def _checked(
    folder: Path, pairs: list[Pair], problems: list[Problem], every: list[Path], choices: Choices
) -> Pairing:
    """Deal with the images that have no mask or several, as the options say, or else ask."""
    notes = []
    bare = [pair.images[0] for pair in pairs if not pair.masks]
    # Authors hold back their test set's masks, so those are never empty ones.
    if not any(is_in_test_folder(pair.images[0]) for pair in pairs if pair.masks):
        bare = [path for path in bare if not is_in_test_folder(path)]
    if bare:
        cause = f"{len(bare):,} image(s) have no mask: {examples(bare)}"
        if choices.unmasked:
            notes.append(f"{cause}. {_UNMASKED[choices.unmasked]}")
        else:
            otherwise = (
                "if they show nothing to segment, use --unmasked empty, and "
                "to learn from them without masks, --unmasked unlabelled"
            )
            problems.append(
                Question(f"{folder}: {cause}", "--unmasked skip", "skip them", otherwise)
            )
    kept = set(bare) if choices.unmasked in ("empty", "unlabelled") else set()
    pairs = [
        pair._replace(is_unlabelled=not pair.masks and choices.unmasked == "unlabelled")
        for pair in pairs
        if pair.masks or pair.images[0] in kept
    ]
    several = [pair for pair in pairs if len(pair.masks) > 1]
    if choices.class_per_file:
        pairs = several_masks.with_class_names(folder, pairs)
    elif not choices.masks and (question := several_masks.question(folder, pairs, several)):
        problems.append(question)
    elif several:
        named = first_few([mask.name for mask in several[0].masks], 6)
        notes.append(f"{len(several):,} image(s) have several masks, which are merged: {named}")
    if len({pair.has_contours for pair in pairs if not pair.is_unlabelled}) > 1:
        problems.append(f"{folder}: some images have contours and others masks; keep one kind")
    used = {path for pair in pairs for path in (*pair.images, *pair.masks)}
    used |= {contour_files(path)[1] for path in used if path.suffix == ".txt"} | set(bare)
    return Pairing(pairs, [path for path in every if path not in used], notes, problems)


def _how_to_pair(folder: Path, files: list[Path], choices: Choices) -> Problem:
    """Explain that nothing was paired, and suggest --images and --masks if possible."""
    cause = f"no mask can be matched to an image in {folder}, {_holdings(files)}"
    groups = layouts.patterns(path for path in files if path.suffix != ".txt")
    large = [glob for glob in groups if 2 * len(groups[glob]) >= max(map(len, groups.values()))]
    if len(groups) < 2:
        return f"{folder}: has no masks beside {next(iter(groups), 'its files')}; add them"
    if len(large) < 2 or choices.images or choices.masks:
        return (
            f"{cause}. A mask needs its image's name or number, or a folder of its own with it. "
            "Say which files are which with --images GLOB --masks GLOB, or write a manifest.csv"
        )

    def values(glob: str) -> int:
        path = folder / groups[glob][0]
        return len(count_values(decode(path, count_frames(path) // 2).pixels)[0])

    masks = min(large, key=values)
    images = [part for glob in large if glob != masks for part in ("--images", glob)]
    return Question(cause, join([*images, "--masks", masks]), "say which files are which")
