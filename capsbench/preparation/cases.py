"""A case at the training size, which every trial with the same settings can share."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsbench.data.intensities import Scales
from capsbench.data.scan import Geometry, Scan
from capsbench.preparation.normalising import fit_normaliser
from capsbench.preparation.preparation import Preparation, resized_slices
from capsbench.preparation.resizing import resize, strongest
from capsbench.preparation.view import View

FULL_SHARE = 255
FOREGROUND_SAMPLES_A_SLICE = 1000


class CaseFormat(NamedTuple):
    """All that a prepared case depends on, besides the case itself."""

    view: View
    size: tuple[int, int]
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
    darkest: Tensor
    """The lowest value of each channel, which is taken for the scan's background."""
    foreground: Tensor
    """(channels, samples): values from under the mask."""
    packed_mask: Tensor

    def mask(self) -> np.ndarray:
        """The class numbers on the scan's own grid."""
        content = zlib.decompress(self.packed_mask.numpy().data)
        return np.frombuffer(content, np.uint8).reshape(self.geometry.shape)


def prepare_case(scan: Scan, mask: np.ndarray, form: CaseFormat) -> PreparedCase:
    """`scan` has been read through the format's view."""
    slices = mask.reshape(-1, *scan.geometry.plane)
    # A frame's neighbours do not lie under its mask.
    first = (len(scan.pixels) - form.view.channels) // 2
    own_channels = scan.pixels[first : first + form.view.channels]
    marked = np.flatnonzero((mask > 0) & (mask <= form.classes - 1))
    marked = marked[:: 1 + len(marked) // (FOREGROUND_SAMPLES_A_SLICE * len(slices))]
    return PreparedCase(
        geometry=scan.geometry,
        images=resized_slices(scan, form.size),
        labels=torch.cat([_resized_labels(torch.tensor(each), form) for each in slices]),
        darkest=torch.from_numpy(scan.pixels.reshape(len(scan.pixels), -1).min(1)),
        foreground=torch.from_numpy(own_channels.reshape(form.view.channels, -1).take(marked, 1)),
        packed_mask=torch.frombuffer(
            bytearray(zlib.compress(mask.tobytes(), 1)), dtype=torch.uint8
        ),
    )


def _resized_labels(mask: Tensor, form: CaseFormat) -> Tensor:
    # One class at a time, so that memory does not grow with classes times pixels.
    regions = ((mask == number)[None, None].float() for number in range(form.planes))
    shares = torch.cat([resize(region, form.size) for region in regions], 1)
    return (FULL_SHARE * shares).round().to(torch.uint8) if form.soft_labels else strongest(shares)


def fit_preparation(
    cases: Sequence[PreparedCase], form: CaseFormat, kinds: Sequence[str], scales: Scales = ()
) -> Preparation:
    """Settle a preparation on training cases. `kinds` has each channel's kind of normalisation."""
    normaliser = fit_normaliser(cases, kinds, form.view.frames)
    return Preparation(form.view, form.size, normaliser, scales)
