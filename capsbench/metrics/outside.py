"""Check and score the masks that another tool made."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from capsbench.data.cases import Case, Dataset
from capsbench.data.labels.annotation import Annotation
from capsbench.data.labels.outside import MaskFolder, read_predictions
from capsbench.data.labels.values import count_values
from capsbench.errors import InputError, first_few
from capsbench.files import Track, Warn
from capsbench.geometry import class_dice
from capsbench.metrics.scoring import frame_columns, score_case, score_schema

TURNS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "transposed": lambda mask: mask.swapaxes(-1, -2),
    "upside down": lambda mask: mask[..., ::-1, :],
    "mirrored": lambda mask: mask[..., ::-1],
    "turned by 180 degrees": lambda mask: mask[..., ::-1, ::-1],
    "turned left": lambda mask: np.rot90(mask, 1, (-2, -1)),
    "turned right": lambda mask: np.rot90(mask, -1, (-2, -1)),
}
CLEARLY_BETTER = 0.05


def checked_predictions(
    cases: Sequence[Case], masks: Sequence[Annotation], on_misfit: Warn
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each case's predicted and true mask. In the end, say if they are turned or renumbered."""
    fits, labelling = [], cases[0].labelling
    confusion = np.zeros((labelling.classes + 1,) * 2)
    for case, predicted in zip(cases, read_predictions(cases, masks), strict=True):
        true = case.read_mask()
        if case.has_foreground:
            turned = [predicted, *(turn(predicted) for turn in TURNS.values())]
            fits.append([_mean_dice(each, true, case.labelling.classes) for each in turned])
        pairs, counts = count_values(predicted * np.uint32(len(confusion)) + true)
        confusion.flat[pairs] += counts
        yield predicted, true
    _require_same_numbering(masks[0].paths[0].parent, confusion[:-1, :-1], labelling.names)
    as_given, *others = np.mean(fits or [[1, 0]], 0)
    if _is_far_better(max(others), as_given):
        on_misfit(
            f"the masks fit far better {list(TURNS)[np.argmax(others)]}, with a Dice of "
            f"{max(others):.0%} against {as_given:.0%}; see how their tool orders its axes"
        )


def _is_far_better(dice: float, than: float) -> bool:
    return 1 - dice < 0.5 * (1 - than) and dice > than + CLEARLY_BETTER


def _require_same_numbering(folder: Path, confusion: np.ndarray, names: Sequence[str]) -> None:
    """`confusion` counts the pixels of each predicted class, by their true class."""
    from scipy.optimize import linear_sum_assignment

    sizes = confusion.sum(1, keepdims=True) + confusion.sum(0)
    dice = (2 * confusion / sizes.clip(1))[1:, 1:]
    given, meant = linear_sum_assignment(dice, maximize=True)
    # Only the classes that would change are judged, so that two among a hundred stand out.
    changes = [(g, m) for g, m in zip(given, meant, strict=True) if g != m and dice[g, m] > 0.5]
    if not changes:
        return
    better, as_given = np.mean([(dice[g, m], dice[m, m]) for g, m in changes], 0)
    if _is_far_better(better, as_given):
        read = first_few([f"{names[g]} as {names[m]}" for g, m in changes], 8)
        raise InputError(
            f"{folder}: the masks seem to number their classes differently. Reading their {read} "
            f"gives a Dice of {better:.0%} against {as_given:.0%}; save them with the data's values"
        )


def _mean_dice(predicted: np.ndarray, true: np.ndarray, classes: int) -> float:
    if predicted.shape != true.shape:
        return 0
    return float(np.nanmean(class_dice(np.ascontiguousarray(predicted), true, classes)))


def masks_for_study(cases: Sequence[Case], masks: Sequence[Annotation]) -> list[np.ndarray]:
    """Turned masks are refused, since a study would report their errors as another's gain."""

    def refuse(cause: str) -> None:
        raise InputError(f"{masks[0].paths[0].parent}: {cause}")

    return [predicted for predicted, _ in checked_predictions(cases, masks, refuse)]


def score_folder(folder: Path, dataset: Dataset, track: Track, warn: Warn) -> pl.DataFrame:
    """The rows of frames.parquet, less a trial's columns, for each case that has a mask there."""
    masks = MaskFolder(folder, dataset)
    found = {case: mask for case in dataset.cases if (mask := masks.mask_of(case))}
    if not found:
        example = dataset.cases[0].name + (".nii.gz" if dataset.has_volumes else ".png")
        raise InputError(f"{folder}: holds no mask named after an image, such as {example}")
    if unused := masks.unused():
        warn(f"{len(unused):,} mask(s), such as {unused[0]}, match no labelled frame")
    pairs = zip(found, checked_predictions(list(found), list(found.values()), warn), strict=True)
    rows = [
        row | {"frame": case.name, "patient": case.patient, "class": name}
        for case, (predicted, true) in track(pairs, len(found), "Scoring")
        for (name, _), row in zip(
            dataset.labelling.scored, score_case(predicted, true, case), strict=True
        )
    ]
    names = dict.fromkeys(["frame", "patient", "class"], pl.String)
    table = pl.DataFrame(rows, names | dict(score_schema()))
    labels = {"unit": pl.lit(dataset.unit), "origin": pl.lit(dataset.origin)}
    return table.with_columns(**labels).select(*frame_columns(), "origin")
