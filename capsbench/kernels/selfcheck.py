"""Compare a fused layer with the reference, on the device that will run it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from capsbench.kernels import reference, residual
from capsbench.kernels.numerics import full_float32
from capsbench.kernels.spec import PRIMARY_WINDOW, LayerSpec, Weights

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
    features, window = 2 * spec.appearance_size**2, (PRIMARY_WINDOW,) * 2
    shapes = [(features, 1, *window), (features,), (2, *spec.pair_shapes.appearance)]
    images = torch.randn(_PIXELS[0], 1, *_PIXELS[1:], generator=_generator(1), device="cpu")

    def call(function: Callable[..., Tensor], operands: Sequence[Tensor]) -> Tensor:
        return function(images.to(operands[0]), *operands, spec)

    return _error(call, layer, reference.primary_layer, shapes, device)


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


@torch.inference_mode(False)
@torch.enable_grad()
@full_float32()
def _error(
    call: Callable[[Callable[..., Tensor], Sequence[Tensor]], Tensor],
    fused: Callable[..., Tensor],
    plain: Callable[..., Tensor],
    shapes: Sequence[tuple[int, ...]],
    device: torch.device,
) -> float:
    results = []
    for function, where, dtype in ((fused, device, torch.float32), (plain, "cpu", torch.float64)):
        random = _generator(0)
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
