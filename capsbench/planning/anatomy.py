"""Choose mirroring and post-processing from where the classes lie in a fold's training masks."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from capsbench.data.cases import Cases
from capsbench.prediction.postprocess import Evaluate
from capsbench.training.settings import Train

# A class counts as one piece if it is one in this share of at least this many training volumes.
ONE_PIECE_SHARE, FEWEST_VOLUMES = 0.95, 20


def choose_flip(train: Train, cases: Cases, reasons: dict[str, str]) -> Train:
    if train.augment.flip != "auto":
        return train
    if name := _one_sided_class(cases):
        reasons["flip"] = f"false, since {name} keeps to the left or to the right"
        return replace(train, augment=replace(train.augment, flip=False))
    reasons["flip"] = "horizontal, since no class keeps to the left or to the right"
    return replace(train, augment=replace(train.augment, flip="horizontal"))


def choose_evaluation(
    evaluate: Evaluate, train: Train, cases: Cases, reasons: dict[str, str]
) -> Evaluate:
    if evaluate.mirror == "auto":
        flip = train.augment.flip
        evaluate = replace(evaluate, mirror="horizontal" if flip is True else flip)
    if evaluate.largest_component == "auto":
        evaluate = replace(evaluate, largest_component=_are_single_pieces(cases))
        if evaluate.largest_component:
            reasons["largest_component"] = "true, since each class is one piece in training"
    return evaluate


@lru_cache(maxsize=256)
def _one_sided_class(cases: Cases) -> str | None:
    """A class that lies beside the scan's middle, or that of all classes, by more than its spread.

    In a mirror image it might pass for its twin, as one kidney does for the other.
    """
    labelling = cases[0].labelling
    places: dict[int, list[tuple[float, float, float]]] = {}
    for survey in (case.survey for case in cases):
        held = [n for n, value in enumerate(survey.values) if value in labelling.values[1:]]
        centres, spreads = np.reshape([survey.columns[n] for n in held], (-1, 2)).T
        middle = np.average(centres, weights=[survey.counts[n] for n in held]) if held else 0.5
        for n, centre, spread in zip(held, centres, spreads, strict=True):
            places.setdefault(survey.values[n], []).append((centre - 0.5, centre - middle, spread))
    for name, value in zip(labelling.names, labelling.values[1:], strict=True):
        *offsets, spreads = np.transpose(places.get(value, [(0, 0, 0)]))
        if any(each.mean() ** 2 > each.var() + np.mean(spreads**2) for each in offsets):
            return name
    return None


@lru_cache(maxsize=256)
def _are_single_pieces(cases: Cases) -> bool:
    for value in cases[0].labelling.values[1:]:
        holders = [case.survey for case in cases if value in case.survey.values]
        whole = sum(value in survey.single_pieces for survey in holders)
        if whole < max(FEWEST_VOLUMES, ONE_PIECE_SHARE * len(holders)):
            return False
    return True
