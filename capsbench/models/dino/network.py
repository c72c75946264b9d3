"""A small head on the features of a frozen vision transformer, such as DINOv2."""

import hashlib
from functools import cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsbench.errors import SettingError, first_line, require
from capsbench.models.dino.settings import Dino
from capsbench.models.outputs import LogitNetwork
from capsbench.models.unet_fast.network import convolution, upsampled

WIDTH, DROPOUT = 64, 0.3
# The features are taken at these shares of the encoder's depth.
DEPTHS = (0.5, 0.75, 1)
MOST_REMEMBERED_BYTES = 500_000_000


class Encoder(NamedTuple):
    module: Any
    digest: str


@cache
def load_encoder(location: str) -> Encoder:
    """All the networks of a process share it, since none changes it."""
    try:
        import transformers
    except ImportError as error:
        remedy = "run: pip install 'capsbench[dino]'"
        raise SettingError("model", f"cannot import transformers ({error}); {remedy}") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            # What the file lacks, such as a pooling layer, must not change the hash.
            torch.default_generator.manual_seed(0)
            module = transformers.AutoModel.from_pretrained(
                location,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                # On a GPU it would otherwise download kernels, and run them.
                use_kernels=False,
            )
    except Exception as error:
        raise SettingError(
            "encoder",
            f"'{location}' cannot be loaded on this machine ({first_line(error)}). If it is a "
            f"model's name and there is no internet, run 'hf download {location} --local-dir "
            "FOLDER' elsewhere, copy that folder to the same path on each node, and give it as "
            "the encoder",
        ) from None
    cause = f"'{location}' is not a vision transformer, such as facebook/dinov2-small"
    require(isinstance(getattr(module.config, "patch_size", None), int), "encoder", cause)
    hashed = hashlib.sha256()
    for tensor in module.state_dict().values():
        hashed.update(tensor.contiguous().numpy().data)
    return Encoder(module.eval().requires_grad_(False), hashed.hexdigest()[:16])


def _leave_out_encoder(_: nn.Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    """It would add 90 MB to each trial and checkpoint, and its hash is stored instead."""
    for name in [name for name in state if name.startswith(f"{prefix}encoder.")]:
        del state[name]


def _add_encoder(network: Any, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    state.update(network.encoder.state_dict(prefix=f"{prefix}encoder."))


class DinoNet(LogitNetwork):
    def __init__(self, settings: Dino, classes: int) -> None:
        super().__init__()
        self.encoder, digest = load_encoder(settings.location)
        cause = f"'{settings.location}' has other weights here than the study was planned with"
        require(settings.weights in (None, digest), "encoder", f"{cause}; provide the same ones")
        config = self.encoder.config
        self._tokens = max(2, round(settings.side / config.patch_size))
        self._layers = [round(depth * config.num_hidden_layers) for depth in DEPTHS]
        self.head = nn.Sequential(
            nn.Dropout2d(DROPOUT),
            nn.Conv2d(len(DEPTHS) * config.hidden_size, WIDTH, 1),
            nn.ReLU(inplace=True),
            convolution(WIDTH, WIDTH),
            convolution(WIDTH, WIDTH),
            nn.Conv2d(WIDTH, classes, 1),
        )
        self._remembered: dict[bytes, Tensor] = {}
        self.register_state_dict_post_hook(_leave_out_encoder)
        self.register_load_state_dict_pre_hook(_add_encoder)

    def train(self, mode: bool = True) -> "DinoNet":
        super().train(mode)
        self.encoder.eval()
        return self

    def logits(self, images: Tensor) -> list[Tensor]:
        # A GPU would wait longer for the images' hash than it takes to encode them.
        remembers = images.is_cpu and (self.training or self._remembered)
        encode = self._remembered_features if remembers else self._features
        return [upsampled(self.head(encode(images)).contiguous(), images.shape[2:])]

    def _remembered_features(self, images: Tensor) -> Tensor:
        """A training shows each batch several times, and the validation images too."""
        key = hashlib.sha256(images.detach().float().cpu().numpy().tobytes()).digest()
        if key not in self._remembered:
            self._remembered[key] = self._features(images)
        features = self._remembered[key]
        while sum(each.nbytes for each in self._remembered.values()) > MOST_REMEMBERED_BYTES:
            del self._remembered[next(iter(self._remembered))]
        return features

    @torch.no_grad()
    def _features(self, images: Tensor) -> Tensor:
        """Normalised images have about the spread that the encoder was trained on."""
        side = self._tokens * self.encoder.config.patch_size
        if images.shape[1] != 3:
            images = images.mean(1, keepdim=True).expand(-1, 3, -1, -1)
        images = F.interpolate(images, (side, side), mode="bilinear")
        outputs = self.encoder(images, output_hidden_states=True, interpolate_pos_encoding=True)
        # The tokens for the class and for registers come first.
        layers = (outputs.hidden_states[n][:, -(self._tokens**2) :] for n in self._layers)
        features = torch.cat([F.layer_norm(each, each.shape[-1:]) for each in layers], 2)
        return features.unflatten(1, (self._tokens, self._tokens)).movedim(3, 1)
