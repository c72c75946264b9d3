"""Capsule networks as data: lists of layers, wired by their skips and joins."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from capsbench.kernels.spec import LayerSpec

ORIGINAL_SHAPE = (5, 5, 6, 7)


class Layer(NamedTuple):
    """A `skip` layer's output is kept until a later layer `joins` it to its own input."""

    parents: int
    spec: LayerSpec
    skip: bool = False
    joins: bool = False
    length: int = 0
    """Of each parent, where capsules are vectors."""
    children: int = 0
    child_length: int = 0


def sources(layers: Iterable[Layer]) -> Iterator[tuple[int, ...]]:
    """What each layer reads: 0 is the first layer's input, and outputs are numbered from 1."""
    skips: list[int] = []
    for number, layer in enumerate(layers):
        yield (number, skips.pop()) if layer.joins else (number,)
        if layer.skip:
            skips.append(number + 1)


def _wired(types: int, layers: list[Layer], length: int = 0) -> list[Layer]:
    """Fill in each layer's children, starting from the primary capsules."""
    wired, counts = [], [types]
    for layer, inputs in zip(layers, sources(layers), strict=True):
        children = sum(counts[number] for number in inputs)
        wired.append(layer._replace(children=children, child_length=length))
        counts.append(layer.parents)
        length = layer.length
    return wired


def _kinds(same: LayerSpec, up_window: int) -> tuple[LayerSpec, LayerSpec, LayerSpec]:
    """The downsampling, upsampling and last layers that go with a network's ordinary one."""
    up = replace(same, window=up_window, resample="up")
    return replace(same, resample="down"), up, replace(same, window=1)


def default_layout(shape: tuple[int, ...], same: LayerSpec, classes: int) -> list[Layer]:
    down, up, last = _kinds(same, up_window=2)
    layers = [Layer(shape[0], same, skip=True)]
    for level, types in enumerate(shape[1:], start=1):
        layers += [Layer(types, down), Layer(types, same, skip=level < len(shape) - 1)]
    for level in reversed(range(1, len(shape) - 1)):
        layers += [Layer(shape[level], up), Layer(shape[level - 1], same, joins=True)]
    return _wired(shape[0], [*layers, Layer(shape[0], up), Layer(classes, last, joins=True)])


def original_layout(same: LayerSpec, classes: int) -> list[Layer]:
    """Bonheur et al. 2019."""
    down, up, last = _kinds(same, up_window=4)
    layers = [
        Layer(5, replace(same, iterations=1), skip=True),
        *(Layer(5, down), Layer(5, same, skip=True)),
        *(Layer(6, down), Layer(6, same, skip=True)),
        *(Layer(7, down), Layer(7, same), Layer(7, same)),
        *(Layer(7, up), Layer(7, same, joins=True)),
        *(Layer(6, up), Layer(6, same, joins=True)),
        *(Layer(6, up), Layer(classes, last, joins=True)),
    ]
    return _wired(ORIGINAL_SHAPE[0], layers)


def segcaps_layout(same: LayerSpec, classes: int, channels: int = 1) -> list[Layer]:
    """LaLonde and Bagci 2018. The first layer is the primary convolution."""
    down, up, last = _kinds(same, up_window=4)
    layers = [
        Layer(1, same, skip=True, length=16),
        *(Layer(2, replace(down, iterations=1), length=16), Layer(4, same, skip=True, length=16)),
        *(Layer(4, down, length=32), Layer(8, same, skip=True, length=32)),
        *(Layer(8, down, length=64), Layer(8, same, length=32)),
        *(Layer(8, up, length=32), Layer(4, same, joins=True, length=32)),
        *(Layer(4, up, length=16), Layer(4, same, joins=True, length=16)),
        *(Layer(2, up, length=16), Layer(classes, last, joins=True, length=16)),
    ]
    return _wired(1, layers, length=channels)


def output_pixels(layers: Iterable[Layer], shape: tuple[int, ...]) -> Iterator[tuple[Layer, int]]:
    sizes = [shape]
    for layer in layers:
        if layer.spec.resample == "down":
            sizes.append(tuple(map(layer.spec.output_size, sizes[-1])))
        elif layer.spec.resample == "up":
            sizes.pop()
        yield layer, math.prod(sizes[-1])


def lowest_layer(layers: list[Layer]) -> int:
    """The index of the last layer before the first upsampling."""
    return next(index for index, layer in enumerate(layers) if layer.spec.resample == "up") - 1
