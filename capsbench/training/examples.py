"""A trial's training slices: on its device while they are few, and read from disk beyond that."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from capsbench.kernels.operands import CPU
from capsbench.kernels.transfer import upload
from capsbench.preparation.cases import FULL_SHARE, CaseFormat, PreparedCase
from capsbench.preparation.preparation import neighbouring_slices
from capsbench.preparation.resizing import one_hot

CPU_BYTES, GPU_SHARE = 400_000_000, 0.2


def memory_budget(device: torch.device) -> int:
    """The bytes that a trial's training slices may take on the device."""
    if device.type == "cuda":
        # Of what is free, since trials may share a card.
        free, _ = torch.cuda.mem_get_info(device)
        return int(GPU_SHARE * free)
    return CPU_BYTES


class SlicesOnDisk:
    """One tensor of every case, used as if they were all joined on the host."""

    device = CPU

    def __init__(self, cases: Sequence[PreparedCase], name: str, depths: list[int]) -> None:
        self._cases, self._name = cases, name
        self._places = [
            (case, place) for case, depth in enumerate(depths) for place in range(depth)
        ]

    def __len__(self) -> int:
        return len(self._places)

    def index_select(self, axis: int, chosen: Tensor) -> Tensor:
        places = (self._places[number] for number in chosen.tolist())
        slices = [getattr(self._cases[case], self._name)[place].clone() for case, place in places]
        return torch.stack(slices, axis)


class Examples:
    """All the training cases' slices, numbered through. A 2D frame counts as one slice."""

    def __init__(
        self, cases: Sequence[PreparedCase], form: CaseFormat, device: torch.device
    ) -> None:
        self.classes, self.planes, self.device = form.classes, form.planes, device
        first = cases[0]
        context = form.view.context if first.geometry.is_volume else 0
        depths, outside, is_marked = [], [], []
        for case in cases:
            depths.append(len(case.images))
            outside.append(case.outside.repeat(len(case.images), 1 + 2 * context))
            is_marked.append(_has_foreground(case.labels, form))
        starts = np.cumsum([0, *depths[:-1]]).tolist()
        neighbours = [
            start + neighbouring_slices(depth, context)
            for start, depth in zip(starts, depths, strict=True)
        ]
        self._neighbours = torch.cat(neighbours)
        self.outside = torch.cat(outside)[..., None, None].to(device)
        """For each slice, the value of its scan's background in each input channel."""
        self.marked_slices = (
            torch.cat(is_marked).nonzero()[:, 0] if first.geometry.is_volume else None
        )
        """In volumes, the slices that hold a class."""
        slice_bytes = first.images[0].nbytes + first.labels[0].nbytes
        fits = sum(depths) * slice_bytes <= memory_budget(device)
        join = partial(_joined, device=device) if fits else SlicesOnDisk
        self.images, self._labels = (join(cases, name, depths) for name in ("images", "labels"))

    @property
    def count(self) -> int:
        return len(self.images)

    @property
    def ignores(self) -> bool:
        """Whether a plane after the last class marks pixels to ignore."""
        return self.planes > self.classes

    def inputs(self, chosen: Tensor) -> Tensor:
        """These slices, each among its neighbours. Their numbers are on the host."""
        images = self._select(self.images, self._neighbours[chosen].flatten())
        return images.view(len(chosen), -1, *images.shape[2:])

    def share_bytes(self, chosen: Tensor) -> Tensor:
        """Each class's share of each pixel of these slices, and then what is ignored."""
        labels = self._select(self._labels, chosen)
        is_soft = labels.shape[1] > 1
        return labels if is_soft else one_hot(labels, self.planes, torch.uint8) * FULL_SHARE

    def _select(self, slices: Tensor | SlicesOnDisk, chosen: Tensor) -> Tensor:
        return upload(slices.index_select(0, upload(chosen, slices.device)), self.device)


def _has_foreground(labels: Tensor, form: CaseFormat) -> Tensor:
    if form.soft_labels:
        return labels[:, 1 : form.classes].flatten(1).amax(1) > 0
    return ((labels > 0) & (labels <= form.classes - 1)).flatten(1).any(1)


def _joined(
    cases: Sequence[PreparedCase], name: str, depths: list[int], device: torch.device
) -> Tensor:
    first = getattr(cases[0], name)
    joined = torch.empty(sum(depths), *first.shape[1:], dtype=first.dtype, device=device)
    for case, part in zip(cases, joined.split(depths), strict=True):
        part.copy_(getattr(case, name))
    return joined
