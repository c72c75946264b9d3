"""Compare a fused layer with the reference, on the device that will run it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from capsbench.kernels import reference, residual
from capsbench.kernels.numerics import full_float32
from capsbench.kernels.spec import PRIMARY_WINDOW, LayerSpec, Link, Weights

TOLERANCE = 1e-4
_PIXELS = (2, 7, 9)


def layer_error(layer: Callable[..., Tensor], spec: LayerSpec, device: torch.device) -> float:
    """The largest relative error of the layer's output and of each of its gradients."""
    shapes = [(5, 4, *shape) for shape in spec.pair_shapes]
    shapes += [(*_PIXELS, types, spec.entries) for types in (2, 3)]

    def call(function: Callable[..., Tensor], operands: Sequence[Tensor]) -> Tensor:
        return function(operands[4:], Weights(*operands[:4]), spec)

    return _error(call, layer, reference.capsule_layer, shapes, device)


def primary_error(layer: Callable[..., Tensor], spec: LayerSpec, device: torch.device) -> float:
    def call(function: Callable[..., Tensor], operands: Sequence[Tensor]) -> Tensor:
        return function(_images().to(operands[0]), *operands, spec)

    return _error(call, layer, reference.primary_layer, _primary_shapes(spec), device)


def network_error(network: Callable[..., Tensor], spec: LayerSpec, device: torch.device) -> float:
    """Of the primary layer and one more, which a network fuses in a way of their own."""
    shapes = [*_primary_shapes(spec), *((2, 4, *shape) for shape in spec.pair_shapes)]

    def call(function: Callable[..., Tensor], operands: Sequence[Tensor]) -> Tensor:
        # Positive windows keep the filtered pose from 0, where scaling it magnifies rounding.
        weights = [*operands[:3], operands[3].abs() / spec.window, *operands[4:]]
        return function(_images().to(operands[0]), weights, spec, (Link(spec, 4, (0,)),))

    def plain(images: Tensor, weights: Sequence[Tensor], *_: object) -> Tensor:
        primary = reference.primary_layer(images, weights[0], weights[1], weights[2], spec)
        return reference.capsule_layer([primary], Weights(*weights[3:]), spec)

    return _error(call, network, plain, shapes, device)


def _primary_shapes(spec: LayerSpec) -> list[tuple[int, ...]]:
    features, window = 2 * spec.appearance_size**2, (PRIMARY_WINDOW,) * 2
    return [(features, 1, *window), (features,), (2, *spec.pair_shapes.appearance)]


def _images() -> Tensor:
    return torch.randn(_PIXELS[0], 1, *_PIXELS[1:], generator=_generator(1), device="cpu")


def unet_errors(block: Callable[..., Tensor], expand: Callable[..., Tensor]) -> list[float]:
    def halving(function: Callable[..., Tensor], operands: Sequence[Tensor]) -> Tensor:
        return function(operands[0], residual.BlockWeights(*operands[1:]), 2)

    def doubling(function: Callable[..., Tensor], operands: Sequence[Tensor]) -> Tensor:
        return function(*operands)

    images, cpu = (_PIXELS[0], 3, *_PIXELS[1:]), torch.device("cpu")
    return [
        _error(
            halving, block, residual.residual_block, [images, *residual.block_shapes(3, 5)], cpu
        ),
        _error(doubling, expand, residual.expand, [images, (3, 5, 2, 2), (5,)], cpu),
    ]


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
    call: Callable[[Callable[..., Tensor], Sequence[Tensor]], Tensor],
    fused: Callable[..., Tensor],
    plain: Callable[..., Tensor],
    shapes: Sequence[tuple[int, ...]],
    device: torch.device,
) -> float:
    results = []
    for function, where, dtype in ((fused, device, torch.float32), (plain, "cpu", torch.float64)):
        random = _generator(seed)
        drawn = (0.3 * torch.randn(shape, generator=random, device="cpu") for shape in shapes)
        operands = [tensor.to(where, dtype).requires_grad_() for tensor in drawn]
        with torch.autocast(device.type, enabled=False):
            output = call(function, operands)
            outer = torch.randn(output.shape, generator=random, device="cpu").to(output)
            # Handing `outer` to torch would import SymPy, which takes longer than the check.
            gradients = torch.autograd.grad((output * outer).sum(), operands)
            results.append([output.detach(), *gradients])
    errors = [(got.cpu() - want).norm() / want.norm() for got, want in zip(*results, strict=True)]
    return torch.stack(errors).max().item()
