"""Losses of a network's outputs against each class's share of each pixel.

`progress` runs from 0 to 1 over the training. It is a tensor, so that a step needs no host value.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from capsbench.models.outputs import Outputs
from capsbench.preparation.resizing import resize
from capsbench.training.settings import LossName

FIRST_MARGIN, LAST_MARGIN = 0.2, 0.9
DICE_SMOOTHING = 1e-5
# In pixels. Less is only rounding.
LEAST_AREA = 0.01
SURE_LOGIT = 15.0


def _all_but_classes(truth: Tensor) -> tuple[int, ...]:
    return 0, *range(2, truth.ndim)


def dice_ce_loss(logits: Tensor, truth: Tensor, progress: Tensor) -> Tensor:
    """Cross-entropy, plus soft Dice for each class in each image that holds it.

    So a small lesion counts as much as a large one, as it does in the scores. What is wrongly
    found in the other images is shared among those.
    """
    logarithms = logits.log_softmax(1)
    found, true = logarithms[:, 1:].exp().flatten(2), truth[:, 1:].flatten(2)
    overlaps, found_areas, true_areas = (found * true).sum(2), found.sum(2), true.sum(2)
    holds = true_areas > LEAST_AREA
    holders = holds.sum(0).clamp(min=1)
    invented = (found_areas * ~holds).sum(0) / holders
    dice = (2 * overlaps / (found_areas + true_areas + invented + DICE_SMOOTHING)).sum(0) / holders
    return 1 - dice.mean() - (truth * logarithms).mean() * truth.shape[1]


def spread_loss(scores: Tensor, truth: Tensor, progress: Tensor) -> Tensor:
    """Wrong classes must trail the true one by a margin that rises over the first third."""
    margin = FIRST_MARGIN + (LAST_MARGIN - FIRST_MARGIN) * (3 * progress).clamp(max=1)
    true_scores = (scores * truth).sum(1, keepdim=True)
    shortfall = (scores + (margin - true_scores)).relu() * (1 - truth)
    return shortfall.square().mean() * scores.shape[1]


def generalized_dice_loss(scores: Tensor, truth: Tensor, progress: Tensor) -> Tensor:
    """Weights are 1 / area^2. An absent class takes the largest weight of those present."""
    axes = _all_but_classes(truth)
    areas = truth.sum(axes)
    smallest = torch.where(areas > 0, areas, torch.inf).min()
    weights = (smallest / areas.clamp(min=smallest)).square()
    overlap = (weights * (scores * truth).sum(axes)).sum()
    return 1 - 2 * overlap / (weights * (scores.sum(axes) + areas)).sum()


def without_ignored(outputs: Outputs, truth: Tensor) -> tuple[Outputs, Tensor]:
    """Make the ignored pixels background that is surely found, so that no loss learns from them.

    The last plane of `truth` is each pixel's ignored share. Outputs that are not class scores,
    such as a map of edges, keep their values there but pass no gradient.
    """
    is_ignored, truth = truth[:, -1:] >= 0.5, truth[:, :-1]
    dims, classes = truth.ndim - 2, torch.arange(truth.shape[1], device=truth.device)
    background = (classes == 0).float().view(-1, *[1] * dims)
    sure = SURE_LOGIT * (2 * background - 1) if outputs.are_logits else background

    def masked(output: Tensor) -> Tensor:
        is_map = output.ndim > dims + 1 or output.shape[1:] == truth.shape[2:]
        if not (is_map and output.is_floating_point() and len(output) == len(truth)):
            return output
        share = resize(is_ignored.float(), output.shape[-dims:])
        share = share.view(len(share), *(1,) * (output.ndim - dims - 1), *share.shape[2:])
        # A coarse pixel learns nothing if any part of it is ignored.
        output = torch.where(share > 0, output.detach(), output)
        channels = output.shape[-dims - 1] if output.ndim > dims + 1 else None
        if channels == len(sure):
            return torch.where(share >= 0.5, sure, output)
        if channels == 1 and len(sure) == 2:
            # A binary model gives the foreground alone.
            return torch.where(share >= 0.5, sure[1], output)
        return output

    shares = truth / truth.sum(1, keepdim=True).clamp(min=1e-6)
    return outputs.map(masked), torch.where(is_ignored, background, shares)


class HeadLoss(NamedTuple):
    """A loss of one output. Each auxiliary output counts half as much as the one before."""

    function: Callable[[Tensor, Tensor, Tensor], Tensor]
    takes_logits: bool = False

    def __call__(self, outputs: Outputs, truth: Tensor, progress: Tensor) -> Tensor:
        convert = outputs.logits if self.takes_logits else outputs.scores
        first, *rest = (
            self.function(convert(head), resize(truth, head.shape[2:]), progress)
            for head in outputs.heads
        )
        if not rest:
            return first
        total = first + sum(loss / 2**depth for depth, loss in enumerate(rest, start=1))
        return total / (2 - 0.5 ** len(rest))


LOSSES: dict[LossName, HeadLoss] = {
    "dice_ce": HeadLoss(dice_ce_loss, takes_logits=True),
    "spread": HeadLoss(spread_loss),
    "generalized_dice": HeadLoss(generalized_dice_loss),
}
