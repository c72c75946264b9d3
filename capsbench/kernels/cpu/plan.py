"""Plan a chain of layers for one size of input, and run it as a differentiable torch function."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsbench.kernels.cpu.launch import CPU, Launch, Place, Shape
from capsbench.kernels.cpu.passes import Pass
from capsbench.kernels.operands import require_shapes


class Operands(NamedTuple):
    """Of one launch. The last two are empty in the forward pass."""

    constants: Sequence[Place]
    weights: Sequence[Place]
    sources: Sequence[Place]
    output: Place
    """In the backward pass, its gradient."""
    source_gradients: Sequence[Place] = ()
    weight_gradients: Sequence[Place] = ()


class Step(NamedTuple):
    """One layer of a plan."""

    launch: Callable[[Operands], tuple[Launch, list[int]]]
    output: Shape
    weights: Sequence[Shape]
    constants: Sequence[Shape] = ()
    """Operands that get no gradient."""
    sources: Sequence[int] = ()
    """The capsules that it reads, numbered through the plan's inputs and then steps' outputs."""
    overwrites: Sequence[int] = ()
    """The sources whose whole gradient it sets. To the others' it adds, or sets only a part."""


class Plan:
    """Call it with the inputs, then each step's constants and weights, for the last output."""

    def __init__(self, inputs: Sequence[Shape], steps: Sequence[Step], training: bool) -> None:
        self._inputs, self._steps = len(inputs), steps
        self._shapes = [*inputs, *(shape for s in steps for shape in (*s.constants, *s.weights))]
        given = (Place(*each) for each in enumerate(self._shapes))
        capsules = [next(given) for _ in inputs]
        self.forward, self._operands = Pass(len(self._shapes)), list[Operands]()
        for index, step in enumerate(steps):
            later = {number for each in steps[index + 1 :] for number in each.sources}
            # The last output gets the last buffer, and one of its own.
            capsules.append((self.forward.reuse if later else self.forward.new)(step.output))
            constants, weights = ([next(given) for _ in s] for s in (step.constants, step.weights))
            sources = [capsules[number] for number in step.sources]
            self._operands.append(Operands(constants, weights, sources, capsules[-1]))
            self.forward.add(*step.launch(self._operands[-1]))
            for number in () if training else set(step.sources) - later:
                self.forward.release(capsules[number])

    @cached_property
    def backward(self) -> tuple[Pass, list[Place | None]]:
        """The pass, and where it leaves each operand's gradient.

        It is given the forward pass's tensors, with the output's gradient in place of the output.
        """
        last = self._operands[-1].output
        backward, gradients = Pass(last.number + 1), {last: last}
        for step, operands in zip(self._steps[::-1], self._operands[::-1], strict=True):
            zeroed = []
            for number, source in zip(step.sources, operands.sources, strict=True):
                if source not in gradients:
                    is_input = number < self._inputs
                    gradients[source] = (backward.new if is_input else backward.reuse)(source.shape)
                    zeroed += [] if number in step.overwrites else [gradients[source]]
                elif number in step.overwrites:
                    raise ValueError("a layer would overwrite the gradient from a later layer")
            gradients |= {weight: backward.new(weight.shape) for weight in operands.weights}
            operands = operands._replace(
                output=gradients[operands.output],
                source_gradients=[gradients[source] for source in operands.sources],
                weight_gradients=[gradients[weight] for weight in operands.weights],
            )
            backward.add(*step.launch(operands), zeroed)
            backward.release(operands.output)
        return backward, [gradients.get(Place(*each)) for each in enumerate(self._shapes)]

    def __call__(self, *operands: Tensor) -> Tensor:
        require_shapes(operands, self._shapes, CPU)
        return _Planned.apply(self, *operands)


class _Planned(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Plan, *operands: Tensor) -> Tensor:
        *kept, output = plan.forward.run(operands)
        ctx.plan = plan
        ctx.save_for_backward(*kept)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        backward, places = ctx.plan.backward
        tensors = backward.run([*ctx.saved_tensors, outer])
        return None, *(place and tensors[place.number] for place in places)
