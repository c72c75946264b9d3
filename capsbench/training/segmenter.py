"""A network together with the normalisation that it was trained under."""

import numpy as np
import torch
from torch import Tensor, nn

from capsbench.training.cuda import Replayed
from capsbench.training.examples import Examples, as_batch, one_hot, resize, strongest

PIXELS_PER_VALIDATION_BATCH = 256 * 256


class Segmenter(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, training_images: Tensor) -> None:
        super().__init__()
        self.network, self.size = network, training_images.shape[-1]
        deviation, mean = torch.std_mean(training_images)
        self.register_buffer("mean", mean)
        self.register_buffer("deviation", torch.where(deviation > 0, deviation, 1))
        self.to(training_images.device)
        self.replayable: bool = getattr(network, "replayable", True)
        self._replayed: Replayed[Tensor] = Replayed(self.replayable)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self._normalised(images))

    def _normalised(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.deviation

    def copy_weights(self) -> dict[str, Tensor]:
        dense = torch.contiguous_format
        return {name: t.clone(memory_format=dense) for name, t in self.state_dict().items()}

    def with_penalty(self, images: Tensor) -> tuple[Tensor, Tensor | float]:
        """The scores, and what the network itself adds to the loss."""
        own = getattr(self.network, "with_penalty", None)
        return own(self._normalised(images)) if own else (self(images), 0.0)

    @torch.no_grad()
    def scores(self, images: Tensor) -> Tensor:
        """Class scores for inference, valid until the next call."""
        if self.training:
            self.eval()
        return self._replayed(self, images)

    def native_scores(self, image: np.ndarray) -> Tensor:
        scores = self.scores(resize(as_batch(image, self.mean.device), (self.size, self.size)))
        return resize(scores, image.shape)

    def segment(self, image: np.ndarray) -> np.ndarray:
        """Class numbers at the image's own size: the scores are resized, not the mask."""
        return strongest(self.native_scores(image))[0, 0].cpu().numpy()

    def dice(self, examples: Examples) -> list[float]:
        """Each foreground class's mean Dice over frames; NaN if it is never there or predicted."""
        batch, by_frame = max(1, PIXELS_PER_VALIDATION_BATCH // self.size**2), []
        for images, labels in zip(*(tensor.split(batch) for tensor in examples), strict=True):
            scores = self.scores(images)
            found, truth = (one_hot(mask, scores.shape[1]) for mask in (strongest(scores), labels))
            by_frame.append(2 * (found * truth).sum((2, 3)) / (found + truth).sum((2, 3)))
        return torch.cat(by_frame).nanmean(0)[1:].tolist()
