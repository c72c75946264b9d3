"""The settings of a method that is another program: the real nnU-Net."""

import subprocess
import sys
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from capsbench.errors import SettingError, require_between
from capsbench.models.base import DERIVED, Model, Shape

USUAL_EPOCHS, USUAL_STEPS = 1000, 250
# Roughly that of its usual network and batch. It only orders the trials.
STEP_FLOP = 10**12


@dataclass(frozen=True)
class Tool(Model):
    is_per_image = True

    tool: Literal["nnunet"] = "nnunet"
    configuration: Literal["auto", "2d", "3d_fullres"] = "auto"
    epochs: int = USUAL_EPOCHS
    steps_per_epoch: int = USUAL_STEPS
    trainer: str = "nnUNetTrainer"
    python: str | None = None
    """The interpreter of the environment that has it. By default, capsbench's own."""
    version: str | None = field(default=None, metadata=DERIVED)
    modalities: tuple[str, ...] = field(default=(), metadata=DERIVED)
    """Of each channel. nnU-Net normalises CT in a way of its own."""

    def __post_init__(self) -> None:
        require_between(self, "epochs", 1, 100_000)
        require_between(self, "steps_per_epoch", 1, 100_000)

    @property
    def name(self) -> str:
        return "nnU-Net"

    @property
    def interpreter(self) -> str:
        return str(Path(self.python).expanduser()) if self.python else sys.executable

    @property
    def identity(self) -> dict[str, Any]:
        return {key: value for key, value in super().identity.items() if key != "python"}

    def for_data(self, classes: int, shape: Shape) -> "Tool":
        return replace(self, version=installed_version(self.interpreter))

    def forward_flop(self, classes: int, shape: Shape) -> int:
        return STEP_FLOP


@cache
def installed_version(interpreter: str) -> str:
    program = "import importlib.metadata as m; print(m.version('nnunetv2'))"
    try:
        done = subprocess.run([interpreter, "-c", program], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise SettingError(
            "python",
            f"must name a Python that has nnU-Net, and {interpreter} on this machine is none. "
            "Make one with: python -m venv nnunet && nnunet/bin/pip install nnunetv2",
        ) from None
    return done.stdout.decode().strip()
