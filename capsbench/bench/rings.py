"""A small made-up task, so that networks can be timed and checked without any files."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import nn

from capsbench.data.scan import Geometry, Scan
from capsbench.preparation.cases import CaseFormat, PreparedCase, fit_preparation, prepare_case
from capsbench.preparation.view import View
from capsbench.training import unlabelled
from capsbench.training.average import Average
from capsbench.training.batches import Batch, draw_batches, training_examples
from capsbench.training.segmenter import Segmenter
from capsbench.training.settings import Train
from capsbench.training.step import Step

CLASSES = 3
# So that a scan takes two windows along each axis.
SCAN_OVER_PATCH = 1.25


def ring_format(train: Train) -> CaseFormat:
    is_soft = train.labels == "soft" and len(train.shape) == 2
    return CaseFormat(View(), train.sampling(), CLASSES, CLASSES, is_soft)


def rings(seeds: range, train: Train) -> list[PreparedCase]:
    """For each seed, a dark disc in a bright ring, or a ball in a shell."""
    shape = tuple(int(side * SCAN_OVER_PATCH) if train.patch else side for side in train.shape)
    cases, by_axis = [], (len(shape), *[1] * len(shape))
    for seed in seeds:
        random = np.random.default_rng(seed)
        offsets = np.indices(shape) / np.reshape(shape, by_axis) - random.uniform(0.4, 0.6, by_axis)
        radius = np.linalg.norm(offsets, axis=0) / random.uniform(0.15, 0.2)
        mask = np.select([radius < 1, radius < 1.8], [1, 2]).astype(np.uint8)
        grey = (np.array([0.4, 0.1, 0.8])[mask] + random.uniform(0, 0.1, shape)).astype(np.float32)
        scan = Scan(grey[None], grey, Geometry(shape))
        cases.append(prepare_case(scan, mask, ring_format(train)))
    return cases


class RingTraining:
    """A network with its training step on eight rings."""

    def __init__(
        self,
        network: nn.Module,
        train: Train,
        lr: float,
        device: torch.device,
        is_self_taught: bool = False,
    ) -> None:
        cases, form, self._train = rings(range(8), train), ring_format(train), train
        preparation = fit_preparation(cases, form, ["dataset"])
        self.examples = training_examples(cases, form, train, device)
        self.segmenter = Segmenter(network, preparation, device, train.precision)
        self._teacher = None
        if is_self_taught:
            self._teacher = Average(self.segmenter, deepcopy(network), unlabelled.TEACHER_DECAY)
        self.step = Step(self.segmenter, self.examples, train, "dice_ce", lr, average=self._teacher)

    def batches(self, done: int = 0) -> Iterator[Batch]:
        train, normaliser = self._train, self.segmenter.normaliser
        labelled = draw_batches(train, self.examples, normaliser, 0, done)
        if not self._teacher:
            return labelled
        plain = draw_batches(unlabelled.weakly_augmented(train), self.examples, normaliser, 1, done)
        steps = range(done, train.total_steps(self.examples.count))
        return unlabelled.self_taught(labelled, plain, self._teacher.segmenter, train, 1, steps)
