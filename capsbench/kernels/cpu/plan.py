"""Plan a chain of capsule layers, once for each size: its buffers and its launches."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

from capsbench.kernels.cpu.jit import compiled
from capsbench.kernels.cpu.launch import Launch, describe, plan_launch
from capsbench.kernels.cpu.passes import Pass, Place
from capsbench.kernels.cpu.program import layer_kernel, total_columns, window_stage
from capsbench.kernels.cpu.tiles import TILE_ROWS
from capsbench.kernels.cpu.winograd import Axis
from capsbench.kernels.spec import Link

# The most parents that share a child's patch while it is in the first-level cache.
GROUP = 6

Shape = tuple[int, ...]


class Plan:
    """The forward pass is given the inputs, then each layer's taps, pose, appearance and bias.

    The backward pass is given what the forward pass returned, with the output's gradient in place
    of the output, which comes last.
    """

    def __init__(self, links: Sequence[Link], inputs: Sequence[Shape], training: bool) -> None:
        self.links, self._inputs = links, len(inputs)
        self.capsules = [Place(number, tuple(shape)) for number, shape in enumerate(inputs)]
        """The inputs, then each layer's output."""
        self.tap_matrices = [window_stage(link.spec).tap_matrix(link.spec) for link in links]
        self.shapes = [
            (*self._pixels(self.capsules), shape[3], links[0].spec.input_entries)
            for shape in inputs
        ]
        """Of the inputs and weights that fit. Only the first layer reads the inputs."""
        self.forward = Pass(len(inputs) + 4 * len(links))
        for index, link in enumerate(links):
            sources = [self.capsules[number] for number in link.sources]
            batch, *size = self._pixels(sources)
            shape = (
                batch,
                *map(link.spec.output_size, size),
                link.parents,
                link.spec.output_entries,
            )
            last = index == len(links) - 1
            self.capsules.append((self.forward.new if last else self.forward.reuse)(shape))
            self.shapes += [(*self._pairs(link), *each) for each in link.spec.pair_shapes]
            self.forward.add(*self._launch(index, self.capsules[-1], sources, []))
            for number in () if training else link.sources:
                if all(number not in later.sources for later in links[index + 1 :]):
                    self.forward.release(self.capsules[number])

    @cached_property
    def backward(self) -> tuple[Pass, list[Place], list[Place]]:
        """The pass, where it leaves the inputs' gradients, and each layer's weight totals."""
        given = len(self.shapes) + len(self.forward.buffers)
        backward, totals = Pass(given), list[Place]()
        gradients = {len(self.capsules) - 1: self.capsules[-1]}
        for index, link in reversed([*enumerate(self.links)]):
            totals.insert(
                0, backward.new((*self._pairs(link), total_columns(link.spec).window.stop))
            )
            zeroed, adds = [totals[0]], window_stage(link.spec).adds_gradients
            pixels = self._pixels([self.capsules[number] for number in link.sources])
            for number in link.sources:
                if number not in gradients:
                    gradients[number] = backward.reuse(shape := self.capsules[number].shape)
                    zeroed += [gradients[number]] * (adds or shape[:3] != pixels)
                elif not adds:
                    raise ValueError(
                        "only a sliding window can read capsules that a later layer reads"
                    )
            outer, own = gradients.pop(self._inputs + index), [gradients[n] for n in link.sources]
            backward.add(*self._launch(index, outer, own, totals[:1]), zeroed)
            backward.release(outer)
        return backward, [gradients[number] for number in range(self._inputs)], totals

    def _pairs(self, link: Link) -> tuple[int, int]:
        return sum(self.capsules[number].shape[3] for number in link.sources), link.parents

    @staticmethod
    def _pixels(sources: Sequence[Place]) -> Shape:
        """The batch, height and width that the sources are cut to."""
        return sources[-1].shape[:3]

    def _launch(
        self, index: int, output: Place, gradients: Sequence[Place], totals: Sequence[Place]
    ) -> tuple[Launch, list[int]]:
        """With `totals`, of the backward pass, where `output` is the output's gradient."""
        link, first = self.links[index], self._inputs + 4 * index
        sources, (children, parents) = [self.capsules[n] for n in link.sources], self._pairs(link)
        # A softmax couples all parents. Otherwise the groups are as even as they can be.
        groups = 1 if link.spec.routing == "dynamic" else math.ceil(parents / GROUP)
        arguments = [Place(number, ()).address for number in range(first, first + 4)]
        arguments += [children, math.ceil(parents / groups), len(sources), *describe(*output.span)]
        (_, height, width), first_child = self._pixels(sources), 0
        for pair in zip(sources, gradients, strict=True):
            for place in pair:
                arguments += describe(*place.span)._replace(height=height, width=width)
            arguments.append(first_child)
            first_child += pair[0].shape[3]
        rows = Axis(link.spec, TILE_ROWS)
        overlap = (rows.inputs - 1) // rows.step if totals else 0
        kernel = compiled(layer_kernel, link.spec, bool(totals))
        return plan_launch(kernel, output.shape, [t.span for t in totals], arguments, overlap)


plan_of = lru_cache(64)(Plan)
