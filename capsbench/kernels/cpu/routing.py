"""The routing stage, for a group of parents over one tile."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from capsbench.kernels.cpu.activations import Psquash, Squash
from capsbench.kernels.cpu.blocks import dot
from capsbench.kernels.cpu.memory import Buffer
from capsbench.kernels.cpu.simd import (
    Block,
    Index,
    Int,
    Vector,
    branches,
    fence,
    loop,
    maximum,
    when,
)
from capsbench.kernels.cpu.tiles import Scratch
from capsbench.kernels.spec import LayerSpec

# Each step of routing takes many children in blocks, whose votes fit the first-level cache.
MOST_IN_ONE_BLOCK, CHILDREN_AT_ONCE = 14, 8

Weight = Callable[[Int], Vector]


class Children(NamedTuple):
    first: Int
    stop: Int


class Part(NamedTuple):
    """Entries that are activated together."""

    number: int
    entries: slice
    activation: type[Squash | Psquash]


class Router:
    """Routes `votes` to parents. Dynamic routing needs all parents in one group.

    A parent is kept as its weighted sum and its activation's factor. A child's agreement with it
    is the product, over the iteration's parts, of the dot products of vote and parent.
    """

    def __init__(
        self, spec: LayerSpec, children: Int, group: Int, scratch: Scratch, backward: bool
    ) -> None:
        self._spec, self._children, self._backward = spec, children, backward
        self._several_blocks = Int.of(MOST_IN_ONE_BLOCK).within(children)
        self._last = spec.iterations - 1
        pairs, parents = (group, children), (spec.iterations, group)
        self.votes = scratch.vectors(*pairs, spec.entries)
        self._sums = scratch.vectors(*parents, spec.entries)
        self._factors = scratch.vectors(*parents, 2, 2)
        self._logits = scratch.vectors(*pairs)
        self._couplings = scratch.vectors(spec.iterations, *pairs)
        self._dots = scratch.vectors(self._last, *pairs, 2)
        # To spare the first-level cache, the last sums' gradients replace those sums.
        earlier = scratch.vectors(max(1, self._last), group, spec.entries)
        self._sum_gradients = [*(earlier[i] for i in range(self._last)), self._sums[self._last]]
        self.outer = earlier[0]
        """Where `backpropagate` finds the gradient of each parent's output."""
        self._coupling_gradients = scratch.vectors(*pairs, 2)
        self._logit_gradients = scratch.vectors(*pairs)
        self._dot_gradients = scratch.vectors(self._last, *pairs, 2)

    def _parts(self, iteration: int) -> list[Part]:
        spec = self._spec
        if spec.routing == "dynamic" and iteration < self._last:
            return [Part(0, slice(0, spec.entries), Squash)]
        return [Part(0, spec.pose, Psquash), Part(1, spec.appearance, Squash)]

    def _coupling(self, iteration: int, parent: Int, child: Int) -> Vector:
        if iteration == 0:
            return self._first_coupling
        return self._couplings[iteration, parent, child].load()

    def _blocks(self) -> Iterator[Children]:
        size = self._several_blocks.choose(CHILDREN_AT_ONCE, self._children)
        for first in loop(0, self._children, size):
            yield Children(first, (first + size).at_most(self._children))

    def _add_votes(
        self, sums: Buffer, block: Children, votes: Buffer, part: Part, weight: Weight
    ) -> Block:
        """A block's weighted votes, plus the `sums` of the blocks before it."""
        total = Buffer.registers(*sums.shape)
        with when(Int.of(0).within(block.first)):
            total.store(sums.load())
        for child in loop(*block):
            total.add(votes[child, part.entries].load() * weight(child))
        return total.load()

    def _agreements(
        self, parents: Int, block: Children, parts: list[Part], sums: Buffer, dots: Buffer
    ) -> None:
        """Store the dot products of a block's votes with their parent's `sums`."""
        for part in parts:
            for parent in loop(parents):
                self._store_dots(parent, block, part, sums[parent, part.entries].load(), dots)

    def _store_dots(
        self, parent: Int, block: Children, part: Part, total: Block, dots: Buffer
    ) -> None:
        for child in loop(*block):
            vote = self.votes[parent, child, part.entries].load()
            dots[parent, child, part.number].store(dot(vote, total))

    def route(self, parents: Int, cast: Callable[[Int, Int], None]) -> None:
        """`cast(parent, child)` stores a vote in `votes`."""
        dual = self._spec.routing == "dual"
        self._first_coupling = Vector.of(0.5) if dual else 1 / Vector.of(parents)
        for iteration in range(self._spec.iterations):
            for block in self._blocks():
                if iteration:
                    self._update_couplings(iteration - 1, parents, block)
                else:
                    for parent in loop(parents):
                        for child in loop(*block):
                            cast(parent, child)
                for part in self._parts(iteration):
                    for parent in loop(parents):
                        self._sum_votes(iteration, parent, block, part)

    def _sum_votes(self, iteration: int, parent: Int, block: Children, part: Part) -> None:
        sums, weight = self._sums[iteration, parent], partial(self._coupling, iteration, parent)
        total = self._add_votes(sums[part.entries], block, self.votes[parent], part, weight)
        if is_stored := self._backward or iteration == self._last:
            sums[part.entries].store(total)
        self._factors[iteration, parent, part.number].store(part.activation.factor(total))
        if iteration == self._last:
            return
        for several in branches(self._several_blocks):
            if not several:
                # A single block's sum is complete, and still in registers.
                self._store_dots(parent, block, part, total, self._dots[iteration])
            elif not is_stored:
                sums[part.entries].store(total)

    def _factor(self, iteration: int, parent: Int, part: Part) -> Vector:
        return self._factors[iteration, parent, part.number, 0].load()

    def _update_couplings(self, iteration: int, parents: Int, block: Children) -> None:
        couplings, parts = self._couplings[iteration + 1], self._parts(iteration)
        with when(self._several_blocks):
            self._agreements(parents, block, parts, self._sums[iteration], self._dots[iteration])
        for parent in loop(parents):
            factors = np.array([self._factor(iteration, parent, part) for part in parts])
            for child in loop(*block):
                dots = self._dots[iteration, parent, child, 0 : len(parts)]
                scaled = dots.load() * factors
                dots.store(scaled)
                logit = scaled.prod()
                if iteration:
                    logit += self._logits[parent, child].load()
                self._logits[parent, child].store(logit)
                if self._spec.routing == "dual":
                    couplings[parent, child].store((1 + (0 - logit).exp()).inverse())
        if self._spec.routing == "dynamic":
            for child in loop(*block):
                self._softmax(parents, child, couplings)

    def _softmax(self, parents: Int, child: Int, couplings: Buffer) -> None:
        largest, total = Buffer.registers(), Buffer.registers()
        largest.store(self._logits[0, child].load())
        for parent in loop(parents):
            largest.store(maximum(largest.load(), self._logits[parent, child].load()))
        for parent in loop(parents):
            power = (self._logits[parent, child].load() - largest.load()).exp()
            couplings[parent, child].store(power)
            total.add(power)
        inverse = 1 / total.load()
        for parent in loop(parents):
            couplings[parent, child].store(couplings[parent, child].load() * inverse)

    def output(self, parent: Int, entries: slice) -> Block:
        """Some of a routed parent's entries, or its class score."""
        parts = self._parts(self._last)
        if self._spec.scores:
            return [self._norm(parent, parts[0]) * self._norm(parent, parts[1])]
        return np.concatenate([self._activated(parent, part) for part in parts])[entries]

    def _activated(self, parent: Int, part: Part) -> Block:
        total = self._sums[self._last, parent, part.entries].load()
        return total * self._factor(self._last, parent, part)

    def _norm(self, parent: Int, part: Part) -> Vector:
        entries = self._activated(parent, part)
        return dot(entries, entries).sqrt()

    def _score_back(self, parent: Int) -> None:
        """Turn the gradient of a class score into that of the capsule's entries."""
        parts, outer = self._parts(self._last), self.outer[parent, 0].load()
        norms = [self._norm(parent, part) for part in parts]
        for part, norm, other in zip(parts, norms, norms[::-1], strict=True):
            fence()
            scale = self._factor(self._last, parent, part) * outer * other / maximum(norm, 1e-30)
            total = self._sums[self._last, parent, part.entries].load()
            self.outer[parent, part.entries].store(total * scale)

    def backpropagate(self, parents: Int) -> None:
        """From `outer`, prepare `vote_gradient`."""
        for parent in loop(parents):
            if self._spec.scores:
                self._score_back(parent)
            for part in self._parts(self._last):
                fence()
                gradient = self.outer[parent, part.entries].load()
                self._activation_back(self._last, parent, part, gradient)
        for iteration in reversed(range(self._last)):
            later, dots = iteration + 1, self._coupling_gradients
            for block in self._blocks():
                self._agreements(
                    parents, block, self._parts(later), self._sum_gradients[later], dots
                )
                for child in loop(*block):
                    self._couplings_back(later, parents, child)
                for part in self._parts(iteration):
                    for parent in loop(parents):
                        self._sum_back(iteration, parent, block, part)

    def _sum_back(self, iteration: int, parent: Int, block: Children, part: Part) -> None:
        def pull(child: Int) -> Vector:
            return self._dot_gradients[iteration, parent, child, part.number].load()

        sums = self._sum_gradients[iteration][parent, part.entries]
        gradient = self._add_votes(sums, block, self.votes[parent], part, pull)
        with when(block.stop.within(self._children)):
            sums.store(gradient)
        with when(self._children.within(block.stop + 1)):
            self._activation_back(iteration, parent, part, gradient)

    def _activation_back(self, iteration: int, parent: Int, part: Part, gradient: Block) -> None:
        total = self._sums[iteration, parent, part.entries]
        factors = self._factors[iteration, parent, part.number].load()
        if not iteration:
            # All children have one coupling, so `vote_gradient` need not apply it for each.
            gradient = gradient * self._first_coupling
        gradient = part.activation.gradient(gradient, total, *factors)
        self._sum_gradients[iteration][parent, part.entries].store(gradient)

    def _couplings_back(self, iteration: int, parents: Int, child: Int) -> None:
        def outer(parent: Index) -> Vector:
            parts = len(self._parts(iteration))
            return self._coupling_gradients[parent, child, 0:parts].load().sum()

        dual, expected = self._spec.routing == "dual", Buffer.registers()
        if not dual:
            for parent in loop(parents):
                expected.add(outer(parent) * self._coupling(iteration, parent, child))
        for parent in loop(parents):
            coupling = self._coupling(iteration, parent, child)
            if dual:
                gradient = outer(parent) * coupling * (1 - coupling)
            else:
                gradient = (outer(parent) - expected.load()) * coupling
            if iteration < self._last:
                gradient += self._logit_gradients[parent, child].load()
            self._logit_gradients[parent, child].store(gradient)
            others = self._dots[iteration - 1, parent, child].load()[::-1] if dual else 1
            self._dot_gradients[iteration - 1, parent, child].store(others * gradient)

    def vote_gradient(self, parent: Int, child: Int, entries: slice) -> Block:
        """The gradient of one matrix of a vote, through every iteration's sum and agreement."""
        terms = [
            (self._sum_gradients[iteration][parent], self._coupling(iteration, parent, child))
            for iteration in range(1, self._spec.iterations)
        ]
        for iteration in range(self._last):
            part = next(p for p in self._parts(iteration) if entries.stop <= p.entries.stop)
            pull = self._dot_gradients[iteration, parent, child, part.number].load()
            terms.append(
                (self._sums[iteration, parent], pull * self._factor(iteration, parent, part))
            )
        first = self._sum_gradients[0][parent, entries].load()
        return sum((buffer[entries].load() * weight for buffer, weight in terms), first)
