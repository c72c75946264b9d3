"""The window stage of a 1x1 window, or of 2x2 upsampling: an output is one input times one tap."""

import numpy as np

from capsbench.kernels.cpu.blocks import load_across, store_across
from capsbench.kernels.cpu.memory import Buffer
from capsbench.kernels.cpu.simd import Index, Int, Vector, loop
from capsbench.kernels.cpu.tiles import TILE_PIXELS, Region, Scratch, Source, Tile, of_type
from capsbench.kernels.cpu.winograd import Transform
from capsbench.kernels.spec import LayerSpec


def is_single_tap(spec: LayerSpec) -> bool:
    return (spec.window, spec.resample) in ((1, "same"), (2, "up")) and not spec.scalar_pose


class SingleTap:
    """A child is transposed once, not once for each parent, and the votes stage applies the tap."""

    margin, fetches = 0, 0

    def __init__(self, spec: LayerSpec, children: Int, scratch: Scratch, backward: bool) -> None:
        self._spec, self._scratch, self._backward = spec, scratch, backward
        self._inputs = scratch.vectors(children, spec.entries)
        self._gradients = scratch.vectors(children, spec.entries) if backward else self._inputs

    @staticmethod
    def taps(spec: LayerSpec) -> Transform:
        return Transform(np.eye(spec.window))

    def regions(self, tile: Tile) -> tuple[Region, Region]:
        return (region := tile.region(self._spec.stride)), region

    def gather(self, tile: Tile, source: Source) -> None:
        spec = self._spec
        pixels = tile.pixels(source.image, self._scratch.zeros, spec.entries, spec.stride)
        for index in loop(source.image.types):
            child = source.first_child + index
            load_across(of_type(pixels, index), self._inputs[child])
            if self._backward:
                self._gradients[child].store(0)

    def scatter(self, tile: Tile, source: Source) -> None:
        spec = self._spec
        pixels = tile.pixels(source.gradient, self._scratch.discard, spec.entries, spec.stride)
        for index in loop(source.image.types):
            gradients = self._gradients[source.first_child + index]
            store_across(of_type(pixels, index), gradients.read)

    def filter(self, *_: object) -> None:
        """All is done in `filtered`."""

    start = backpropagate = filter

    def filtered(self, child: Int, parent: Int, taps: Buffer) -> "_Scaled":
        return _Scaled(self._inputs[child], self._gradients[child], taps)


class _Scaled:
    """A child's entries times each lane's tap."""

    def __init__(self, inputs: Buffer, gradients: Buffer, taps: Buffer) -> None:
        self._inputs, self._gradients, size = inputs, gradients, taps.shape[0]
        tap_of_lane = [y % size * size + x % size for y, x in TILE_PIXELS]
        self._lanes_of_tap = np.equal.outer(range(size**2), tap_of_lane)
        self.factor, self._total = taps.load_lanes()[0].pick(tap_of_lane), Buffer.registers()

    def load(self, entry: Index) -> Vector:
        return self._inputs[entry].load()

    def take_gradient(self, entry: Index, gradient: Vector) -> None:
        self._total.add(gradient * self._inputs[entry].load())
        self._gradients[entry].add(gradient * self.factor)

    def tap_sums(self) -> list[Vector]:
        return [self._total.load() * lanes.tolist() for lanes in self._lanes_of_tap]
