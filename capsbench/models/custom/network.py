"""Build a user's module, and find the class scores in whatever it returns."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from capsbench.models.custom.settings import Custom
from capsbench.models.outputs import Outputs, leaves
from capsbench.plugins.workspace import Workspace

CLASS_COUNT_NAMES = (
    "classes",
    "num_classes",
    "n_classes",
    "num_class",
    "n_class",
    "out_channels",
    "out_ch",
    "output_ch",
)
CHANNEL_COUNT_NAMES = ("in_channels", "in_chans", "n_channels", "input_channels", "in_ch", "img_ch")
MAIN_OUTPUT_NAMES = ("out", "output", "main", "logits", "final", "seg", "pred", "mask")


def construct(maker: Callable, args: dict[str, Any], classes: int, channels: int = 1) -> Any:
    """Call `maker`, passing the class and channel counts if it has parameters for them."""
    wanted, counts = inspect.signature(maker).parameters, dict[str, int]()
    for names, count in ((CLASS_COUNT_NAMES, classes), (CHANNEL_COUNT_NAMES, channels)):
        counts |= dict.fromkeys([name for name in names if name in wanted][:1], count)
    return maker(**counts | args)


def _are_logits(output: Tensor) -> bool:
    are_probabilities = output.min() >= 0 and (output.float().sum(1) - 1).abs().max() < 1e-2
    return not (are_probabilities or "Sigmoid" in type(output.grad_fn).__name__)


def _without_prefix(_: nn.Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    """Save weights under the names that the user's module gives them."""
    own = {key: state.pop(key) for key in list(state) if key.startswith(f"{prefix}module.")}
    state.update({prefix + key.removeprefix(f"{prefix}module."): t for key, t in own.items()})


def _with_prefix(net: Any, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    """Load weights saved by `_without_prefix`. Those of format 1 already have the prefix."""
    own = {key.removeprefix(prefix): key for key in state if key.startswith(prefix)}
    if own.keys() == net.module.state_dict().keys():
        state.update({f"{prefix}module.{name}": state.pop(key) for name, key in own.items()})


class CustomNet(nn.Module):
    # A CUDA graph would freeze whatever the module decides in Python.
    replayable = False
    guess: str | None = None
    """The output that was last taken for the prediction, if others might have been."""

    def __init__(self, settings: Custom, classes: int) -> None:
        super().__init__()
        self._plugin, self._workspace = settings.plugin, Workspace.of(settings.plugin)
        with self._workspace.entered(self._plugin):
            self.module = construct(
                *self._workspace.resolve(self._plugin), classes, settings.channels
            )
        if not isinstance(self.module, nn.Module):
            raise TypeError(f"it makes a {type(self.module).__name__}, not a torch module")
        self.softmax, self._main, self._classes = (
            settings.keys.softmax,
            settings.keys.output,
            classes,
        )
        self.register_state_dict_post_hook(_without_prefix)
        self.register_load_state_dict_pre_hook(_with_prefix)

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.outputs(images)
        return outputs.scores(outputs.heads[0])

    def outputs(self, images: Tensor) -> Outputs:
        with self._workspace.entered(self._plugin):
            returned = self.module(images)
        heads = self._heads(returned, (len(images), self._classes, *images.shape[2:]))
        if self.softmax is None:
            self.softmax = _are_logits(heads[0])
            if any(_are_logits(head) != self.softmax for head in heads):
                raise ValueError("only some of its outputs are logits; return logits in all")
        if heads[0].shape[1] == 1:
            # A binary model gives the foreground alone.
            heads = [torch.cat([0 * head if self.softmax else 1 - head, head], 1) for head in heads]
        return Outputs(heads, self.softmax, returned=returned)

    def _heads(self, returned: Any, wanted: tuple[int, ...]) -> list[Tensor]:
        """The main output, then the auxiliary ones from fine to coarse."""
        found = dict(leaves(returned))
        if isinstance(returned, Tensor) and returned.ndim == 5:
            # MONAI stacks them.
            found = {str(number): head for number, head in enumerate(returned.unbind(1))}
        if self._classes == 2 and not any(t.shape == wanted for t in found.values()):
            wanted = (
                (wanted[0], 1, *wanted[2:])
                if any(t.shape[1:2] == (1,) for t in found.values())
                else wanted
            )
        heads = {key: t for key, t in found.items() if t.ndim == 4 and t.shape[:2] == wanted[:2]}
        whole = [key for key, head in heads.items() if head.shape == wanted]
        if self._main and len(found) > 1:
            named = (
                str(len(found) + int(self._main))
                if re.fullmatch(r"-\d+", self._main)
                else self._main
            )
            whole = [key for key in whole if key == named]
        if not whole:
            shapes = ", ".join(str(tuple(t.shape)) for t in found.values()) or "no tensor"
            raise ValueError(
                f"it must return {f'as its output {self._main} ' * bool(self._main)}a tensor of "
                f"shape {wanted}, with a channel for the background, not {shapes}"
            )
        whole = [key for key in whole if "aux" not in key] or whole
        whole = [key for key in whole if key.startswith(MAIN_OUTPUT_NAMES)] or whole
        self.guess = whole[0] if whole[1:] else None
        main = heads.pop(whole[0])
        return [main, *sorted(heads.values(), key=lambda head: -head.numel())]
