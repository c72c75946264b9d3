"""One optimisation step: predict, compare and update."""

import torch
from torch import Tensor

from capsbench.training.cuda import Replayed
from capsbench.training.custom_loss import UsersLoss
from capsbench.training.distributed import ALONE, WorkerGroup
from capsbench.training.examples import Examples
from capsbench.training.losses import LOSSES, without_ignored
from capsbench.training.optimisers import (
    build_optimiser,
    build_schedule,
    optimiser_state,
    restore_optimiser,
)
from capsbench.training.patches import Patches
from capsbench.training.segmenter import Segmenter
from capsbench.training.settings import Loss, Train


class Step:
    """Keeps its counters and its rate on the device, so that no step waits for the host."""

    def __init__(
        self,
        segmenter: Segmenter,
        examples: Examples | Patches,
        train: Train,
        loss: Loss,
        lr: float,
        group: WorkerGroup = ALONE,
    ) -> None:
        device, frames = examples.device, examples.count
        self._segmenter, self._group, self._ignores = segmenter, group, examples.ignores
        self._loss = LOSSES[loss] if isinstance(loss, str) else UsersLoss(loss, examples.classes)
        self._total_steps, self._schedule = train.total_steps(frames), build_schedule(train, frames)
        self._full_lr, self._lr = lr, torch.tensor(lr, device=device)
        self._optimiser = build_optimiser(segmenter, train, self._lr if self._schedule else lr)
        self._parameters = list(segmenter.parameters())
        self._replayed: Replayed[None] = Replayed(
            segmenter.replayable and isinstance(loss, str) and group.size == 1
        )
        self._steps = torch.zeros((), dtype=torch.int64, device=device)
        self._loss_sum = torch.zeros((), device=device)

    def __call__(self, images: Tensor, truth: Tensor) -> None:
        self._replayed(self._run, images, truth, state=self._changed)

    def _run(self, images: Tensor, truth: Tensor) -> None:
        # The optimiser's own `zero_grad` takes 2% of a small network's step.
        for parameter in self._parameters:
            parameter.grad = None
        outputs = self._group.forward(self._segmenter.outputs, images)
        if self._ignores:
            outputs, truth = without_ignored(outputs, truth)
        loss = self._loss(outputs, truth, self._steps / self._total_steps) + outputs.penalty
        loss.backward()
        self._group.sum_gradients(self._parameters)
        if self._schedule:
            torch.mul(self._schedule(self._steps), self._full_lr, out=self._lr)
        self._optimiser.step()
        self._steps += 1
        self._loss_sum += loss.detach()

    def _changed(self) -> list[Tensor]:
        """All that a step writes to."""
        moments = optimiser_state(self._optimiser).values()
        weights = self._segmenter.state_dict().values()
        return [*weights, *moments, self._lr, self._steps, self._loss_sum]

    def take_loss_sum(self) -> float:
        """The summed loss of the steps since the last call."""
        total = self._loss_sum.item()
        self._loss_sum.zero_()
        return total

    def loss_buffers(self) -> dict[str, Tensor]:
        """A user's loss may count its steps in one."""
        function = getattr(self._loss, "function", None)
        return dict(function.named_buffers()) if isinstance(function, torch.nn.Module) else {}

    def state(self) -> dict[str, Tensor]:
        moments = optimiser_state(self._optimiser)
        tensors = {"steps": self._steps, "loss_sum": self._loss_sum, **moments}
        return {key: t.clone(memory_format=torch.contiguous_format) for key, t in tensors.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._steps.copy_(state.pop("steps"))
        self._loss_sum.copy_(state.pop("loss_sum"))
        restore_optimiser(self._optimiser, state)
