"""Faults that only show across a dataset's frames."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from capsbench.data.cases import Entry
from capsbench.data.formats.decoders import decoder, suffix_of
from capsbench.data.labels.masks import IN_FLAT_COLOURS, shades_differ
from capsbench.data.questions import Problem, Question
from capsbench.data.survey import Survey

MOST_SCALE_RATIO = 3
# A thin ring in a few slices of a volume is where the slice grazes an organ.
HOLLOW_SLICES = 0.25
WHITE_EDGE, WHITE_MASKS = 0.85, 0.75


def leaks(scans: Sequence[Sequence[tuple[Entry, Survey]]]) -> Iterator[str]:
    first_seen: dict[tuple[str, ...], Entry] = {}
    for scan in scans:
        entry = scan[0][0]
        first = first_seen.setdefault(
            tuple(s.image_digest + s.channels_digest for _, s in scan), entry
        )
        if first.patient != entry.patient and not all(survey.is_blank for _, survey in scan):
            names = [each.image if scan[1:] else each for each in (entry, first)]
            yield (
                f"{names[0]} (patient {entry.patient}) has the same pixels as {names[1]} "
                f"(patient {first.patient}), which would leak between splits; remove one"
            )


def outlines(scans: Sequence[Sequence[tuple[Entry, Survey]]]) -> Iterator[Problem]:
    for scan in scans:
        hollow = [survey.is_hollow for _, survey in scan if any(survey.values)]
        if sum(hollow) > HOLLOW_SLICES * len(hollow) and not scan[0][0].annotation.is_contours:
            cause = f"{scan[0][0].annotation.files[0]}: is an outline, not a filled region"
            otherwise = "if the line itself is the class, use --keep-outlines"
            yield Question(cause, "--fill", "fill outlines", otherwise)


def white_backgrounds(entries: Sequence[Entry], surveys: Sequence[Survey]) -> Iterator[Problem]:
    drawn = [(e, s) for e, s in zip(entries, surveys, strict=True) if s.values[1:]]
    white = [e for e, s in drawn if s.marked_edge > WHITE_EDGE and s.values[:-1] == (0,)]
    if len(white) > WHITE_MASKS * len(drawn):
        cause = f"{white[0].annotation.files[0]}: is black on white, as most of the masks are"
        otherwise = "if the white is the class, write 'invert: false' in dataset.yaml"
        yield Question(cause, "--invert", "make the black the class", otherwise)


def mixed_shades(entries: Sequence[Entry], surveys: Sequence[Survey]) -> Iterator[str]:
    pairs = zip(entries, surveys, strict=True)
    shaded = [(e.annotation.files[0], s.shade) for e, s in pairs if len(s.shade) == 3]
    if other := next((path for path, own in shaded if shades_differ(own, shaded[0][1])), None):
        yield f"{shaded[0][0]} and {other} have classes in different colours, and {IN_FLAT_COLOURS}"


def mixed_segments(entries: Sequence[Entry], are_named: bool) -> Iterator[str]:
    """Report 3D Slicer files that give the same segment different numbers."""
    masks = dict.fromkeys(file for entry in entries for file in entry.annotation.files)
    first: dict[tuple[int, str], tuple[Path, tuple[str, str]]] = {}
    for path in (path for path in masks if suffix_of(path) in (".nrrd", ".nhdr")):
        for own in decoder("volumes").segments(path):
            # Once the user has named the classes, a value may go by several names.
            for side, key in enumerate(own[: 1 if are_named else 2]):
                other, theirs = first.setdefault((side, key), (path, own))
                if theirs != own and other != path:
                    remedy = "; if they are one class, name the classes in dataset.yaml" * side
                    yield (
                        f"{path}: the segment '{own[0]}' is {own[1]}, but in {other.name} "
                        f"'{theirs[0]}' is {theirs[1]}; save the segments in one order{remedy}"
                    )
                    return


def blank_frames(entries: Sequence[Entry], surveys: Sequence[Survey]) -> Iterator[str]:
    if all(survey.is_blank for survey in surveys):
        yield f"every frame, such as {entries[0]}, is blank; export the images again"


def mixed_channels(entries: Sequence[Entry], surveys: Sequence[Survey]) -> Iterator[str]:
    """Report images with different channel counts. Grey ones may mix with the rest."""
    counts = Counter(survey.channels for survey in surveys if survey.channels > 1)
    if len(counts) > 1:
        pairs = {survey.channels: entry for entry, survey in zip(entries, surveys, strict=True)}
        ends = (f"{pairs[count]} has {count}" for count, _ in counts.most_common(2))
        yield (
            f"the images differ in their channels: {', but '.join(ends)}; save them all "
            "with the same channels"
        )


def mixed_scales(entries: Sequence[Entry], surveys: Sequence[Survey]) -> Iterator[str]:
    """Report file types whose grey levels differ in scale, such as 0-1 and 0-255."""
    kinds: dict[str, list[tuple[float, Entry]]] = {}
    for entry, survey in zip(entries, surveys, strict=True):
        if not survey.is_blank:
            kinds.setdefault(survey.stored_as, []).append((survey.peak, entry))
    typical = sorted((median(peak for peak, _ in each), kind) for kind, each in kinds.items())
    if typical and typical[-1][0] > MOST_SCALE_RATIO * typical[0][0]:
        ends = (
            f"{kinds[kind][0][1]} ({kind}) reaches about {peak:.3g}"
            for peak, kind in (typical[0], typical[-1])
        )
        yield (
            f"grey levels are on different scales: {', but '.join(ends)}; save all "
            "frames with the same bit depth and range"
        )
