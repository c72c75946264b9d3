"""Faults that only show across a dataset's cases."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from capsbench.data.description import FILE_NAME, Description
from capsbench.data.entries import Entry
from capsbench.data.formats.decoders import decoder, suffix_of
from capsbench.data.intensities import IntensityScale
from capsbench.data.labels.masks import IN_FLAT_COLOURS, shades_differ
from capsbench.data.questions import Problem, Question
from capsbench.data.survey import Survey

MOST_SCALE_RATIO = 3
WHITE_EDGE, WHITE_MASKS = 0.85, 0.75

Surveyed = Sequence[tuple[Entry, Survey]]


def problems_across(
    found: Surveyed, description: Description, has_class_names: bool
) -> Iterator[Problem]:
    yield from _mixed_geometries(found)
    yield from _identical_images(found)
    yield from _mixed_shades(found)
    yield from _mixed_segments(found, has_class_names)
    yield from _mixed_channels(found)
    if all(survey.intensities.is_blank for _, survey in found):
        yield f"every frame, such as {found[0][0].files}, is blank; export the images again"
    if not any(survey.geometry.is_volume for _, survey in found):
        yield from _mixed_scales(found)
    if description.outlines is None:
        yield from _outlines(found)
    if description.invert is None:
        yield from _white_backgrounds(found)


def _mixed_geometries(found: Surveyed) -> Iterator[str]:
    flat = [entry.files.path for entry, survey in found if not survey.geometry.is_volume]
    if 0 < len(flat) < len(found):
        yield f"{flat[0]}: is not a volume, but other images are; put each kind in its own dataset"
    unsized = [entry.files.path for entry, survey in found if not survey.geometry.spacing]
    if 0 < len(unsized) < len(found):
        yield f"{unsized[0]}: has no spacing, unlike other frames; set spacing_mm in {FILE_NAME}"


def _identical_images(found: Surveyed) -> Iterator[str]:
    first_seen: dict[str, Entry] = {}
    for entry, survey in found:
        first = first_seen.setdefault(survey.image_digest, entry)
        if first.patient != entry.patient and not survey.intensities.is_blank:
            yield (
                f"{entry.files} (patient {entry.patient}) has the same pixels as {first.files} "
                f"(patient {first.patient}), which would leak between splits; remove one"
            )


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


def _mixed_segments(found: Surveyed, has_class_names: bool) -> Iterator[str]:
    """Report 3D Slicer files that give the same segment different numbers."""
    masks = dict.fromkeys(path for entry, _ in found for path in entry.annotation.paths)
    first_seen: dict[tuple[str, str], tuple[Path, str, str]] = {}
    for path in (path for path in masks if suffix_of(path) in (".nrrd", ".nhdr")):
        for name, value in decoder("volumes").segments(path):
            remedies = {("name", name): ""}
            # Once the user has named the classes, a value may go by several names.
            if not has_class_names:
                remedies["value", value] = (
                    "; if they are one class, name the classes in dataset.yaml"
                )
            for key, remedy in remedies.items():
                other, other_name, other_value = first_seen.setdefault(key, (path, name, value))
                if (other_name, other_value) != (name, value) and other != path:
                    yield (
                        f"{path}: the segment '{name}' is {value}, but in {other.name} "
                        f"'{other_name}' is {other_value}; save the segments in one order{remedy}"
                    )
                    return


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
