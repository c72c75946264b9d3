"""A small made-up task, so that networks can be timed and checked without any files."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from capsbench.data.scan import Geometry, Scan
from capsbench.preparation.cases import CaseFormat, PreparedCase, fit_preparation, prepare_case
from capsbench.preparation.view import View
from capsbench.training.batches import Batch, draw_batches
from capsbench.training.examples import Examples
from capsbench.training.segmenter import Segmenter
from capsbench.training.settings import Train
from capsbench.training.step import Step

CLASSES = 3


def ring_format(train: Train) -> CaseFormat:
    return CaseFormat(View(), train.sampling(), CLASSES, CLASSES, train.labels == "soft")


def rings(seeds: range, train: Train) -> list[PreparedCase]:
    """For each seed, a dark disc in a bright ring."""
    cases, shape = [], train.shape
    for seed in seeds:
        random = np.random.default_rng(seed)
        places = np.indices(shape) / np.reshape(shape, (2, 1, 1))
        radius = np.hypot(*(places - random.uniform(0.4, 0.6, (2, 1, 1)))) / random.uniform(
            0.15, 0.2
        )
        mask = np.select([radius < 1, radius < 1.8], [1, 2]).astype(np.uint8)
        grey = (np.array([0.4, 0.1, 0.8])[mask] + random.uniform(0, 0.1, shape)).astype(np.float32)
        cases.append(
            prepare_case(Scan(grey[None], grey, Geometry(shape)), mask, ring_format(train))
        )
    return cases


class RingTraining:
    """A network with its training step on eight rings."""

    def __init__(self, network: nn.Module, train: Train, lr: float, device: torch.device) -> None:
        cases, form, self._train = rings(range(8), train), ring_format(train), train
        preparation = fit_preparation(cases, form, ["dataset"])
        self.examples = Examples(cases, form, device)
        self.segmenter = Segmenter(network, preparation, device, train.precision)
        self.step = Step(self.segmenter, self.examples, train, "dice_ce", lr)

    def batches(self, done: int = 0) -> Iterator[Batch]:
        return draw_batches(self._train, self.examples, self.segmenter.normaliser, 0, done)
