"""`predict` as one torch module without loops, which can be written as ONNX for any size."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import cast

import torch
from torch import Tensor, nn

from capsbench.prediction.ensemble import Ensemble
from capsbench.preparation.sampling import Sampling
from capsbench.preparation.windows import OVERLAPS, window_count, windows_along
from capsbench.training.segmenter import Segmenter


class Predictor(nn.Module):
    """From an image (1, channels, *shape), and perhaps its spacing, to a mask and scores."""

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__()
        self.segmenters = nn.ModuleList(member.trained.segmenter for member in ensemble.members)
        self._ensemble = ensemble

    def forward(self, image: Tensor, spacing: Tensor | None = None) -> tuple[Tensor, Tensor]:
        parts = (self._share(sampling, image, spacing) for sampling in self._ensemble.preparations)
        mean = reduce(torch.add, parts)
        return mean.argmax(1), mean

    def _share(self, sampling: Sampling, image: Tensor, spacing: Tensor | None) -> Tensor:
        """Each axis goes to the network's inputs by one matrix, and comes back by another."""
        sides = image.shape[2:]
        if not (sampling.patch and sampling.spacing):
            frame = _along_axes(image, list(map(_resizing, sides, sampling.input_shape)))
            scores = self._ensemble.share(sampling, frame, Segmenter.forward)
            return _along_axes(scores, list(map(_resizing, sampling.input_shape, sides)))

        new = torch.tensor(sampling.spacing, dtype=torch.float64)
        old = spacing if spacing is not None and sampling.unit == "mm" else torch.ones_like(new)
        # As in `resample_slices`, scores are not smoothed across slices.
        smooths = (False, True, True)[-len(sides) :]
        windowing = partial(_windowing, OVERLAPS[len(sides)])
        axes = map(windowing, sides, old.unbind(), new.unbind(), sampling.patch, smooths)
        there, back, counts = zip(*axes, strict=True)
        background = self._ensemble.preparations[sampling].normaliser.background
        background = background.view(-1, *[1] * len(sides))
        windows = _along_axes(image - background, there) + background
        # From (1, channels, windows x patch, ...) to a batch of patches, and back.
        dims = len(sides)
        split = [size for pair in zip(counts, sampling.patch, strict=True) for size in pair]
        order = [*range(1, 2 * dims, 2), 0, *range(2, 2 * dims + 1, 2)]
        patches = windows.reshape(image.shape[1], *split).permute(order).flatten(0, dims - 1)
        scores = self._ensemble.share(sampling, patches, Segmenter.forward)
        undone = [order.index(axis) for axis in range(len(order))]
        scores = scores.reshape(*counts, *scores.shape[1:]).permute(undone)
        return _along_axes(scores.reshape(1, len(scores), *windows.shape[2:]), back)


def _along_axes(planes: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    for matrix in matrices:
        planes = planes.movedim(2, -1) @ matrix.T
    return planes


def _resizing(old: int, new: int, smooths: bool = True) -> Tensor:
    """The matrix (new, old) of torch's antialiased linear resizing, which ONNX's is not."""
    sources, targets = torch.arange(old) + 0.5, torch.arange(new) + 0.5
    scale = torch.ones_like(sources).sum() / torch.ones_like(targets).sum()
    reach = scale.clamp(min=1) if smooths else 1
    weights = (1 - (sources - scale * targets[:, None]).abs() / reach).relu()
    return weights / weights.sum(1, keepdim=True)


def _windowing(
    overlap: float, side: int, spacing: Tensor, wanted: Tensor, patch: int, smooths_scores: bool
) -> tuple[Tensor, Tensor, int]:
    """For one axis: the matrices to all its windows and back, and the number of windows."""
    # In the order of `Sampling.shape_for`, so that halves round the same way.
    resampled = (spacing.new_ones(side).sum() * spacing / wanted).round().clamp(min=1).long()
    padded = resampled.clamp(min=patch)
    new, whole = (_as_size(each) for each in (resampled, padded))
    places, weights = windows_along(
        whole, patch, count=_as_size(window_count(padded, patch, overlap))
    )
    picks = (places.reshape(-1, 1) - (padded - resampled) // 2 == torch.arange(new)).float()
    back = _resizing(new, side, smooths_scores) @ (weights.reshape(-1, 1) * picks).T
    return picks @ _resizing(side, new), back, places.shape[0]


def _as_size(number: Tensor) -> int:
    """A size that is known only when the exported file runs."""
    size = cast(int, number.item())
    torch._check(size >= 1)
    return size
