"""The settings of a frozen encoder from Hugging Face, with a small head."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from capsbench.errors import require_between
from capsbench.models.base import DERIVED, Model, Shape


@dataclass(frozen=True)
class Dino(Model):
    network = "DinoNet"
    standard_lr, standard_steps, gains_from_bfloat16 = 2e-3, 400, True
    batch_uses = 8

    encoder: str = "facebook/dinov2-small"
    """A model's name on Hugging Face, or a folder."""
    side: int = 224
    """What the encoder's input is resized to."""
    weights: str | None = field(default=None, metadata=DERIVED)
    """The hash of the encoder's weights."""
    folders: tuple[Path, ...] = field(default=(), metadata=DERIVED)
    """Where a relative folder is looked for."""

    def __post_init__(self) -> None:
        require_between(self, "side", 28, 2048)

    @property
    def frame_side(self) -> int | None:
        return self.side

    @property
    def levels(self) -> int:
        return 2

    @property
    def location(self) -> str:
        places = (folder / Path(self.encoder).expanduser() for folder in self.folders)
        return str(next(filter(Path.is_dir, places), self.encoder))

    @property
    def identity(self) -> dict[str, Any]:
        return {key: value for key, value in super().identity.items() if key != "folders"}

    def for_data(self, classes: int, shape: Shape) -> Model:
        """This also downloads the weights, before several workers would at once."""
        from capsbench.models.dino.network import load_encoder

        return replace(self, weights=self.weights or load_encoder(self.location).digest)

    def frozen_parameter_count(self, classes: int) -> int:
        return sum(p.numel() for p in self.build(classes).parameters() if not p.requires_grad)
