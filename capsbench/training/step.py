"""One optimisation step: augment, predict, compare and update."""

import torch
from torch import Tensor

from capsbench.models.settings import LossName
from capsbench.training.augment import augmented
from capsbench.training.cuda import Replayed
from capsbench.training.examples import Examples
from capsbench.training.losses import LOSSES
from capsbench.training.segmenter import Segmenter


class Step:
    """Keeps its counters on the device, so that no step waits for the host."""

    def __init__(
        self,
        segmenter: Segmenter,
        examples: Examples,
        classes: int,
        loss: LossName,
        lr: float,
        total_steps: int,
    ) -> None:
        self._segmenter, self._examples, self._classes = segmenter, examples, classes
        self._loss, self._total_steps = LOSSES[loss], total_steps
        device = examples.images.device
        self._optimiser = torch.optim.Adam(
            segmenter.parameters(), lr, fused=True, capturable=device.type == "cuda"
        )
        self._replayed: Replayed[None] = Replayed()
        self._steps = torch.zeros((), dtype=torch.int64, device=device)
        self._loss_sum = torch.zeros((), device=device)

    def __call__(self, chosen: Tensor, transforms: Tensor) -> None:
        self._replayed(self._run, chosen, transforms)

    def _run(self, chosen: Tensor, transforms: Tensor) -> None:
        images, truth = augmented(self._examples, chosen, transforms, self._classes)
        self._optimiser.zero_grad()
        scores, penalty = self._segmenter.with_penalty(images)
        loss = self._loss(scores, truth, self._steps / self._total_steps) + penalty
        loss.backward()
        self._optimiser.step()
        self._steps += 1
        self._loss_sum += loss.detach()

    def take_loss_sum(self) -> float:
        """The summed loss of the steps since the last call."""
        total = self._loss_sum.item()
        self._loss_sum.zero_()
        return total
