"""One optimisation step: predict, compare and update."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from capsbench.plugins.plugin import CustomStep, Plugin
from capsbench.training import optimisers
from capsbench.training.average import Average
from capsbench.training.cuda import Replayed
from capsbench.training.custom_loss import UsersLoss
from capsbench.training.custom_step import UsersStep
from capsbench.training.distributed import ALONE, WorkerGroup
from capsbench.training.examples import Examples
from capsbench.training.losses import LOSSES, HeadLoss, without_ignored
from capsbench.training.patches import Patches
from capsbench.training.segmenter import Segmenter
from capsbench.training.settings import Loss, Train


def build_loss(loss: Loss, classes: int, network: nn.Module) -> HeadLoss | UsersLoss | UsersStep:
    if isinstance(loss, str):
        return LOSSES[loss]
    if isinstance(loss, CustomStep):
        return UsersStep(loss, classes, network)
    return UsersLoss(loss, classes)


class Step:
    """Keeps its counters and its rates on the device, so that no step waits for the host."""

    def __init__(
        self,
        segmenter: Segmenter,
        examples: Examples | Patches,
        train: Train,
        loss: Loss,
        lr: float,
        group: WorkerGroup = ALONE,
        average: Average | None = None,
    ) -> None:
        device, frames = examples.device, examples.count
        self._segmenter, self._group, self._average = segmenter, group, average
        self._classes = examples.classes
        self._loss = build_loss(loss, examples.classes, segmenter.network)
        function = getattr(self._loss, "function", None)
        self._loss_module = function.to(device) if isinstance(function, nn.Module) else nn.Module()
        self._total_steps, self._clip_norm = train.total_steps(frames), train.clip_norm
        self._schedule = optimisers.build_schedule(train, frames)
        named = optimisers.named_parameters(segmenter.network, self._loss_module)
        self._optimiser = optimisers.build_optimiser(named, train, lr)
        self._parameters, self._is_users = [*named.values()], isinstance(train.optimiser, Plugin)
        self._needs_closure = optimisers.needs_closure(self._optimiser)
        replays = segmenter.replayable and not self._is_users and group.size == 1
        self._replayed: Replayed[None] = Replayed(segmenter.network, self._loss, enabled=replays)
        # A user's optimiser takes its rate as a number, so its steps are counted on the host.
        self._steps = torch.zeros((), dtype=torch.int64, device="cpu" if self._is_users else device)
        self._loss_sum = torch.zeros((), device=device)

    def __call__(self, *batch: Tensor) -> None:
        """Images and their truth. A user's step may also get unlabelled images."""
        self._replayed(self._run, *batch, state=self._changed)

    def _run(self, *batch: Tensor) -> None:
        if self._schedule:
            optimisers.set_rates(self._optimiser, self._schedule(self._steps))
        backward: Callable[[], Any] = partial(self._backward, batch)
        loss = backward()
        if self._needs_closure:
            self._optimiser.step(backward)
        else:
            self._optimiser.step()
        if self._average:
            self._average.update(self._steps)
        self._steps += 1
        self._loss_sum += loss

    @torch.enable_grad()
    def _backward(self, batch: tuple[Tensor, ...]) -> Tensor:
        # The optimiser's own `zero_grad` takes 2% of a small network's step.
        for parameter in self._parameters:
            parameter.grad = None
        is_shared_out = isinstance(self._loss, UsersStep)
        loss = self._users_step(*batch) if is_shared_out else self._batch_loss(*batch)
        loss.backward()
        if self._group.size > 1:
            # Otherwise each worker has the whole loss, and the whole gradient of its parameters.
            partial_sums = self._parameters if is_shared_out else self._segmenter.parameters()
            self._group.sum_gradients(partial_sums)
        if self._clip_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._clip_norm)
        return self._group.summed(loss.detach()) if is_shared_out else loss.detach()

    def _batch_loss(self, images: Tensor, truth: Tensor) -> Tensor:
        assert not isinstance(self._loss, UsersStep)
        outputs = self._group.forward(self._segmenter.outputs, images)
        if truth.shape[1] > self._classes:
            outputs, truth = without_ignored(outputs, truth)
        return self._loss(outputs, truth, self._steps / self._total_steps) + outputs.penalty

    def _users_step(self, *batch: Tensor) -> Tensor:
        """This worker's share of the loss."""
        assert isinstance(self._loss, UsersStep)
        images, truth, *unlabelled = map(self._group.own_part, batch)
        standardise = self._segmenter.normaliser.standardise
        offered = {
            "progress": self._steps / self._total_steps,
            "unlabelled": standardise(unlabelled[0] if unlabelled else images),
        }
        with self._segmenter.autocast():
            loss = self._loss(standardise(images), truth, **offered)
        return loss * self._group.share_of(len(batch[0]))

    def _changed(self) -> list[Tensor]:
        """All that a step writes to."""
        moments = optimisers.optimiser_state(self._optimiser).values()
        rates = [g["lr"] for g in self._optimiser.param_groups if isinstance(g["lr"], Tensor)]
        modules = [self._segmenter, *self._modules().values()]
        weights = [t for each in modules for t in (*each.parameters(), *each.buffers())]
        return [*weights, *moments, *rates, self._steps, self._loss_sum]

    def _modules(self) -> dict[str, nn.Module]:
        """Those that it changes, besides the network."""
        average = {"average": self._average.segmenter} if self._average else {}
        return {"loss": self._loss_module, **average}

    def take_loss_sum(self) -> float:
        """The summed loss of the steps since the last call."""
        total = self._loss_sum.item()
        self._loss_sum.zero_()
        return total

    def state(self) -> dict[str, dict[str, Tensor]]:
        moments = optimisers.users_state if self._is_users else optimisers.optimiser_state
        counters = {"steps": self._steps, "loss_sum": self._loss_sum}
        parts = {name: module.state_dict() for name, module in self._modules().items()}
        parts["step"] = counters | moments(self._optimiser)
        dense = torch.contiguous_format
        return {
            part: {name: tensor.clone(memory_format=dense) for name, tensor in tensors.items()}
            for part, tensors in parts.items()
        }

    def restore(self, state: dict[str, dict[str, Tensor]]) -> None:
        for name, module in self._modules().items():
            module.load_state_dict(state.get(name, {}))
        self._steps.copy_(state["step"].pop("steps"))
        self._loss_sum.copy_(state["step"].pop("loss_sum"))
        restore = optimisers.restore_users if self._is_users else optimisers.restore_optimiser
        restore(self._optimiser, state["step"])
