"""Optimisers, and the schedules of their learning rates. Neither reads a value on the host."""

import math
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from capsbench.training.muon import Muon
from capsbench.training.settings import Train

POLYNOMIAL_POWER = 0.9


def build_optimiser(module: nn.Module, train: Train, lr: Tensor | float) -> Optimizer:
    """One of torch's fused optimisers, whose step a CUDA graph can replay."""
    parameters, decay, momentum = list(module.parameters()), train.weight_decay, train.momentum
    if train.optimiser == "sgd":
        sgd = SGD(parameters, lr, momentum, weight_decay=decay, nesterov=True, fused=True)
        # The fused update fails if one parameter gets its first gradient later than another.
        for parameter in parameters:
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    if on_gpu := parameters[0].is_cuda:
        # The steps before a graph is recorded run without one.
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    adam = {"adam": Adam, "adamw": AdamW, "muon": Muon}[train.optimiser]
    betas = (float(momentum), 0.999)
    return adam(parameters, lr, betas, weight_decay=decay, fused=True, capturable=on_gpu)


def optimiser_state(optimiser: Optimizer) -> dict[str, Tensor]:
    """Each tensor under its parameter's number and its own name, such as `3.exp_avg`."""
    return {
        f"{number}.{name}": tensor
        for number, state in optimiser.state_dict()["state"].items()
        for name, tensor in state.items()
    }


def restore_optimiser(optimiser: Optimizer, tensors: dict[str, Tensor]) -> None:
    """Unlike `load_state_dict`, it keeps the rate's tensor and each parameter's memory layout.

    A fused update pairs a parameter's entries with its moments' by their places in memory.
    """
    parameters = [each for group in optimiser.param_groups for each in group["params"]]
    for key, tensor in tensors.items():
        number, _, name = key.partition(".")
        parameter = parameters[int(number)]
        like = parameter if tensor.shape == parameter.shape else tensor
        restored = torch.empty_like(like, dtype=tensor.dtype, device=parameter.device)
        optimiser.state[parameter][name] = restored.copy_(tensor)


def build_schedule(train: Train, frames: int) -> Callable[[Tensor], Tensor] | None:
    """The share of the full rate after that many steps. None if it is always all."""
    if train.schedule == "constant" and not train.warmup:
        return None
    total = train.total_steps(frames)
    decaying = total - train.steps_before_decay(frames)
    decay = {
        "constant": lambda done: 1.0,
        "late_decay": lambda done: ((total - done) / decaying).clamp(max=1),
        "cosine": lambda done: (1 + (math.pi * done / total).cos()) / 2,
        "polynomial": lambda done: (1 - done / total) ** POLYNOMIAL_POWER,
    }[train.schedule]
    return lambda done: decay(done) * ((done + 1) / max(train.warmup, 1)).clamp(max=1)
