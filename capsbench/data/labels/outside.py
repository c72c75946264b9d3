"""Masks that another tool or observer made, matched to a dataset's cases."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from capsbench.data.cases import Case, Dataset
from capsbench.data.folders import (
    NNUNET_CHANNEL,
    contour_files,
    series_by_file,
    stem_within,
    visible_files,
    with_frame_number,
)
from capsbench.data.formats.decoders import count_frames, format_of, is_image
from capsbench.data.labels.annotation import Annotation
from capsbench.data.labels.names import names_in
from capsbench.data.labels.rules import MaskRules
from capsbench.data.labels.segments import holds_segments
from capsbench.data.labels.values import COLOUR, class_numbers, count_values, listed
from capsbench.data.naming import shortened_stems
from capsbench.data.questions import Question
from capsbench.errors import InputError, first_few, refuse_all
from capsbench.ivus.contours import LUMEN, WALL
from capsbench.threads import attempt_each

AS_ITS_IMAGE = "save it as whole numbers, with its image's size and header"
_MASK_ENDING = re.compile(r"[_./-](mask|gt|seg|segmentations?|label|pred)$", re.IGNORECASE)


class MaskFolder:
    """Masks, stacks of masks and pairs of contours, each named after its image."""

    def __init__(self, folder: Path, dataset: Dataset) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder of masks")
        self._folder, self._names = folder, _names_of_cases(dataset.whole)
        self._found: dict[str, list[Annotation]] = {}
        self._used: set[tuple[Path, ...]] = set()
        files = visible_files(folder)
        masks, classes = list(filter(is_image, files)), set(map(str.casefold, dataset.classes))
        series = series_by_file(masks) if dataset.has_volumes else {}
        by_case: dict[str, dict[str, Path]] = {}
        for path in dict.fromkeys(series.get(mask, mask) for mask in masks):
            name = stem_within(folder, path)
            case, _, stem = name.rpartition("/")
            if case and stem.casefold() in classes:
                by_case.setdefault(case, {})[stem] = path
                continue
            count = 1 if dataset.has_volumes else count_frames(path)
            for stem in {name, _MASK_ENDING.sub("", name)}:
                for index in [None, *range(count if count > 1 else 0)]:
                    self._add(with_frame_number(stem, index), Annotation((path,), index))
        for case, named in by_case.items():
            annotation = Annotation(tuple(named.values()), names=tuple(named))
            self._add(_MASK_ENDING.sub("", case), annotation)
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

    def find(self, *names: str) -> Annotation | None:
        keys = (f"{root}{name}" for name in names for root in ("/", ""))
        found = next((self._found[key] for key in keys if key in self._found), [])
        # `predict --dicom-seg` writes each mask twice.
        found = [each for each in found if not each.paths[0].match("*.seg.dcm")] or found
        if len(found) > 1:
            both = " and ".join(str(annotation.paths[0]) for annotation in found[:2])
            raise InputError(f"{both} are both masks of {names[0]}; keep one")
        self._used.update(annotation.paths for annotation in found)
        return found[0] if found else None

    def mask_of(self, case: Case) -> Annotation | None:
        if case.files.frame is None:
            return self.find(*self._names[case])
        stack = case.name.rpartition("_")[0]
        whole = self._found.get(f"/{stack}") or self._found.get(stack)
        is_dicom = format_of(case.files.path) == "dicom"
        if is_dicom and whole and holds_segments(whole[0].paths[0]) and self.find(stack):
            return Annotation(whole[0].paths, case.files.frame)
        if self.find(zeroth := f"{stack}_0000"):
            raise InputError(
                f"{self._folder}: has a mask {zeroth}, but frames are counted from 1; rename them"
            )
        return self.find(case.name)

    def unused(self) -> list[Path]:
        every = {annotation.paths for found in self._found.values() for annotation in found}
        return sorted(files[0] for files in every - self._used)


@lru_cache(maxsize=32)
def _names_of_cases(dataset: Dataset) -> dict[Case, list[str]]:
    """What a tool may call each case: its name, or a part of its path that no other has."""
    names = {}
    for case in dataset.cases:
        path, name = case.files.path, case.name.removesuffix(NNUNET_CHANNEL)
        shorter = [name, *shortened_stems(name), path.parent.name, path.parent.parent.name]
        names[case] = list(dict.fromkeys([case.name, *shorter]))
    counts = Counter(name for each in names.values() for name in each)
    return {
        case: [own, *(name for name in others if counts[name] == 1)]
        for case, (own, *others) in names.items()
    }


def read_predictions(cases: Sequence[Case], masks: Sequence[Annotation]) -> Iterator[np.ndarray]:
    """Check all the files, then yield the class numbers for each case."""
    folder = masks[0].paths[0].parent
    rules = _rules(folder, cases[0], masks)
    pairs = [(case, replace(mask, rules=rules)) for case, mask in zip(cases, masks, strict=True)]
    seen = list(attempt_each(lambda pair: set(count_values(_read(*pair))[0].tolist()), pairs))
    errors = (each for each in seen if isinstance(each, InputError))
    refuse_all(
        folder,
        [f"{e.cause}; {AS_ITS_IMAGE}" if isinstance(e, Question) else str(e) for e in errors],
    )
    values = _class_values(cases[0], masks, [each for each in seen if isinstance(each, set)])
    return (class_numbers(_read(*pair), values) for pair in pairs)


def _rules(folder: Path, case: Case, masks: Sequence[Annotation]) -> MaskRules:
    """The dataset's own, but that nothing is filled, inverted or taken for undrawn."""
    given, labelling = case.entry.annotation.rules, case.labelling
    classes = dict(zip(labelling.values[1:], labelling.names, strict=True))
    values = {name.casefold(): value for value, name in classes.items()} | dict(given.segments)
    names = names_in(masks)
    unknown = [name for name in names if name.casefold() not in values]
    found = {values.get(name.casefold()) for name in names}
    missing = [name for value, name in classes.items() if value not in found]
    if unknown and 0 < len(missing) < len(classes):
        raise InputError(
            f"{folder}: no mask has a segment named {first_few(missing, 8)}, but there are "
            f"{first_few(unknown, 8)}; name the segments after the data's classes"
        )
    return replace(
        given,
        fill=False,
        invert=False,
        ignores_undrawn=False,
        palette="colours" if max(labelling.values) >= COLOUR else None,
        # If none is named after a class, the segments' numbers count.
        segments=tuple(values.items()) if len(unknown) < len(names) else (),
    )


def _read(case: Case, mask: Annotation) -> np.ndarray:
    values, ignored = mask.read(case.files.path, case.geometry).values, mask.rules.ignore
    return np.where(values == ignored, 0, values) if ignored else values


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
