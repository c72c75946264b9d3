"""Summarise a dataset that has no problems, for `capsbench check`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import Any

from capsbench.data.cases import Case, Dataset
from capsbench.data.labels.masks import value_name
from capsbench.data.survey import Survey
from capsbench.ivus.challenge import SET_A_SUGGESTED_MM, SETS

SHEET_FRAMES, MOST_PAIRS_LISTED = 16, 100


def summarise(dataset: Dataset, surveys: Sequence[Survey]) -> dict[str, Any]:
    names = dict(zip(dataset.cases[0].mask_values[1:], dataset.classes, strict=True))
    pixels, frames = Counter[int](), Counter[int]()
    for survey in surveys:
        pixels.update(dict(zip(survey.values, survey.counts, strict=True)))
        frames.update(survey.values)
    pictures = [case.pixels for case in dataset.cases if not case.is_blank]
    return {
        "frames": len(dataset.cases),
        "volumes": len(dataset.scans) * bool(dataset.cases[0].volume),
        "channels": dataset.cases[0].channels,
        "near_copies": dataset.near_copies,
        "ignored_pixels": pixels[dataset.cases[0].entry.annotation.rules.ignore or -1],
        "transparent_frames": sum(survey.has_transparency for survey in surveys),
        "stretched_frames": sum(case.aspect != 1 for case in dataset.cases),
        "patients": len(dataset.by_patient),
        "pixels": {name: pixels[value] for value, name in names.items()},
        "mean_intensity": sum(s.mean * sum(s.counts) for s in surveys) / pixels.total(),
        "frames_with": {name: frames[value] for value, name in names.items()},
        "sizes": _tally(f"{frame.shape[1]} x {frame.shape[0]}" for frame in dataset.cases),
        "spacings_mm": _tally("{:g} x {:g}".format(*f.spacing) for f in dataset.cases if f.spacing),
        "crossing_contours": sum(survey.contours_cross for survey in surveys),
        "empty_masks": sum(not frame.has_foreground for frame in dataset.cases),
        "blank_frames": len(dataset.cases) - len(pictures),
        "repeated_frames": len(pictures) - len(set(pictures)),
        "origin": dataset.origin,
    }


def _tally(values: Iterable[str]) -> dict[str, int]:
    return dict(Counter(values).most_common())


def _commonest(tally: dict[str, int]) -> str:
    listed = ", ".join(f"{value} ({count:,})" for value, count in list(tally.items())[:4])
    return listed + f" and {len(tally) - 4:,} more" * (len(tally) > 4)


def summary_lines(dataset: Dataset, facts: dict[str, Any]) -> Iterator[str]:
    each, noun = list(Counter(scan[0].patient for scan in dataset.scans).values()), dataset.noun
    yield f"No problem in {sum(each):,} {dataset.origin} {noun}s of {len(each):,} patients."
    yield f"{noun.title()}s per patient: {min(each):,} to {max(each):,}, median {median(each):g}."
    if facts["volumes"]:
        steps = _tally(
            f"{scan[0].volume.slice_spacing:g}" for scan in dataset.scans if scan[0].volume
        )
        yield f"Slices: {facts['frames']:,}. Their spacing in mm (volumes): {_commonest(steps)}."
        kinds = ("a CT window" if is_ct else "its volume's mean" for is_ct in dataset.is_ct)
        yield f"Each channel is normalised by: {', '.join(kinds)}."
    if facts["channels"] > 1:
        yield f"Channels: {facts['channels']}. A study with 'grey: true' under train uses one."
    yield f"Sizes, width x height (frames): {_commonest(facts['sizes'])}."
    spacing = _commonest(facts["spacings_mm"]) or "none, so distances will be in pixels"
    yield f"Spacing in mm, row x column (frames): {spacing}."
    if dataset.challenge_set == SETS["ivus40"] and dataset.unit == "px":
        yield (
            f"One copy of the challenge's script gives set A {SET_A_SUGGESTED_MM} mm at 512 x 512. "
            f"If your data agrees, write 'spacing_mm: {SET_A_SUGGESTED_MM}' in dataset.yaml."
        )
    yield f"Mean intensity: {facts['mean_intensity']:.3f}."
    total = sum(frame.shape[0] * frame.shape[1] for frame in dataset.cases)
    for value, name in zip(dataset.cases[0].mask_values[1:], dataset.classes, strict=True):
        share, count = facts["pixels"][name] / total, facts["frames_with"][name]
        title = f"Class {name} (value {value_name(value)})"
        yield f"{title}: {share:.2%} of the pixels, in {count:,} frames."
    if facts["ignored_pixels"]:
        yield f"Ignored in loss and scores: {facts['ignored_pixels'] / total:.2%} of the pixels."
    for key, words in (
        ("crossing_contours", "whose lumen contour crosses the vessel's; the lumen wins"),
        ("empty_masks", "with an empty mask"),
        ("blank_frames", "of one grey level"),
        ("repeated_frames", "that repeat another frame of the same patient"),
        ("transparent_frames", "whose transparency is not read"),
        ("stretched_frames", "whose pixels are not square; distances are in pixel widths"),
    ):
        if facts[key]:
            yield f"Note: {facts[key]:,} frame(s) {words}."
    yield from near_copy_lines(dataset)
    if not dataset.knows_patients:
        yield "Note: each file counts as a patient here. For a study, run capsbench init first."


def near_copy_lines(dataset: Dataset, most: int = MOST_PAIRS_LISTED) -> Iterator[str]:
    if pairs := dataset.near_copies:
        yield (
            f"Note: {len(pairs):,} pair(s) of near-copies are listed under different patients. "
            "Every split "
            "keeps those patients on one side:"
        )
        yield from (f"  {first} and {second}" for first, second in pairs[:most])
        if pairs[most:]:
            yield f"  and {len(pairs) - most:,} more, which check --json lists"


def sheet_frames(dataset: Dataset) -> list[Case]:
    """Frames spread evenly over the patients' order."""
    count = min(SHEET_FRAMES, len(dataset.scans))
    return [shown_slice(dataset.scans[i * len(dataset.scans) // count]) for i in range(count)]


def shown_slice(scan: Sequence[Case]) -> Case:
    """The middle one of the slices that hold a class."""
    marked = [case for case in scan if case.has_foreground] or scan
    return marked[len(marked) // 2]
