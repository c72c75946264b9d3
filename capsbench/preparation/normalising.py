"""Bring intensities to a common scale, with statistics of the training cases."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from capsbench.preparation.cases import PreparedCase

# As in nnU-Net: the values under the masks, less the outermost on each side.
WINDOW_QUANTILES = (0.005, 0.995)
MOST_WINDOW_SAMPLES = 2_000_000
SLICES_AT_ONCE = 32


class Normaliser(nn.Module):
    """Normalises in two steps, since training augments between them."""

    mean: Tensor
    deviation: Tensor
    window: Tensor | None
    background: Tensor

    def __init__(
        self,
        mean: Tensor,
        deviation: Tensor,
        window: Tensor | None = None,
        background: Tensor | None = None,
        per_image: bool = False,
    ) -> None:
        """The statistics are (channels, 1, 1). `window` stacks the lowest and the highest values.

        `background` is what a scan is padded with, if it is smaller than a patch.
        With `per_image`, each image's own mean and deviation are used instead.
        """
        super().__init__()
        self.per_image = per_image
        tensors = {"mean": mean, "deviation": deviation, "window": window, "background": background}
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor, persistent=False)

    def clip(self, images: Tensor) -> Tensor:
        """Clip to the window, and put its lowest value at 0."""
        if self.window is None:
            return images
        low, high = (_per_channel(end, images) for end in self.window)
        return images.clamp(low, high) - torch.where(low.isinf(), 0, low)

    def standardise(self, images: Tensor) -> Tensor:
        if not self.per_image:
            return (images - _per_channel(self.mean, images)) / _per_channel(self.deviation, images)
        deviation, mean = torch.std_mean(images, tuple(range(2, images.ndim)), keepdim=True)
        return (images - mean) / torch.where(deviation > 0, deviation, 1)


def _per_channel(values: Tensor, images: Tensor) -> Tensor:
    return values[..., None] if images.ndim == 5 else values


def fit_normaliser(
    cases: Sequence["PreparedCase"], kinds: Sequence[str], frames: int
) -> Normaliser:
    """`kinds` has each channel's `train.normalise`. All the frames of an input share statistics."""
    channels = len(kinds)
    window = _window(cases, kinds) if "window" in kinds else None
    clip = Normaliser(torch.zeros(()), torch.ones(()), window).clip
    count, sums = 0, torch.zeros(2, channels, dtype=torch.float64)
    outside = []
    for case in cases:
        outside.append(case.outside[:channels].clone())
        images = case.images.reshape(-1, channels, *case.images.shape[2:])
        for part in images.split(SLICES_AT_ONCE):
            values = clip(part).double()
            count += values.numel() // channels
            sums += torch.stack([values.sum((0, 2, 3)), values.square().sum((0, 2, 3))])
    mean = sums[0] / count
    deviation = ((sums[1] - count * mean**2).clamp(min=0) / (count - 1)).sqrt()
    deviation = torch.where(deviation > 0, deviation, 1)
    statistics = (mean, deviation, torch.stack(outside).median(0).values)
    mean, deviation, background = (
        each.float().repeat(frames).view(-1, 1, 1) for each in statistics
    )
    window = None if window is None else window.repeat(1, frames, 1, 1)
    return Normaliser(mean, deviation, window, background, per_image="image" in kinds)


def _window(cases: Sequence["PreparedCase"], kinds: Sequence[str]) -> Tensor:
    """It is endless for the channels of other kinds."""
    most = max(16, MOST_WINDOW_SAMPLES // len(cases))
    samples = (case.foreground for case in cases)
    values = torch.cat([each[:, :: 1 + each.shape[1] // most].clone() for each in samples], 1)
    endless = torch.tensor([[-torch.inf], [torch.inf]])
    ends = values.quantile(torch.tensor(WINDOW_QUANTILES), 1) if values.numel() else endless
    # A class of one value would leave nothing to see.
    applies = torch.tensor([kind == "window" for kind in kinds]) & (ends[0] < ends[1])
    return torch.where(applies, ends, endless)[..., None, None]
