"""The window stage: filter a child's entries over one tile, and send gradients back."""

from collections import defaultdict
from itertools import product

import numpy as np

from capsbench.kernels.cpu.blocks import (
    add_lane_sums,
    dot,
    load_across,
    store_across,
    transpose,
    vector_count,
)
from capsbench.kernels.cpu.simd import LANES, Buffer, Int, Vector, fence, loop
from capsbench.kernels.cpu.tiles import (
    TILE_COLUMNS,
    TILE_PIXELS,
    TILE_ROWS,
    Image,
    Scratch,
    Source,
    Tile,
)
from capsbench.kernels.spec import LayerSpec


class Axis:
    """Along one axis of a tile, which input each output reads through each tap."""

    def __init__(self, spec: LayerSpec, outputs: int) -> None:
        self._resample = spec.resample
        self.step = outputs // 2 if spec.resample == "up" else outputs * spec.stride
        links = []
        for output, tap in product(range(outputs), range(spec.window)):
            if spec.resample != "up":
                links.append((output * spec.stride + tap - spec.padding, output, tap))
            elif (output + spec.padding - tap) % 2 == 0:
                links.append(((output + spec.padding - tap) // 2, output, tap))
        self._first = min(links)[0]
        self.inputs = max(links)[0] - self._first + 1
        self.by_input: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self.by_tap: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for source, output, tap in sorted(links):
            self.by_input[source - self._first].append((output, tap))
            self.by_tap[tap].append((source - self._first, output))

    def start(self, corner: Int) -> Int:
        """The first input of the tile whose first output is `corner`."""
        origins = {"same": corner, "down": corner * 2, "up": corner // 2}
        return origins[self._resample] + self._first


class SlidingWindow:
    """Filters with entries as the lanes, which makes every stride and border an aligned load.

    The sums for a tile's pixels fill one square of registers, whose transpose has pixels as the
    lanes, as votes and routing need.
    """

    def __init__(self, spec: LayerSpec, children: Int, scratch: Scratch, backward: bool) -> None:
        self._spec, self._scratch, self._backward = spec, scratch, backward
        self._rows, self._columns = Axis(spec, TILE_ROWS), Axis(spec, TILE_COLUMNS)
        self._runs = vector_count(spec.entries)
        # An odd length spreads the patches over the cache's sets.
        shape = (children, self._runs, self._rows.inputs * self._columns.inputs | 1)
        self._inputs = scratch.vectors(*shape)
        self._gradients = scratch.vectors(*shape) if backward else self._inputs

    def _patch(self, patches: Buffer, child: Int, run: Int | int) -> Buffer:
        return patches[child, run].reshape(self._rows.inputs, self._columns.inputs)

    def _pixel(self, tile: Tile, image: Image, y: Int, x: Int, outside: Int) -> Buffer:
        y, x = self._rows.start(tile.top) + y, self._columns.start(tile.left) + x
        return image.pixel(tile.sample, y, x, outside, self._spec.entries)

    def gather(self, tile: Tile, source: Source) -> None:
        for y in loop(self._rows.inputs):
            for x in loop(self._columns.inputs):
                pixel = self._pixel(tile, source.image, y, x, self._scratch.zeros)
                for index in loop(source.image.types):
                    child = source.first_child + index
                    (capsule,) = source.image.capsules([pixel], index, self._columns.step)
                    for run, vector in enumerate(capsule.load_lanes()):
                        self._patch(self._inputs, child, run)[y, x].store(vector)
                        if self._backward:
                            self._patch(self._gradients, child, run)[y, x].store(0)

    def scatter(self, tile: Tile, source: Source) -> None:
        for y in loop(self._rows.inputs):
            for x in loop(self._columns.inputs):
                pixel = self._pixel(tile, source.gradient, y, x, self._scratch.discard)
                for index in loop(source.image.types):
                    child = source.first_child + index
                    patches = (self._patch(self._gradients, child, r) for r in range(self._runs))
                    (capsule,) = source.gradient.capsules([pixel], index, self._columns.step)
                    capsule.add_lanes([patch[y, x].load() for patch in patches])

    def filter(self, child: Int, taps: Buffer, filtered: Buffer) -> None:
        for run in loop(self._runs):
            inputs = self._patch(self._inputs, child, run)
            sums = Buffer.registers(TILE_ROWS, TILE_COLUMNS)
            for tap_x, columns in self._columns.by_tap.items():
                weights = [taps[tap_y, tap_x].load() for tap_y in range(self._spec.window)]
                for (y, rows), (x, out_x) in product(self._rows.by_input.items(), columns):
                    value = inputs[y, x].load()
                    for out_y, tap_y in rows:
                        sums[out_y, out_x].add(value * weights[tap_y])
                fence()
            filtered.reshape(self._runs, LANES)[run].store(transpose(sums.load().flat))

    def backpropagate(self, child: Int, taps: Buffer, outer: Buffer, tap_totals: Buffer) -> None:
        """Add to the child's and the taps' gradients, given that of the filtered entries."""
        tap_sums = Buffer.registers(*taps.shape)
        for run in loop(self._runs):
            inputs = self._patch(self._inputs, child, run)
            gradients = self._patch(self._gradients, child, run)
            by_pixel = transpose(outer.reshape(self._runs, LANES)[run].load())
            by_pixel = by_pixel.reshape(TILE_ROWS, TILE_COLUMNS)
            for tap_x, columns in self._columns.by_tap.items():
                weights = [taps[tap_y, tap_x].load() for tap_y in range(self._spec.window)]
                for (x, out_x), (y, rows) in product(columns, self._rows.by_input.items()):
                    value, gradient = inputs[y, x].load(), gradients[y, x].load()
                    for out_y, tap_y in rows:
                        tap_sums[tap_y, tap_x].add(value * by_pixel[out_y, out_x])
                        gradient += by_pixel[out_y, out_x] * weights[tap_y]
                    gradients[y, x].store(gradient)
                fence()
        add_lane_sums(tap_totals, tap_sums.load())


class SingleTap:
    """A 1x1 window, or 2x2 upsampling: each output is one input times one tap.

    Here a child is transposed once, not once for each parent.
    """

    def __init__(self, spec: LayerSpec, children: Int, scratch: Scratch, backward: bool) -> None:
        self._spec, self._scratch, self._backward = spec, scratch, backward
        self._tap_of_lane = [
            y % spec.window * spec.window + x % spec.window for y, x in TILE_PIXELS
        ]
        self._inputs = scratch.vectors(children, spec.entries)
        self._gradients = scratch.vectors(children, spec.entries) if backward else self._inputs

    def gather(self, tile: Tile, source: Source) -> None:
        spec = self._spec
        pixels = tile.pixels(source.image, self._scratch.zeros, spec.entries, spec.stride)
        for index in loop(source.image.types):
            child = source.first_child + index
            load_across(source.image.capsules(pixels, index), self._inputs[child])
            if self._backward:
                self._gradients[child].store(0)

    def scatter(self, tile: Tile, source: Source) -> None:
        spec = self._spec
        pixels = tile.pixels(source.gradient, self._scratch.discard, spec.entries, spec.stride)
        for index in loop(source.image.types):
            gradients = self._gradients[source.first_child + index]
            store_across(source.gradient.capsules(pixels, index), gradients, add=True)

    def _weights(self, taps: Buffer) -> Vector:
        return taps.load_lanes()[0].pick(self._tap_of_lane)

    def filter(self, child: Int, taps: Buffer, filtered: Buffer) -> None:
        weights = self._weights(taps)
        for entry in range(self._spec.entries):
            filtered[entry].store(self._inputs[child, entry].load() * weights)

    def backpropagate(self, child: Int, taps: Buffer, outer: Buffer, tap_totals: Buffer) -> None:
        weights, outer = self._weights(taps), outer[0 : self._spec.entries]
        total = dot(outer.load(), self._inputs[child].load())
        lanes_of_tap = np.equal.outer(range(self._spec.window**2), self._tap_of_lane)
        add_lane_sums(tap_totals, [total * lanes.tolist() for lanes in lanes_of_tap])
        fence()
        for entry in range(self._spec.entries):
            self._gradients[child, entry].add(outer[entry].load() * weights)


def window_stage(spec: LayerSpec) -> type[SlidingWindow | SingleTap]:
    single = (spec.window, spec.resample) in ((1, "same"), (2, "up"))
    return SingleTap if single else SlidingWindow
