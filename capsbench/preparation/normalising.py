"""Bring intensities to a common scale, with statistics of the training cases."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from capsbench.preparation.cases import PreparedCase

# As in nnU-Net: the values under the masks, less the outermost on each side.
WINDOW_QUANTILES = (0.005, 0.995)
MOST_WINDOW_SAMPLES = 2_000_000

Window = Sequence[float] | None
"""The lowest and the highest value that are told apart."""


class Normalisation(NamedTuple):
    """Each list has an item for each of the network's input channels."""

    mean: list[float]
    deviation: list[float]
    windows: list[Window]
    per_image: bool = False
    """Whether each image's own mean and deviation are used instead."""


class Normaliser(nn.Module):
    """Applies a normalisation in two steps, since training augments between them."""

    low: Tensor
    high: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, normalisation: Normalisation) -> None:
        super().__init__()
        self._per_image, self._has_window = normalisation.per_image, any(normalisation.windows)
        low, high = zip(*(w or (-math.inf, math.inf) for w in normalisation.windows), strict=True)
        lists = {
            "low": low,
            "high": high,
            "mean": normalisation.mean,
            "deviation": normalisation.deviation,
        }
        for name, values in lists.items():
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)

    def clip(self, images: Tensor) -> Tensor:
        """Clip to the windows, and put the lowest value of each at 0."""
        if not self._has_window:
            return images
        return images.clamp(self.low, self.high) - torch.where(self.low.isinf(), 0, self.low)

    def standardise(self, images: Tensor) -> Tensor:
        if not self._per_image:
            return (images - self.mean) / self.deviation
        deviation, mean = torch.std_mean(images, (2, 3), keepdim=True)
        return (images - mean) / torch.where(deviation > 0, deviation, 1)


def fit_normalisation(
    cases: Sequence["PreparedCase"], kinds: Sequence[str], inputs: int
) -> Normalisation:
    """`kinds` has each channel's `train.normalise`. Neighbours share its statistics."""
    channels = len(kinds)
    windows = _windows(cases, kinds)
    clip = Normaliser(Normalisation([0.0] * channels, [1.0] * channels, windows)).clip
    count, sums = 0, torch.zeros(2, channels, dtype=torch.float64)
    for case in cases:
        values = clip(case.images.reshape(-1, channels, *case.images.shape[2:])).double()
        count += values.numel() // channels
        sums += torch.stack([values.sum((0, 2, 3)), values.square().sum((0, 2, 3))])
    mean = sums[0] / count
    deviation = ((sums[1] - count * mean**2).clamp(min=0) / (count - 1)).sqrt().float()
    deviation = torch.where(deviation > 0, deviation, 1)
    frames = inputs // channels
    return Normalisation(
        mean.float().tolist() * frames,
        deviation.tolist() * frames,
        windows * frames,
        "image" in kinds,
    )


def _windows(cases: Sequence["PreparedCase"], kinds: Sequence[str]) -> list[Window]:
    if "window" not in kinds:
        return [None] * len(kinds)
    most = max(16, MOST_WINDOW_SAMPLES // len(cases))
    samples = (case.foreground for case in cases)
    values = torch.cat([each[:, :: 1 + each.shape[1] // most].clone() for each in samples], 1)
    if not values.numel():
        return [None] * len(kinds)
    ends = values.quantile(torch.tensor(WINDOW_QUANTILES), 1).T.tolist()
    # A class of one value would leave nothing to see.
    return [
        (low, high) if kind == "window" and low < high else None
        for kind, (low, high) in zip(kinds, ends, strict=True)
    ]
