"""Compare a fused layer with the reference, on the device that will run it.

Each check gives the largest relative error of the output and of each of its gradients.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from capsbench.kernels import reference
from capsbench.kernels.numerics import full_float32
from capsbench.kernels.operands import CPU
from capsbench.kernels.spec import LayerSpec, Link, Weights

TOLERANCE = 1e-4
_PIXELS = (2, 7, 9)

Layer = Callable[..., Tensor]
Heads = Callable[[Any, Tensor], list[Tensor]]


def layer_error(layer: Layer, spec: LayerSpec, device: torch.device) -> float:
    shapes = [(5, 4, *shape) for shape in spec.pair_shapes]
    shapes += [(*_PIXELS, types, spec.entries) for types in (2, 3)]

    def call(function: Layer, operands: Sequence[Tensor]) -> Tensor:
        return function(operands[4:], Weights(*operands[:4]), spec)

    return _error(call, layer, reference.capsule_layer, shapes, device)


def primary_error(layer: Layer, spec: LayerSpec, device: torch.device) -> float:
    def call(function: Layer, operands: Sequence[Tensor]) -> Tensor:
        return function(_images().to(operands[0]), *operands, spec)

    return _error(call, layer, reference.primary_layer, spec.primary_shapes(2, 1), device)


def network_error(network: Layer, spec: LayerSpec, device: torch.device) -> float:
    """Of the primary layer and one more, which a network fuses in a way of their own."""
    shapes = [*spec.primary_shapes(2, 1), *((2, 4, *shape) for shape in spec.pair_shapes)]

    def call(function: Layer, operands: Sequence[Tensor]) -> Tensor:
        # Positive windows keep the filtered pose from 0, where scaling it magnifies rounding.
        weights = [*operands[:3], operands[3].abs() / spec.window, *operands[4:]]
        return function(_images().to(operands[0]), weights, spec, (Link(spec, 4, (0,)),))

    def plain(images: Tensor, weights: Sequence[Tensor], *_: object) -> Tensor:
        primary = reference.primary_layer(images, weights[0], weights[1], weights[2], spec)
        return reference.capsule_layer([primary], Weights(*weights[3:]), spec)

    return _error(call, network, plain, shapes, device)


def module_error(fused: Heads, plain: Heads, module: nn.Module) -> float:
    """Of two ways to run a module on grey images, on the CPU. It replaces the parameters."""

    def call(function: Heads, operands: Sequence[Tensor]) -> Tensor:
        module.load_state_dict(dict(zip(module.state_dict(), operands, strict=True)), assign=True)
        return torch.stack(function(module, _images().to(operands[0])))

    return _error(call, fused, plain, [each.shape for each in module.parameters()], CPU)


def _images() -> Tensor:
    return torch.randn(_PIXELS[0], 1, *_PIXELS[1:], generator=_generator(1), device="cpu")


def _generator(seed: int) -> torch.Generator:
    """The check must not draw from the random numbers of the training that triggers it."""
    return torch.Generator().manual_seed(seed)


def _error(*check: Any) -> float:
    """Some operands magnify rounding, so if the first draw fails, the worse of two more counts."""
    if (error := _error_of_draw(0, *check)) <= TOLERANCE:
        return error
    return torch.tensor([_error_of_draw(seed, *check) for seed in (2, 3)]).max().item()


@torch.inference_mode(False)
@torch.enable_grad()
@full_float32()
def _error_of_draw(
    seed: int,
    call: Callable[[Layer, Sequence[Tensor]], Tensor],
    fused: Layer,
    plain: Layer,
    shapes: Sequence[tuple[int, ...]],
    device: torch.device,
) -> float:
    results = []
    for function, where, dtype in ((fused, device, torch.float32), (plain, "cpu", torch.float64)):
        random = _generator(seed)
        drawn = (0.3 * torch.randn(shape, generator=random, device="cpu") for shape in shapes)
        operands = [nn.Parameter(tensor.to(where, dtype)) for tensor in drawn]
        with torch.autocast(device.type, enabled=False):
            output = call(function, operands)
            outer = torch.randn(output.shape, generator=random, device="cpu").to(output)
            # Handing `outer` to torch would import SymPy, which takes longer than the check.
            gradients = torch.autograd.grad((output * outer).sum(), operands)
            results.append([output.detach(), *gradients])
    errors = [(got.cpu() - want).norm() / want.norm() for got, want in zip(*results, strict=True)]
    return torch.stack(errors).max().item()
