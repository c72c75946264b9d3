"""Summarise a dataset that has no problems, for `capsbench check`."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import median
from typing import Any

from capsbench.data.cases import Dataset
from capsbench.data.labels.values import value_name
from capsbench.data.unlabelled import unlabelled_scans
from capsbench.errors import first_few
from capsbench.ivus.challenge import SET_A_SUGGESTED_MM, SETS

MOST_PAIRS_LISTED = 100
_NOTES = {
    "crossing_contours": "whose lumen contour crosses the vessel's; the lumen wins",
    "empty_masks": "with an empty mask",
    "blank_frames": "of one grey level",
    "repeated_frames": "that repeat another of the same patient",
    "transparent_frames": "whose transparency is not read",
    "stretched_frames": "whose pixels are not square; distances are in pixel widths",
}


def summarise(dataset: Dataset) -> dict[str, Any]:
    cases, surveys = dataset.cases, [case.survey for case in dataset.cases]
    names = dict(zip(dataset.labelling.values[1:], dataset.classes, strict=True))
    pixels, scans_with = Counter[int | None](), Counter[int]()
    for survey in surveys:
        pixels.update(dict(zip(survey.values, survey.counts, strict=True)))
        scans_with.update(survey.values)
    images = [case.survey.image_digest for case in cases if not case.is_blank]
    spacings = [case.geometry.spacing for case in cases if case.geometry.spacing]
    return {
        "frames": cases.slices,
        "volumes": len(cases) if dataset.has_volumes else 0,
        "unlabelled": len(unlabelled_scans(dataset).cases) if dataset.unlabelled else 0,
        "channels": dataset.channels,
        "near_copies": dataset.near_copies,
        "ignored_pixels": pixels[dataset.labelling.ignored_value],
        "transparent_frames": sum(survey.has_transparency for survey in surveys),
        "stretched_frames": sum(case.geometry.aspect != 1 for case in cases),
        "patients": len(dataset.by_patient),
        "pixels": {name: pixels[value] for value, name in names.items()},
        "mean_intensity": sum(s.mean * sum(s.counts) for s in surveys) / pixels.total(),
        "frames_with": {name: scans_with[value] for value, name in names.items()},
        "sizes": _tally("{1} x {0}".format(*case.geometry.plane) for case in cases),
        "spacings_mm": _tally("{:g} x {:g}".format(*spacing[-2:]) for spacing in spacings),
        "slice_spacings_mm": _tally(f"{each[0]:g}" for each in spacings if dataset.has_volumes),
        "crossing_contours": sum(survey.contours_cross for survey in surveys),
        "empty_masks": sum(not case.has_foreground for case in cases),
        "blank_frames": len(cases) - len(images),
        "repeated_frames": len(images) - len(set(images)),
        "origin": dataset.origin,
    }


def _tally(values: Iterable[str]) -> dict[str, int]:
    return dict(Counter(values).most_common())


def _commonest(tally: dict[str, int]) -> str:
    return first_few([f"{value} ({count:,})" for value, count in tally.items()], 4)


def summary_lines(dataset: Dataset, facts: dict[str, Any]) -> Iterator[str]:
    each, noun = [len(cases) for cases in dataset.by_patient.values()], dataset.noun
    yield f"No problem in {sum(each):,} {dataset.origin} {noun}s of {len(each):,} patients."
    yield f"{noun.title()}s per patient: {min(each):,} to {max(each):,}, median {median(each):g}."
    if facts["unlabelled"]:
        yield f"Unlabelled {noun}s: {facts['unlabelled']:,}."
    if dataset.has_volumes:
        steps = _commonest(facts["slice_spacings_mm"])
        yield f"Slices: {facts['frames']:,}. Their spacing in mm (volumes): {steps}."
        kinds = ("a CT window" if is_ct else "its volume's mean" for is_ct in dataset.is_ct)
        yield f"Each channel is normalised by: {', '.join(kinds)}."
    if dataset.channels > 1:
        yield f"Channels: {dataset.channels}. A study with 'grey: true' under train uses one."
    yield f"Sizes, width x height ({noun}s): {_commonest(facts['sizes'])}."
    spacing = _commonest(facts["spacings_mm"]) or "none, so distances will be in pixels"
    yield f"Spacing in mm, row x column ({noun}s): {spacing}."
    if dataset.challenge_set == SETS["ivus40"] and dataset.unit == "px":
        yield (
            f"One copy of the challenge's script gives set A {SET_A_SUGGESTED_MM} mm at 512 x 512. "
            f"If your data agrees, write 'spacing_mm: {SET_A_SUGGESTED_MM}' in dataset.yaml."
        )
    yield f"Mean intensity: {facts['mean_intensity']:.3f}."
    total = sum(math.prod(case.geometry.shape) for case in dataset.cases)
    for value, name in zip(dataset.labelling.values[1:], dataset.classes, strict=True):
        share, count = facts["pixels"][name] / total, facts["frames_with"][name]
        title = f"Class {name} (value {value_name(value)})"
        yield f"{title}: {share:.2%} of the pixels, in {count:,} {noun}s."
    for name, members in dataset.labelling.regions:
        yield f"Region {name}: {' and '.join(dataset.classes[n - 1] for n in members)} together."
    if facts["ignored_pixels"]:
        yield f"Ignored in loss and scores: {facts['ignored_pixels'] / total:.2%} of the pixels."
    for key, words in _NOTES.items():
        if facts[key]:
            yield f"Note: {facts[key]:,} {noun}(s) {words}."
    yield from near_copy_lines(dataset)


def near_copy_lines(dataset: Dataset, most: int = MOST_PAIRS_LISTED) -> Iterator[str]:
    if pairs := dataset.near_copies:
        yield (
            f"Note: {len(pairs):,} pair(s) of near-copies are listed under different patients. "
            "Every split keeps those patients on one side:"
        )
        yield from (f"  {first} and {second}" for first, second in pairs[:most])
        if len(pairs) > most:
            yield f"  and {len(pairs) - most:,} more, which check --json lists"
