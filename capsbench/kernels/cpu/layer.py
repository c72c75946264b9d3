"""The fused layers as torch functions: one layer, or a whole network's at once."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from capsbench.kernels import reference
from capsbench.kernels.cpu.jit import compiled
from capsbench.kernels.cpu.launch import Launch, Shape, describe, plan_launch
from capsbench.kernels.cpu.plan import KernelPlan, Operands, PlannedLayer
from capsbench.kernels.cpu.primary import primary_kernel
from capsbench.kernels.cpu.program import layer_kernel
from capsbench.kernels.cpu.single_tap import is_single_tap
from capsbench.kernels.cpu.tiles import TILE_COLUMNS, TILE_ROWS
from capsbench.kernels.cpu.winograd import Axis
from capsbench.kernels.spec import PRIMARY_WINDOW, LayerSpec, Link, Weights

# The most parents that share a child's patch while it is in the first-level cache.
FORWARD_GROUP, BACKWARD_GROUP = 12, 6
CACHED_PLANS = 128


def capsule_layer(sources: Sequence[Tensor], weights: Weights[Tensor], spec: LayerSpec) -> Tensor:
    """Equal to `reference.capsule_layer`, for float32 tensors on the CPU."""
    shapes = tuple((*sources[0].shape[:3], each.shape[3], spec.input_entries) for each in sources)
    return _layer_plan(shapes, weights.bias.shape[-1], spec)(*sources, *weights)


def primary_layer(
    images: Tensor, filters: Tensor, biases: Tensor, matrices: Tensor, spec: LayerSpec
) -> Tensor:
    """Equal to `reference.primary_layer`, which also serves when images need a gradient."""
    if images.requires_grad:
        return reference.primary_layer(images, filters, biases, matrices, spec)
    appearance = network(images, [filters, biases, matrices], spec, ())[..., 1:]
    return reference.with_identity_pose(appearance, spec)


def network(
    images: Tensor, weights: Sequence[Tensor], spec: LayerSpec, links: tuple[Link, ...]
) -> Tensor:
    """The primary layer and the layers after it, for images that need no gradient.

    `weights` are the primary layer's three, then each layer's four.
    """
    training = torch.is_grad_enabled() and any(weight.requires_grad for weight in weights)
    plan = _network_plan(images.shape, len(weights[2]), spec, links, training)
    return plan(F.pad(images, _padding(images.shape)), *weights)


@lru_cache(CACHED_PLANS)
def _layer_plan(sources: tuple[Shape, ...], parents: int, spec: LayerSpec) -> KernelPlan:
    layer = _planned_layer(Link(spec, parents, tuple(range(len(sources)))), sources)
    return KernelPlan(sources, [layer], training=True)


@lru_cache(CACHED_PLANS)
def _network_plan(
    images: Shape, types: int, spec: LayerSpec, links: tuple[Link, ...], training: bool
) -> KernelPlan:
    """All primary capsules have the identity as their pose, so it is filtered as one entry."""
    layers = [_planned_primary(images, types, replace(spec, scalar_pose=True))]
    for link in links:
        layer_spec = replace(link.spec, scalar_pose=link.sources == (0,))
        layers.append(
            _planned_layer(link._replace(spec=layer_spec), [layer.output for layer in layers])
        )
    return KernelPlan([], layers, training)


def _padding(images: Shape) -> list[int]:
    """To whole tiles, so that the primary kernel reads no border of its layer_spec."""
    edge, (height, width) = PRIMARY_WINDOW // 2, images[2:]
    return [edge, edge + -width % TILE_COLUMNS, edge, edge + -height % TILE_ROWS]


def _planned_primary(images: Shape, types: int, spec: LayerSpec) -> PlannedLayer:
    (batch, channels, height, width), (left, right, top, bottom) = images, _padding(images)
    return PlannedLayer(
        partial(_prepare_primary, spec),
        output=(batch, height, width, types, spec.input_entries),
        weights=spec.primary_shapes(types, channels),
        constants=[(batch, channels, top + height + bottom, left + width + right)],
    )


def _prepare_primary(spec: LayerSpec, operands: Operands) -> tuple[Launch, list[int]]:
    (padded,), totals = operands.constants, operands.weight_gradients
    arguments = [weight.address for weight in operands.weights]
    arguments += [*describe(operands.output), padded.address, *padded.shape[2:]]
    kernel = compiled(primary_kernel, spec, bool(totals), padded.shape[1])
    return plan_launch(kernel, operands.output, totals, arguments)


def _planned_layer(link: Link, capsules: Sequence[Shape]) -> PlannedLayer:
    spec, (batch, *size, _, _) = link.spec, capsules[link.sources[-1]]
    children = sum(capsules[number][3] for number in link.sources)
    for _, height, width, _, entries in (capsules[number] for number in link.sources):
        if entries != spec.input_entries or height < size[0] or width < size[1]:
            raise ValueError(f"operands do not fit: a layer cannot read its sources under {spec}")
    uncut = [number for number in link.sources if [*capsules[number][1:3]] == size]
    return PlannedLayer(
        partial(_prepare_layer, spec),
        output=(batch, *map(spec.output_size, size), link.parents, spec.output_entries),
        weights=[(children, link.parents, *shape) for shape in spec.pair_shapes],
        sources=link.sources,
        # Under a sliding window, rows of tiles share inputs, and so add to their gradients.
        overwrites=uncut if is_single_tap(spec) else [],
    )


def _prepare_layer(spec: LayerSpec, operands: Operands) -> tuple[Launch, list[int]]:
    _, weights, sources, output, gradients, totals = operands
    (children, parents), (height, width) = weights[0].shape[:2], sources[-1].shape[1:3]
    most = BACKWARD_GROUP if totals else FORWARD_GROUP
    # A softmax couples all parents. Otherwise the groups are as even as they can be.
    groups = 1 if spec.routing == "dynamic" else math.ceil(parents / most)
    arguments = [weight.address for weight in weights]
    arguments += [children, math.ceil(parents / groups), len(sources), *describe(output)]
    first_child = 0
    for source, gradient in zip(sources, gradients or sources, strict=True):
        for place in (source, gradient):
            arguments += describe(place)._replace(height=height, width=width)
        arguments.append(first_child)
        first_child += source.shape[3]
    rows = Axis(spec, TILE_ROWS)
    # How many further rows of tiles add to some input's gradient that one row adds to.
    overlap = (rows.inputs - 1) // rows.step if totals else 0
    kernel = compiled(layer_kernel, spec, bool(totals))
    return plan_launch(kernel, output, totals, arguments, overlap)
