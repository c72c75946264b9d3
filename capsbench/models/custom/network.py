"""Build a user's module, and find the class scores in whatever it returns."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from capsbench.models.custom.settings import Custom
from capsbench.models.outputs import Outputs, leaves
from capsbench.plugins.running import construct, loading

MAIN_OUTPUT_NAMES = ("out", "output", "main", "logits", "final", "seg", "pred", "mask")


def _are_logits(output: Tensor) -> bool:
    are_probabilities = output.min() >= 0 and (output.float().sum(1) - 1).abs().max() < 1e-2
    return not (are_probabilities or "Sigmoid" in type(output.grad_fn).__name__)


def _rename(state: dict[str, Any], old_prefix: str, new_prefix: str) -> None:
    weights = {key: state.pop(key) for key in list(state) if key.startswith(old_prefix)}
    state.update({new_prefix + key.removeprefix(old_prefix): t for key, t in weights.items()})


def _on_save(_: nn.Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    """Weights are stored under the names that the user's module gives them."""
    _rename(state, f"{prefix}module.", prefix)


def _on_load(_: nn.Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    _rename(state, prefix, f"{prefix}module.")


class CustomNet(nn.Module):
    guess: str | None = None
    """The output that was last taken for the prediction, if others might have been."""

    def __init__(self, settings: Custom, classes: int) -> None:
        super().__init__()
        with loading(settings.plugin) as (maker, args):
            self.module = construct(maker, args, classes, settings.channels)
        if not isinstance(self.module, nn.Module):
            raise TypeError(f"it makes a {type(self.module).__name__}, not a torch module")
        self.softmax, self._main = settings.keys.softmax, settings.keys.output
        self._classes, self.replayable = classes, getattr(self.module, "replayable", True)
        self.register_state_dict_post_hook(_on_save)
        self.register_load_state_dict_pre_hook(_on_load)

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.outputs(images)
        return outputs.scores(outputs.heads[0])

    def outputs(self, images: Tensor) -> Outputs:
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
        if isinstance(returned, Tensor) and returned.ndim == len(wanted) + 1:
            # MONAI stacks them.
            found = {str(number): head for number, head in enumerate(returned.unbind(1))}
        shapes = [tuple(t.shape) for t in found.values()]
        if self._classes == 2 and wanted not in shapes and any(s[1:2] == (1,) for s in shapes):
            wanted = (wanted[0], 1, *wanted[2:])
        heads = {
            key: t
            for key, t in found.items()
            if t.ndim == len(wanted) and t.shape[:2] == wanted[:2]
        }
        whole = [key for key, head in heads.items() if head.shape == wanted]
        if self._main and len(found) > 1:
            is_from_end = re.fullmatch(r"-\d+", self._main)
            named = str(len(found) + int(self._main)) if is_from_end else self._main
            whole = [key for key in whole if key == named]
        if not whole:
            place = f"as its output {self._main} " if self._main else ""
            raise ValueError(
                f"it must return {place}a tensor of shape {wanted}, with a channel for the "
                f"background, not {', '.join(map(str, shapes)) or 'no tensor'}"
            )
        whole = [key for key in whole if "aux" not in key] or whole
        whole = [key for key in whole if key.startswith(MAIN_OUTPUT_NAMES)] or whole
        self.guess = whole[0] if whole[1:] else None
        main = heads.pop(whole[0])
        return [main, *sorted(heads.values(), key=lambda head: -head.numel())]
