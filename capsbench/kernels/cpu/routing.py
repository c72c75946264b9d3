"""The routing stage, for a group of parents over one tile."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from capsbench.kernels.cpu.activations import Psquash, Squash
from capsbench.kernels.cpu.blocks import dot
from capsbench.kernels.cpu.simd import Block, Buffer, Index, Int, Vector, loop, maximum
from capsbench.kernels.cpu.tiles import Scratch
from capsbench.kernels.spec import LayerSpec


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

    def __init__(self, spec: LayerSpec, children: Int, group: Int, scratch: Scratch) -> None:
        self._spec, self._children = spec, children
        self._last = spec.iterations - 1
        pairs, parents = (group, children), (spec.iterations, group)
        self.votes = scratch.vectors(*pairs, spec.entries)
        self._sums = scratch.vectors(*parents, spec.entries)
        self._factors = scratch.vectors(*parents, 2, 2)
        self._logits = scratch.vectors(*pairs)
        self._couplings = scratch.vectors(spec.iterations, *pairs)
        self._dots = scratch.vectors(self._last, *pairs, 2)
        self._sum_gradients = scratch.vectors(*parents, spec.entries)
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

    def _weighted_votes(
        self, parent: Int, entries: slice, weight: Callable[[Int], Vector]
    ) -> Block:
        total = Buffer.registers(entries.stop - entries.start)
        for child in loop(self._children):
            total.add(self.votes[parent, child, entries].load() * weight(child))
        return total.load()

    def route(self, parents: Int) -> None:
        dual = self._spec.routing == "dual"
        self._first_coupling = Vector.of(0.5) if dual else 1 / Vector.of(parents)
        for iteration in range(self._spec.iterations):
            for part in self._parts(iteration):
                for parent in loop(parents):
                    self._sum_votes(iteration, parent, part)
            if iteration < self._last:
                self._update_couplings(iteration, parents)

    def _sum_votes(self, iteration: int, parent: Int, part: Part) -> None:
        total = self._weighted_votes(
            parent, part.entries, lambda child: self._coupling(iteration, parent, child)
        )
        self._sums[iteration, parent, part.entries].store(total)
        self._factors[iteration, parent, part.number].store(part.activation.factor(total))
        if iteration < self._last:
            for child in loop(self._children):
                vote = self.votes[parent, child, part.entries].load()
                self._dots[iteration, parent, child, part.number].store(dot(vote, total))

    def _factor(self, iteration: int, parent: Int, part: Part) -> Vector:
        return self._factors[iteration, parent, part.number, 0].load()

    def _update_couplings(self, iteration: int, parents: Int) -> None:
        couplings, parts = self._couplings[iteration + 1], self._parts(iteration)
        for parent in loop(parents):
            factors = np.array([self._factor(iteration, parent, part) for part in parts])
            for child in loop(self._children):
                dots = self._dots[iteration, parent, child, 0 : len(parts)]
                scaled = dots.load() * factors
                dots.store(scaled)
                logit = scaled.prod()
                if iteration:
                    logit += self._logits[parent, child].load()
                self._logits[parent, child].store(logit)
                if self._spec.routing == "dual":
                    couplings[parent, child].store(1 / (1 + (0 - logit).exp()))
        if self._spec.routing == "dynamic":
            for child in loop(self._children):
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

    def output(self, parent: Int, capsule: Buffer) -> None:
        """Store a routed parent's entries, or its class score."""
        parts = self._parts(self._last)
        if self._spec.scores:
            capsule.store(self._norm(parent, parts[0]) * self._norm(parent, parts[1]))
            return
        for part in parts:
            capsule[part.entries].store(self._activated(parent, part))

    def _activated(self, parent: Int, part: Part) -> Block:
        total = self._sums[self._last, parent, part.entries].load()
        return total * self._factor(self._last, parent, part)

    def _norm(self, parent: Int, part: Part) -> Vector:
        entries = self._activated(parent, part)
        return dot(entries, entries).sqrt()

    def _output_gradient(self, parent: Int, part: Part, outer: Buffer) -> Block:
        if not self._spec.scores:
            return outer[part.entries].load()
        other = self._norm(parent, self._parts(self._last)[1 - part.number])
        direction = self._activated(parent, part) * (1 / maximum(self._norm(parent, part), 1e-30))
        return direction * (outer[0].load() * other)

    def backpropagate(self, parents: Int, outer: Buffer) -> None:
        """From the gradient of each parent's output, prepare `vote_gradient`."""
        for iteration in reversed(range(self._spec.iterations)):
            for part in self._parts(iteration):
                for parent in loop(parents):
                    self._sum_back(iteration, parent, part, outer[parent])
            if iteration:
                for child in loop(self._children):
                    self._couplings_back(iteration, parents, child)

    def _sum_back(self, iteration: int, parent: Int, part: Part, outer: Buffer) -> None:
        if iteration == self._last:
            gradient = self._output_gradient(parent, part, outer)
        else:
            pulls = self._dot_gradients[iteration, parent]
            gradient = self._weighted_votes(
                parent, part.entries, lambda child: pulls[child, part.number].load()
            )
        total = self._sums[iteration, parent, part.entries].load()
        factors = self._factors[iteration, parent, part.number].load()
        gradient = part.activation.gradient(gradient, total, *factors)
        self._sum_gradients[iteration, parent, part.entries].store(gradient)
        if iteration:
            for child in loop(self._children):
                vote = self.votes[parent, child, part.entries].load()
                self._coupling_gradients[parent, child, part.number].store(dot(vote, gradient))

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
            (self._sum_gradients[iteration, parent], self._coupling(iteration, parent, child))
            for iteration in range(self._spec.iterations)
        ]
        for iteration in range(self._last):
            part = next(p for p in self._parts(iteration) if entries.stop <= p.entries.stop)
            pull = self._dot_gradients[iteration, parent, child, part.number].load()
            terms.append(
                (self._sums[iteration, parent], pull * self._factor(iteration, parent, part))
            )
        return sum(buffer[entries].load() * weight for buffer, weight in terms)
