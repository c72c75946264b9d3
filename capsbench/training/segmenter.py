"""A network together with the size, normalisation and precision that it was trained under."""

import math
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from capsbench.kernels.backends import TORCH
from capsbench.models.outputs import Outputs, outputs_of
from capsbench.preparation.resizing import resize_scores, strongest_at, with_array_library
from capsbench.training.cuda import Replayed
from capsbench.training.examples import Validation
from capsbench.training.memory import reuse_freed_memory
from capsbench.training.normalising import deviation_and_mean, windowed
from capsbench.training.settings import Train
from capsbench.training.storage import Stack

PIXELS_PER_INFERENCE_BATCH = 256 * 256


class Segmenter(nn.Module):
    mean: Tensor
    deviation: Tensor
    window: Tensor | None

    def __init__(
        self, network: nn.Module, train: Train, training_images: Stack, window: Tensor | None = None
    ) -> None:
        super().__init__()
        reuse_freed_memory()
        self.network, self.settings, self.channels = network, train, training_images.shape[1]
        deviation, mean = deviation_and_mean(training_images, window)
        self.register_buffer("window", window)
        self.register_buffer("mean", mean)
        self.register_buffer("deviation", torch.where(deviation > 0, deviation, 1))
        self.to(training_images.device)
        self.replayable: bool = getattr(network, "replayable", True)
        self._replayed: Replayed[Tensor] = Replayed(self.replayable)

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.outputs(windowed(images, self.window))
        return outputs.scores(outputs.heads[0])

    def outputs(self, images: Tensor) -> Outputs:
        """Of images that are already windowed, as training's are before they are augmented."""
        mean, deviation = self.mean, self.deviation
        if self.settings.normalise == "image":
            deviation, mean = torch.std_mean(images, (2, 3), keepdim=True)
            deviation = torch.where(deviation > 0, deviation, 1)
        images = (images - mean) / deviation
        if self.settings.precision == "float32":
            return outputs_of(self.network, images)
        with self._precision():
            return outputs_of(self.network, images).map(
                lambda t: t.float() if t.is_floating_point() else t
            )

    def _precision(self) -> AbstractContextManager[object]:
        if self.settings.precision == "float32":
            return nullcontext()
        # A CUDA graph cannot hold autocast's cache.
        return torch.autocast(self.mean.device.type, torch.bfloat16, cache_enabled=False)

    def kernel_in_use(self) -> tuple[str, str | None]:
        """What computes the network's layers, and the fault if that is a stand-in."""
        with self._precision():
            backend = getattr(self.network, "backend", TORCH)
        return backend.name, backend.fault

    def copy_weights(self) -> dict[str, Tensor]:
        dense = torch.contiguous_format
        return {name: t.clone(memory_format=dense) for name, t in self.state_dict().items()}

    @torch.no_grad()
    def scores(self, images: Tensor) -> Tensor:
        """Class scores for inference, valid until the next call."""
        if self.training:
            self.eval()
        return self._replayed(self, images)

    def dice(self, validation: Validation) -> list[float]:
        """Each class's mean Dice over frames or volumes; NaN if it is never there or predicted."""
        batch = max(1, PIXELS_PER_INFERENCE_BATCH // math.prod(self.settings.shape))
        frames = (one for many in validation.images.split(batch) for one in self.scores(many))
        counts = torch.stack(
            [_overlaps(s[None], validation.masks[n]) for n, s in enumerate(frames)]
        )
        if validation.depths:
            counts = torch.stack([volume.sum(0) for volume in counts.split([*validation.depths])])
        shared, ours, theirs = counts.unbind(2)
        return (2 * shared / (ours + theirs)).nanmean(0).tolist()


def _overlaps(scores: Tensor, true: Tensor) -> Tensor:
    """For each class but the background: the pixels in both masks, the found and the true."""
    classes, shape = scores.shape[1], true.shape[2:]
    found = strongest_at(lambda some: resize_scores(scores[:, some], shape), classes, shape)
    library, found, true = with_array_library(found, true)
    # Ignored pixels have the number after the last class.
    found *= true <= classes - 1
    counts: list[Tensor] = []
    for number in range(1, classes):
        ours, theirs = found == number, true == number
        counts += map(library.count_nonzero, (ours & theirs, ours, theirs))
    return torch.stack(list(map(torch.as_tensor, counts))).view(-1, 3)
