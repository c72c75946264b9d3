"""Plan a chain of layers for one size of input, and run it as a differentiable torch function."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsbench.kernels.cpu.launch import Launch, Place, Shape
from capsbench.kernels.cpu.passes import Pass
from capsbench.kernels.operands import CPU, require_shapes


class Operands(NamedTuple):
    """Of one launch. The last two are empty in the forward pass."""

    constants: Sequence[Place]
    weights: Sequence[Place]
    sources: Sequence[Place]
    output: Place
    """In the backward pass, its gradient."""
    source_gradients: Sequence[Place] = ()
    weight_gradients: Sequence[Place] = ()


class PlannedLayer(NamedTuple):
    """One layer of a plan."""

    prepare: Callable[[Operands], tuple[Launch, list[int]]]
    """Gives the launch on those operands, and its arguments."""
    output: Shape
    weights: Sequence[Shape]
    constants: Sequence[Shape] = ()
    """Operands that get no gradient."""
    sources: Sequence[int] = ()
    """The capsules that it reads, numbered through the plan's inputs and then layers' outputs."""
    overwrites: Sequence[int] = ()
    """The sources whose whole gradient it sets. To the others' it adds, or sets only a part."""


class KernelPlan:
    """Call it with the inputs, then each layer's constants and weights, for the last output."""

    def __init__(
        self, inputs: Sequence[Shape], layers: Sequence[PlannedLayer], training: bool
    ) -> None:
        self._inputs, self._layers = len(inputs), layers
        self._shapes = [*inputs, *(shape for s in layers for shape in (*s.constants, *s.weights))]
        given = (Place(*each) for each in enumerate(self._shapes))
        capsules = [next(given) for _ in inputs]
        self.forward, self._operands = Pass(len(self._shapes)), list[Operands]()
        for index, layer in enumerate(layers):
            later = {number for each in layers[index + 1 :] for number in each.sources}
            # The last output gets the last buffer, and one of its own.
            capsules.append((self.forward.reuse if later else self.forward.new)(layer.output))
            constants, weights = (
                [next(given) for _ in s] for s in (layer.constants, layer.weights)
            )
            sources = [capsules[number] for number in layer.sources]
            self._operands.append(Operands(constants, weights, sources, capsules[-1]))
            self.forward.add(*layer.prepare(self._operands[-1]))
            if not training:
                for number in set(layer.sources) - later:
                    self.forward.release(capsules[number])

    @cached_property
    def backward(self) -> tuple[Pass, list[Place | None]]:
        """The pass, and where it leaves each operand's gradient.

        It is given the forward pass's tensors, with the output's gradient in place of the output.
        """
        last = self._operands[-1].output
        backward, gradients = Pass(last.number + 1), {last: last}
        for layer, operands in zip(self._layers[::-1], self._operands[::-1], strict=True):
            zeroed = []
            for number, source in zip(layer.sources, operands.sources, strict=True):
                if source not in gradients:
                    is_input = number < self._inputs
                    gradients[source] = (backward.new if is_input else backward.reuse)(source.shape)
                    if number not in layer.overwrites:
                        zeroed.append(gradients[source])
                elif number in layer.overwrites:
                    raise ValueError("a layer would overwrite the gradient from a later layer")
            gradients |= {weight: backward.new(weight.shape) for weight in operands.weights}
            operands = operands._replace(
                output=gradients[operands.output],
                source_gradients=[gradients[source] for source in operands.sources],
                weight_gradients=[gradients[weight] for weight in operands.weights],
            )
            backward.add(*layer.prepare(operands), zeroed)
            backward.release(operands.output)
        return backward, [gradients.get(Place(*each)) for each in enumerate(self._shapes)]

    def __call__(self, *operands: Tensor) -> Tensor:
        require_shapes(operands, self._shapes, CPU)
        return _Planned.apply(self, *operands)


class _Planned(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: KernelPlan, *operands: Tensor) -> Tensor:
        *saved, output = plan.forward.run(operands)
        ctx.plan = plan
        ctx.save_for_backward(*saved)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        backward, places = ctx.plan.backward
        tensors = backward.run([*ctx.saved_tensors, outer])
        return None, *(tensors[place.number] if place else None for place in places)
