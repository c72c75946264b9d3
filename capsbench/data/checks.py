"""Faults that only show across a dataset's cases."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from capsbench.data.description import FILE_NAME, Description
from capsbench.data.entries import Entry
from capsbench.data.intensities import IntensityScale
from capsbench.data.labels.masks import IN_FLAT_COLOURS, shades_differ
from capsbench.data.labels.overlaps import which_wins
from capsbench.data.labels.undrawn import Sparse, standing_out
from capsbench.data.labels.values import value_name
from capsbench.data.questions import Duplicate, Problem, Question
from capsbench.data.survey import Survey
from capsbench.errors import first_few

MOST_SCALE_RATIO = 3
WHITE_EDGE, WHITE_MASKS = 0.85, 0.75

Surveyed = Sequence[tuple[Entry, Survey]]


def problems_across(
    found: Surveyed, description: Description, classes: dict[int, str]
) -> Iterator[Problem]:
    """`classes` is empty unless a file names them."""
    yield from _mixed_geometries(found)
    yield from _identical_images(found)
    yield from _mixed_shades(found)
    yield from _overlaps(found, classes)
    yield from _mixed_channels(found)
    if all(survey.intensities.is_blank for _, survey in found):
        yield f"every frame, such as {found[0][0].files}, is blank; export the images again"
    if not any(survey.geometry.is_volume for _, survey in found):
        yield from _mixed_scales(found)
    if description.undrawn is None:
        yield from _undrawn_slices(found)
    # Labelling tools save named regions filled, and never black on white.
    plain = [(e, s) for e, s in found if e.annotation.names or not e.annotation.rules.segments]
    if description.outlines is None:
        yield from _outlines(plain)
    if description.invert is None:
        yield from _white_backgrounds(plain)


def _mixed_geometries(found: Surveyed) -> Iterator[str]:
    flat = [entry.files.path for entry, survey in found if not survey.geometry.is_volume]
    if 0 < len(flat) < len(found):
        yield f"{flat[0]}: is not a volume, but other images are; put each kind in its own dataset"
    unsized = [entry.files.path for entry, survey in found if not survey.geometry.spacing]
    if 0 < len(unsized) < len(found):
        yield f"{unsized[0]}: has no spacing, unlike other frames; set spacing_mm in {FILE_NAME}"


def _identical_images(found: Surveyed) -> Iterator[Problem]:
    first_seen: dict[str, Entry] = {}
    for entry, survey in found:
        first = first_seen.setdefault(survey.image_digest, entry)
        if first.patient != entry.patient and not survey.intensities.is_blank:
            cause = (
                f"{entry.files} (patient {entry.patient}) has the same pixels as {first.files} "
                f"(patient {first.patient}), which would leak between splits"
            )
            yield Duplicate(cause, entry.files.path)


def _outlines(found: Surveyed) -> Iterator[Problem]:
    for entry, survey in found:
        if survey.is_hollow and not entry.annotation.is_contours:
            cause = f"{entry.annotation.paths[0]}: is an outline, not a filled region"
            otherwise = "if the line itself is the class, use --keep-outlines"
            yield Question(cause, "--fill", "fill outlines", otherwise)


def _white_backgrounds(found: Surveyed) -> Iterator[Problem]:
    drawn = [(entry, survey) for entry, survey in found if len(survey.values) > 1]
    white = [e for e, s in drawn if s.marked_edge > WHITE_EDGE and s.values[:-1] == (0,)]
    if len(white) > WHITE_MASKS * len(drawn):
        cause = f"{white[0].annotation.paths[0]}: is black on white, as most of the masks are"
        otherwise = "if the white is the class, write 'invert: false' in dataset.yaml"
        yield Question(cause, "--invert", "make the black the class", otherwise)


def _mixed_shades(found: Surveyed) -> Iterator[str]:
    shaded = [(e.annotation.paths[0], s.shade) for e, s in found if len(s.shade) == 3]
    others = [path for path, shade in shaded if shades_differ(shade, shaded[0][1])]
    if others:
        first = shaded[0][0]
        yield f"{first} and {others[0]} have classes in different colours, and {IN_FLAT_COLOURS}"


def _overlaps(found: Surveyed, classes: dict[int, str]) -> Iterator[Problem]:
    sizes: dict[int, list[int]] = {}
    for value, size in (pair for _, survey in found for pair in survey.overlapping):
        sizes.setdefault(value, []).append(size)
    if masks := [entry.annotation.paths[0] for entry, survey in found if survey.overlapping]:
        order = sorted(sizes, key=lambda value: fmean(sizes[value]))
        names = [classes.get(value, value_name(value)) for value in order]
        cause = (
            f"{masks[0]}: the classes {first_few(names, 8)} overlap, in {len(masks):,} of "
            f"{len(found):,} masks, but a pixel has only one class"
        )
        has_segments = found[0][0].annotation.rules.segments
        yield which_wins(
            cause, names, "to use only some, name each with --segment" if has_segments else ""
        )


def _films(found: Surveyed) -> Iterator[tuple[Surveyed, Sparse]]:
    """The 2D frames that share a mask file, and how sparsely they are drawn."""
    films: dict[tuple[Path, ...], list[tuple[Entry, Survey]]] = {}
    for entry, survey in found:
        films.setdefault(entry.annotation.paths, []).append((entry, survey))
    for paths, frames in films.items():
        is_marked = np.array([survey.values != (0,) for _, survey in frames], int)
        if paths and 0 < is_marked.sum() < len(frames):
            is_out, sparse = standing_out(is_marked)
            yield frames, sparse if 2 * is_out.sum() > is_marked.sum() else Sparse()


def without_undrawn_frames(found: Surveyed) -> Surveyed:
    undrawn = {
        entry.files
        for frames, sparse in _films(found)
        for entry, survey in frames
        if any(sparse) and survey.values == (0,)
    }
    return [(entry, survey) for entry, survey in found if entry.files not in undrawn]


def _undrawn_slices(found: Surveyed) -> Iterator[Problem]:
    """One small lesion may lie on a single slice, but not most of them, or many in a row."""
    drawn = {entry.annotation.paths for entry, survey in found if len(survey.values) > 1}
    masks = [(entry, survey.sparse) for entry, survey in found if not survey.slice_filler]
    masks += [(frames[0][0], sparse) for frames, sparse in _films(found)]
    sparse = [(entry, each) for entry, each in masks if any(each)]
    singles = sum(each.singles > 0 for _, each in sparse)
    if 2 * singles > len(drawn) or any(sum(each) > 2 for _, each in sparse):
        cause = (
            f"{sparse[0][0].annotation.paths[0]}: has single drawn slices or frames with empty "
            f"ones between them, as {len(sparse):,} of {len(drawn):,} masks have. Were the others "
            "not drawn?"
        )
        effect = "leave the empty slices of such masks out of loss and scores"
        otherwise = "if they really show nothing, use --undrawn background"
        yield Question(cause, "--undrawn ignore", effect, otherwise)


def _mixed_channels(found: Surveyed) -> Iterator[str]:
    """Report images with different channel counts. Grey ones may mix with the rest."""
    counts = Counter(survey.channels for _, survey in found if survey.channels > 1)
    if len(counts) > 1:
        examples = {survey.channels: entry.files for entry, survey in found}
        first, second = (f"{examples[count]} has {count}" for count, _ in counts.most_common(2))
        yield (
            f"the images differ in their channels: {first}, but {second}; save them all with the "
            "same channels"
        )


def _mixed_scales(found: Surveyed) -> Iterator[str]:
    """Report file types whose grey levels differ in scale, such as 0-1 and 0-255."""
    kinds: dict[str, list[tuple[Entry, Survey]]] = {}
    for entry, survey in found:
        kinds.setdefault(survey.intensities.stored_as, []).append((entry, survey))
    peaks = {}
    for kind, stored in kinds.items():
        if scale := IntensityScale.of(survey.intensities for _, survey in stored):
            words = f"{stored[0][0].files} ({kind}) reaches about {scale.median_peak:.3g}"
            peaks[scale.median_peak] = words
    if peaks and max(peaks) > MOST_SCALE_RATIO * min(peaks):
        yield (
            f"grey levels are on different scales: {peaks[min(peaks)]}, but {peaks[max(peaks)]}; "
            "save all frames with the same bit depth and range"
        )
