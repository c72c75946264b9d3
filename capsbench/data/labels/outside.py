"""Masks that another tool or observer made, matched to a dataset's frames."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from capsbench.data.cases import Annotation, Case, Cases
from capsbench.data.formats.decoders import count_frames
from capsbench.data.labels.classes import listed
from capsbench.data.labels.masks import (
    COLOUR,
    MaskRules,
    class_numbers,
    count_values,
    is_segmentation,
)
from capsbench.data.questions import Question
from capsbench.data.survey import attempt_each
from capsbench.errors import InputError, refuse_all
from capsbench.ivus.contours import LUMEN, WALL


def _read(scan: Sequence[Case], mask: Annotation) -> np.ndarray:
    """Read a predicted mask. The dataset's rules for outlines and inversion do not apply."""
    first, path = scan[0], mask.files[0]
    own, in_colour = first.entry.annotation.rules, max(first.mask_values) >= COLOUR
    rules = MaskRules(
        own.threshold, palette="colours" if in_colour else None, segments=own.segments
    )
    if not first.volume:
        return replace(mask, rules=rules).read(first.entry.image, first.shape).values
    if not is_segmentation(path) and count_frames(path) != len(scan):
        raise InputError(f"{path}: has {count_frames(path)} slices, but its image has {len(scan)}")
    slices = (replace(mask, index=case.entry.index, rules=rules) for case in scan)
    return np.stack([each.read(first.entry.image, first.shape).values for each in slices])


def read_predictions(cases: Sequence[Case], masks: Sequence[Annotation]) -> Iterator[np.ndarray]:
    """Check all the files, then yield class numbers for each frame or volume."""
    pairs, first = list(zip(Cases(cases).scans, masks, strict=True)), cases[0]
    seen = list(attempt_each(lambda pair: set(count_values(_read(*pair))[0].tolist()), pairs))
    folder, ignored = masks[0].files[0].parent, first.entry.annotation.rules.ignore
    errors = (each for each in seen if isinstance(each, InputError))
    refuse_all(folder, [e.cause if isinstance(e, Question) else str(e) for e in errors])
    present = [each - {ignored} for each in seen if isinstance(each, set)]
    own, used = first.mask_values, {0}.union(*present)
    if masks[0].is_contours:
        if first.lumen is None:
            raise InputError(f"{folder}: contours need data with the classes lumen and wall")
        own = (0, LUMEN, WALL) if first.lumen == 1 else (0, WALL, LUMEN)
    # The data's own values, class numbers, or as many other values in rising order.
    readings = [own, range(len(own))]
    has_order = max(*own, *used) < COLOUR or len(own) == 2
    if has_order and len(used) == len(own) and any(len(v | {0}) == len(own) for v in present):
        readings.append(sorted(used))
    values = next((reading for reading in readings if used <= set(reading)), None)
    if values is None:
        strays = (
            (mask, sorted(found - set(own))) for mask, found in zip(masks, present, strict=True)
        )
        remedy = (
            f"save masks without smoothing, with the data's values {listed(own)} or class numbers"
        )
        refuse_all(
            folder,
            [
                f"{m.files[0]}: has the values {listed(stray)}; {remedy}"
                for m, stray in strays
                if stray
            ],
        )
    stored = (_read(*pair) for pair in pairs)
    return (class_numbers(np.where(m == (ignored or 0), 0, m), values or own) for m in stored)
