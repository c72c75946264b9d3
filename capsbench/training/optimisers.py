"""Optimisers, and the schedules of their learning rates. Ours read no value on the host."""

import inspect
import json
import math
import warnings
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from capsbench.errors import require, suggest
from capsbench.plugins.plugin import Plugin
from capsbench.plugins.running import loading
from capsbench.training.muon import Muon
from capsbench.training.settings import Train

POLYNOMIAL_POWER = 0.9
LOSS_PREFIX = "loss."


def named_parameters(network: nn.Module, loss: object = None) -> dict[str, nn.Parameter]:
    """Under the names that the user's module gives them. Those of a loss begin with `loss.`."""
    named = dict(getattr(network, "module", network).named_parameters())
    if isinstance(loss, nn.Module):
        own = set(named.values())
        named |= {LOSS_PREFIX + name: p for name, p in loss.named_parameters() if p not in own}
    return named


def rate_scales(names: list[str], lr_scale: Mapping[str, float]) -> list[float]:
    """Each parameter's, from the longest pattern that matches its name."""
    for pattern in lr_scale:
        cause = (
            f"has the pattern '{pattern}', which matches no parameter; {suggest(pattern, names)}"
        )
        require(any(fnmatchcase(name, pattern) for name in names), "lr_scale", cause)
    patterns = sorted(lr_scale, key=lambda pattern: (-len(pattern), pattern))
    return [next((lr_scale[p] for p in patterns if fnmatchcase(name, p)), 1) for name in names]


def build_optimiser(named: Mapping[str, nn.Parameter], train: Train, lr: float) -> Optimizer:
    """With a group for each rate. Ours are fused, and a CUDA graph can replay their steps."""
    groups: dict[tuple[float, bool], list[nn.Parameter]] = {}
    for name, scale in zip(named, rate_scales([*named], train.lr_scale or {}), strict=True):
        if scale:
            groups.setdefault((scale, name.startswith(LOSS_PREFIX)), []).append(named[name])
        else:
            named[name].requires_grad_(False)
    device = next(iter(named.values())).device
    is_scheduled = train.warmup or train.schedule != "constant"
    is_on_device = is_scheduled and not isinstance(train.optimiser, Plugin)
    options = [
        {
            "params": parameters,
            "lr": torch.tensor(scale * lr, device=device) if is_on_device else scale * lr,
            "full_lr": scale * lr,
            # Decay would pull a loss's own weights towards a value that means nothing.
            **({"weight_decay": 0.0} if is_of_loss else {}),
        }
        for (scale, is_of_loss), parameters in groups.items()
    ]
    return _optimiser(options, train, lr, device.type == "cuda")


def _optimiser(groups: list[dict[str, Any]], train: Train, lr: float, on_gpu: bool) -> Optimizer:
    decay, momentum = train.weight_decay, train.momentum
    if isinstance(train.optimiser, Plugin):
        with loading(train.optimiser) as (maker, args):
            takes_decay = decay or "weight_decay" in inspect.signature(maker).parameters
            return maker(groups, lr=lr, **({"weight_decay": decay} if takes_decay else {}) | args)
    if train.optimiser == "sgd":
        sgd = SGD(groups, lr, momentum, weight_decay=decay, nesterov=True, fused=True)
        # The fused update fails if one parameter gets its first gradient later than another.
        for parameter in (each for group in groups for each in group["params"]):
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    if on_gpu:
        # The steps before a graph is recorded run without one.
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    adam = {"adam": Adam, "adamw": AdamW, "muon": Muon}[train.optimiser]
    betas = (float(momentum), 0.999)
    return adam(groups, lr, betas, weight_decay=decay, fused=True, capturable=on_gpu)


def needs_closure(optimiser: Optimizer) -> bool:
    """Some, such as L-BFGS, look at the loss several times in a step."""
    closure = inspect.signature(type(optimiser).step).parameters.get("closure")
    return bool(closure and closure.default is inspect.Parameter.empty)


def set_rates(optimiser: Optimizer, share: Tensor) -> None:
    for group in optimiser.param_groups:
        if isinstance(group["lr"], Tensor):
            torch.mul(share, group["full_lr"], out=group["lr"])
        else:
            group["lr"] = group["full_lr"] * share.item()


def optimiser_state(optimiser: Optimizer) -> dict[str, Tensor]:
    """Of one of ours: each tensor under its parameter's number and name, such as `3.exp_avg`."""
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


def users_state(optimiser: Optimizer) -> dict[str, Tensor]:
    """Of any optimiser: its tensors, and as JSON the numbers and lists that it also keeps."""
    tensors: dict[str, Tensor] = {}

    def set_aside(tensor: Tensor) -> dict[str, str]:
        tensors[name := str(len(tensors))] = tensor
        return {"tensor": name}

    text = json.dumps(optimiser.state_dict(), default=set_aside)
    return tensors | {"json": torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}


def restore_users(optimiser: Optimizer, tensors: dict[str, Tensor]) -> None:
    def put_back(value: dict[str, Any]) -> Any:
        return tensors[value["tensor"]] if value.keys() == {"tensor"} else value

    state = json.loads(tensors["json"].numpy().tobytes(), object_hook=put_back)
    state["state"] = {int(k) if k.isdecimal() else k: v for k, v in state["state"].items()}
    optimiser.load_state_dict(state)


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
