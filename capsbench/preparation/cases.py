"""A case on the network's grid, which every trial with the same settings can share."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsbench.data.intensities import Scales
from capsbench.data.scan import Geometry, Scan
from capsbench.preparation.normalising import fit_normaliser
from capsbench.preparation.preparation import Preparation, resampled_slices
from capsbench.preparation.resizing import resize
from capsbench.preparation.sampling import Sampling
from capsbench.preparation.view import View

FULL_SHARE = 255
FOREGROUND_SAMPLES_A_SLICE = 1000
PLACES_A_CLASS = 256


class CaseFormat(NamedTuple):
    """All that a prepared case depends on, besides the case itself."""

    view: View
    sampling: Sampling
    planes: int
    """The number of classes with the background, and one more if some pixels are ignored."""
    classes: int
    soft_labels: bool


class PreparedCase(NamedTuple):
    geometry: Geometry
    images: Tensor
    """(slices, channels, height, width), not yet normalised."""
    labels: Tensor
    """As bytes: a plane of class numbers for each slice, or else each class's share of a pixel."""
    outside: Tensor
    """Each channel's value beyond the scan's edges."""
    foreground: Tensor
    """(channels, samples): values from under the mask."""
    class_places: Tensor
    """(classes, samples, 3): where some of each class's voxels lie, or -1 if it has none."""
    packed_mask: Tensor

    def mask(self) -> np.ndarray:
        """The class numbers on the scan's own grid."""
        content = zlib.decompress(self.packed_mask.numpy().data)
        return np.frombuffer(content, np.uint8).reshape(self.geometry.shape)


def prepare_case(scan: Scan, mask: np.ndarray, form: CaseFormat) -> PreparedCase:
    """`scan` has been read through the format's view."""
    slices = torch.from_numpy(mask.reshape(-1, *scan.geometry.plane).copy())
    shape = form.sampling.shape_for(scan.geometry)
    # A frame's neighbours do not lie under its mask.
    first = (len(scan.pixels) - form.view.channels) // 2
    own_channels = scan.pixels[first : first + form.view.channels]
    marked = np.flatnonzero((mask > 0) & (mask <= form.classes - 1))
    marked = marked[:: 1 + len(marked) // (FOREGROUND_SAMPLES_A_SLICE * len(slices))]
    return PreparedCase(
        geometry=scan.geometry,
        images=resampled_slices(scan, form.sampling),
        labels=_resampled_labels(slices, shape, form),
        class_places=_class_places(
            slices.numpy(), shape, form.classes if form.sampling.patch else 1
        ),
        outside=torch.from_numpy(_outside(scan)),
        foreground=torch.from_numpy(own_channels.reshape(form.view.channels, -1).take(marked, 1)),
        packed_mask=packed(mask),
    )


def _outside(scan: Scan) -> np.ndarray:
    """A frame's darkest value. A volume may be cut out of tissue, so it goes on as its rim does."""
    pixels = scan.pixels
    if not scan.geometry.is_volume:
        return pixels.min((1, 2))
    rim = np.concatenate([pixels[:, :, [0, -1]], pixels[..., [0, -1]].swapaxes(2, 3)], 3)
    return np.median(rim, (1, 2, 3))


def packed(mask: np.ndarray) -> Tensor:
    return torch.frombuffer(bytearray(zlib.compress(mask.tobytes(), 1)), dtype=torch.uint8)


def _resampled_labels(slices: Tensor, shape: tuple[int, ...], form: CaseFormat) -> Tensor:
    """One class at a time, so that memory does not grow with classes times voxels."""
    regions = ((slices == number)[None, None].float() for number in range(form.planes))
    shares = (resize(region, shape)[0, 0] for region in regions)
    if form.soft_labels:
        return torch.stack([(FULL_SHARE * each).round().to(torch.uint8) for each in shares], 1)
    if slices.shape == shape:
        return slices[:, None]
    best, labels = next(shares), torch.zeros(shape, dtype=torch.uint8)
    for number, share in enumerate(shares, start=1):
        labels.masked_fill_(share > best, number)
        torch.maximum(best, share, out=best)
    return labels[:, None]


def _class_places(slices: np.ndarray, shape: tuple[int, ...], classes: int) -> Tensor:
    places = np.full((classes - 1, PLACES_A_CLASS, 3), -1, np.float32)
    random = np.random.default_rng(0)
    for number in range(1, classes):
        if len(voxels := np.flatnonzero(slices == number)):
            chosen = np.unravel_index(random.choice(voxels, PLACES_A_CLASS), slices.shape)
            places[number - 1] = (np.stack(chosen, 1) + 0.5) * shape / slices.shape
    return torch.from_numpy(places)


def fit_preparation(
    cases: Sequence[PreparedCase], form: CaseFormat, kinds: Sequence[str], scales: Scales = ()
) -> Preparation:
    """Settle a preparation on training cases. `kinds` has each channel's kind of normalisation."""
    normaliser = fit_normaliser(cases, kinds, form.view.frames)
    return Preparation(form.view, form.sampling, normaliser, scales)
