"""What a network returns in training, and the class scores in it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

SMALLEST_SCORE = 1e-30


class Outputs(NamedTuple):
    heads: list[Tensor]
    """The prediction (batch, classes, height, width), then auxiliary ones of any size."""
    are_logits: bool
    """If not, they are scores from 0 up, such as probabilities or capsule lengths."""
    penalty: Tensor | float = 0.0
    """What the network itself adds to the loss."""
    gain: float | None = None
    """Turns scores into logits. Without one, their logarithm does."""
    returned: Any = None
    """What a user's module returned, which holds the heads."""

    def scores(self, head: Tensor) -> Tensor:
        return head.softmax(1) if self.are_logits else head

    def logits(self, head: Tensor) -> Tensor:
        if self.are_logits:
            return head
        return self.gain * head if self.gain else head.clamp(min=SMALLEST_SCORE).log()

    def map(self, change: Callable[[Tensor], Tensor]) -> "Outputs":
        heads = list(map(change, self.heads))
        return self._replace(heads=heads, returned=tree_map_only(Tensor, change, self.returned))


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Tensor]]:
    """The tensors in nested lists, tuples and dicts, with keys such as 'aux.0'."""
    if isinstance(value, Tensor):
        yield key, value
    elif isinstance(value, Mapping | list | tuple):
        for name, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(each, f"{key}.{name}".removeprefix("."))


class LogitNetwork(nn.Module):
    """A network whose `logits` gives its heads. Calling it gives probabilities."""

    def logits(self, images: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def outputs(self, images: Tensor) -> Outputs:
        return Outputs(self.logits(images), are_logits=True)

    def forward(self, images: Tensor) -> Tensor:
        return self.logits(images)[0].softmax(1)


def outputs_of(network: Any, images: Tensor) -> Outputs:
    """Run a network for training, through its `outputs` method if it has one."""
    if hasattr(network, "outputs"):
        return network.outputs(images)
    return Outputs([network(images)], are_logits=False)
