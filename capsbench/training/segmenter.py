"""A network together with the preparation and the precision that it is trained under."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from capsbench.kernels.backends import TORCH
from capsbench.kernels.devices import has_fast_bfloat16
from capsbench.kernels.transfer import upload
from capsbench.models.outputs import Outputs, outputs_of
from capsbench.preparation.preparation import Preparation
from capsbench.training.cuda import Replayed
from capsbench.training.memory import reuse_freed_memory


class Segmenter(nn.Module):
    def __init__(
        self,
        network: nn.Module,
        preparation: Preparation,
        device: torch.device,
        precision: str = "float32",
    ) -> None:
        super().__init__()
        reuse_freed_memory()
        if precision == "auto":
            precision = "bfloat16" if has_fast_bfloat16(device) else "float32"
        self.network, self.preparation, self.precision = network, preparation, precision
        self.normaliser = preparation.normaliser
        self.to(device)
        self.replayable: bool = getattr(network, "replayable", True)
        self._replayed: Replayed[Tensor] = Replayed(network, enabled=self.replayable)

    @property
    def device(self) -> torch.device:
        return self.normaliser.mean.device

    def forward(self, images: Tensor, replays: bool = False) -> Tensor:
        """The graph lies inside this call, so that hooks on it also see the replayed ones."""
        return self._replayed(self._scores, images) if replays else self._scores(images)

    def _scores(self, images: Tensor) -> Tensor:
        outputs = self.outputs(self.normaliser.clip(images))
        return outputs.scores(outputs.heads[0])

    def outputs(self, images: Tensor) -> Outputs:
        """Of images that are already clipped, as training's are before they are augmented."""
        images = self.normaliser.standardise(images)
        if self.precision == "float32":
            return outputs_of(self.network, images)
        with self.autocast():
            outputs = outputs_of(self.network, images)
        return outputs.map(_as_float32)

    def autocast(self) -> AbstractContextManager[object]:
        if self.precision == "float32":
            return nullcontext()
        # A CUDA graph cannot hold autocast's cache.
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    def kernel_in_use(self) -> tuple[str, str | None]:
        """What computes the network's layers, and the fault if that is a stand-in."""
        with self.autocast():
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
        return self(upload(images, self.device), replays=True)


def _as_float32(output: Tensor) -> Tensor:
    if not output.is_floating_point():
        return output
    return output.to(torch.float32, memory_format=torch.contiguous_format)
