"""Several workers that share each batch, and take the step that one worker would."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
import torch.distributed as distributed
from torch import Tensor

from capsbench.models.outputs import Outputs


class WorkerGroup(NamedTuple):
    """This worker's place in the default process group."""

    rank: int = 0
    size: int = 1

    def forward(self, network: Callable[[Tensor], Outputs], images: Tensor) -> Outputs:
        """The whole batch's outputs, with gradients through this worker's frames.

        Workers exchange outputs, since a Dice loss is no mean of losses over parts of a batch.
        """
        if self.size == 1:
            return network(images)
        frames = torch.arange(len(images), device=images.device)[self.rank :: self.size]
        # The last batch of a pass may leave a worker no frame.
        outputs = network(self.own_part(images))

        def whole(part: Tensor) -> Tensor:
            if not part.ndim:
                return _summed(part * len(frames) / len(images))
            zeros = part.new_zeros(len(images), *part.shape[1:])
            return _summed(zeros.index_copy(0, frames, part[: len(frames)]))

        if isinstance(outputs.penalty, Tensor):
            outputs = outputs._replace(penalty=whole(outputs.penalty))
        return outputs.map(whole)

    def own_part(self, batch: Tensor) -> Tensor:
        """This worker's frames, or the first if it has none."""
        return batch[self.rank :: self.size] if self.rank < len(batch) else batch[:1]

    def share_of(self, frames: int) -> float:
        return len(range(self.rank, frames, self.size)) / frames

    def summed(self, part: Tensor) -> Tensor:
        return _summed(part) if self.size > 1 else part

    def sum_gradients(self, parameters: Iterable[Tensor]) -> None:
        if self.size > 1:
            gradients = [each.grad for each in parameters if each.grad is not None]
            distributed.all_reduce(joined := torch.cat([each.flatten() for each in gradients]))
            parts = joined.split([each.numel() for each in gradients])
            for gradient, part in zip(gradients, parts, strict=True):
                gradient.copy_(part.view_as(gradient))


ALONE = WorkerGroup()


def _summed(part: Tensor) -> Tensor:
    distributed.all_reduce(total := part.detach().clone())
    return total + (part - part.detach())
