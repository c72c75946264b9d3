"""Masks that another tool or observer made, matched to a dataset's cases."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from capsbench.data.cases import Case
from capsbench.data.folders import (
    NNUNET_CHANNEL,
    contour_files,
    stem_within,
    visible_files,
    with_frame_number,
)
from capsbench.data.formats.decoders import count_frames, format_of, is_image
from capsbench.data.labels.annotation import Annotation
from capsbench.data.labels.classes import listed
from capsbench.data.labels.masks import (
    COLOUR,
    MaskRules,
    class_numbers,
    count_values,
    is_segmentation,
)
from capsbench.data.questions import Question
from capsbench.errors import InputError, refuse_all
from capsbench.ivus.contours import LUMEN, WALL
from capsbench.threads import attempt_each

_MASK_ENDING = re.compile(r"[_-](mask|gt|seg|label|pred)$", re.IGNORECASE)


class MaskFolder:
    """Masks, stacks of masks and pairs of contours, each named after its image."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder of masks")
        self._folder = folder
        self._found: dict[str, list[Annotation]] = {}
        self._used: set[tuple[Path, ...]] = set()
        files = visible_files(folder)
        for path in filter(is_image, files):
            name, count = stem_within(folder, path), count_frames(path)
            for stem in {name, _MASK_ENDING.sub("", name)}:
                for index in [None, *range(count if count > 1 else 0)]:
                    self._add(with_frame_number(stem, index), Annotation((path,), index))
        for lumen in (p for p in files if p.match("lum_*.txt")):
            stem = lumen.stem.removeprefix("lum_")
            name = (lumen.parent / stem).relative_to(folder).as_posix()
            self._add(name, Annotation(contour_files(lumen), is_contours=True))

    def _add(self, name: str, annotation: Annotation) -> None:
        """Index a mask under its whole path, and under each shorter ending of that path."""
        parts = name.split("/")
        self._found.setdefault(f"/{name}", []).append(annotation)
        for depth in range(1, len(parts)):
            self._found.setdefault("/".join(parts[depth:]), []).append(annotation)

    def find(self, name: str, or_case: bool = True) -> Annotation | None:
        stems = [name, name.removesuffix(NNUNET_CHANNEL)] if or_case else [name]
        keys = (f"{root}{stem}" for stem in stems for root in ("/", ""))
        found = next((self._found[key] for key in keys if key in self._found), [])
        if len(found) > 1:
            both = " and ".join(str(annotation.paths[0]) for annotation in found[:2])
            raise InputError(f"{both} are both masks of {name}; keep one")
        self._used.update(annotation.paths for annotation in found)
        return found[0] if found else None

    def mask_of(self, case: Case) -> Annotation | None:
        if case.files.frame is None:
            return self.find(case.name)
        stack = case.name.rpartition("_")[0]
        whole = self._found.get(f"/{stack}") or self._found.get(stack)
        is_dicom = format_of(case.files.path) == "dicom"
        if is_dicom and whole and is_segmentation(whole[0].paths[0]) and self.find(stack):
            return Annotation(whole[0].paths, case.files.frame)
        if self.find(zeroth := f"{stack}_0000", or_case=False):
            raise InputError(
                f"{self._folder}: has a mask {zeroth}, but frames are counted from 1; rename them"
            )
        return self.find(case.name)

    def unused(self) -> list[Path]:
        every = {annotation.paths for found in self._found.values() for annotation in found}
        return sorted(files[0] for files in every - self._used)


def read_predictions(cases: Sequence[Case], masks: Sequence[Annotation]) -> Iterator[np.ndarray]:
    """Check all the files, then yield the class numbers for each case."""
    pairs, folder = list(zip(cases, masks, strict=True)), masks[0].paths[0].parent
    seen = list(attempt_each(lambda pair: set(count_values(_read(*pair))[0].tolist()), pairs))
    errors = (each for each in seen if isinstance(each, InputError))
    refuse_all(folder, [e.cause if isinstance(e, Question) else str(e) for e in errors])
    values = _class_values(cases[0], masks, [each for each in seen if isinstance(each, set)])
    return (class_numbers(_read(*pair), values) for pair in pairs)


def _read(case: Case, mask: Annotation) -> np.ndarray:
    """Read a predicted mask. The dataset's rules for outlines and inversion do not apply."""
    given, in_colour = case.entry.annotation.rules, max(case.labelling.values) >= COLOUR
    palette = "colours" if in_colour else None
    rules = MaskRules(given.threshold, palette=palette, segments=given.segments)  # type: ignore[arg-type]
    values = replace(mask, rules=rules).read(case.files.path, case.geometry).values
    return np.where(values == given.ignore, 0, values) if given.ignore else values


def _class_values(
    case: Case, masks: Sequence[Annotation], present: list[set[int]]
) -> Sequence[int]:
    """The value that stands for each class: the data's own, its number, or another in its order."""
    expected, lumen, folder = case.labelling.values, case.labelling.lumen, masks[0].paths[0].parent
    if masks[0].is_contours:
        if lumen is None:
            raise InputError(f"{folder}: contours need data with the classes lumen and wall")
        expected = (0, LUMEN, WALL) if lumen == 1 else (0, WALL, LUMEN)
    used, classes = {0}.union(*present), len(expected)
    for values in (expected, range(classes)):
        if used <= set(values):
            return values
    has_order = max(*expected, *used) < COLOUR or classes == 2
    if has_order and len(used) == classes and any(each | {0} == used for each in present):
        return sorted(used)
    remedy = (
        f"save masks without smoothing, with the data's values {listed(expected)} or class numbers"
    )
    strays = [
        (mask, sorted(found - set(expected))) for mask, found in zip(masks, present, strict=True)
    ]
    refuse_all(
        folder, [f"{m.paths[0]}: has the values {listed(v)}; {remedy}" for m, v in strays if v]
    )
    return expected
