"""A user's loss, and finding out what it wants from how it treats right and wrong predictions."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from capsbench.models.outputs import Outputs
from capsbench.plugins.plugin import CustomLoss, LossLabels, LossTakes
from capsbench.plugins.running import construct, loading
from capsbench.preparation.resizing import one_hot, resize, strongest
from capsbench.training.losses import HeadLoss

# A loss of probabilities is this near its floor for a perfect prediction, as a share of its range.
PERFECT = 0.02
TOLERANCE = 1e-3
LABEL_FORMS = ["one_hot", "numbers", "numbers_in_a_channel"]


class UsersLoss:
    def __init__(self, settings: CustomLoss, classes: int) -> None:
        self.settings, plugin = settings, settings.plugin
        with loading(plugin) as (self.function, self._args):
            if plugin.target.startswith("torch.") and self._args.get("weight"):
                self._args["weight"] = torch.tensor(self._args["weight"], dtype=torch.float32)
            if inspect.isclass(self.function):
                # In smp's losses, `classes` lists those that count.
                parameter = inspect.signature(self.function).parameters.get("classes")
                if parameter and parameter.default is None:
                    self._args.setdefault("classes", None)
                self.function, self._args = construct(self.function, self._args, classes), {}
        self._device = torch.device("cpu")

    def __call__(self, outputs: Outputs, truth: Tensor, progress: Tensor) -> Tensor:
        if self.settings.takes == "outputs":
            return self.apply(outputs.returned, truth)
        if self.settings.takes == "log_probabilities":
            outputs = outputs._replace(heads=[h.log_softmax(1) for h in outputs.heads])
        of_head = HeadLoss(
            lambda head, true, _: self.apply(head, true), self.settings.takes != "scores"
        )
        return of_head(outputs._replace(gain=None), truth, progress)

    def apply(self, given: Any, truth: Tensor) -> Tensor:
        """Call the loss with labels in the form that it takes. Soft labels are rounded first."""
        numbers = strongest(truth)
        if self.settings.labels == "one_hot":
            labels = one_hot(numbers, truth.shape[1])
        elif self.settings.labels == "foreground":
            labels = (numbers == 1).float()
        else:
            labels = (numbers[:, 0] if self.settings.labels == "numbers" else numbers).long()
        if truth.device != self._device:
            self._device = truth.device
            self._args = tree_map_only(Tensor, lambda t: t.to(truth.device), self._args)
        return self.function(given, labels, **self._args)


def examined_loss(loss: UsersLoss, forward: Callable[[], Outputs]) -> CustomLoss:
    """Find out which inputs the loss takes. `forward` runs the model, as training would."""
    outputs, wanted, errors = forward(), loss.settings, []
    is_several = not isinstance(outputs.returned, Tensor | None)
    is_stacked = (
        isinstance(outputs.returned, Tensor) and outputs.returned.ndim > outputs.heads[0].ndim
    )
    is_binary = isinstance(outputs.returned, Tensor) and outputs.returned.shape[1] == 1
    # One that takes a single output gets each in turn.
    ways = [False]
    if wanted.takes in (None, "outputs") and (is_several or is_binary or is_stacked):
        ways = [False, True] if is_stacked and not is_binary else [True, False]
    for whole in ways:
        usual = ["foreground"] if whole and is_binary else LABEL_FORMS
        probe, working = _Probe(loss, forward, whole), {}
        for labels in [wanted.labels] if wanted.labels else usual:
            loss.settings = replace(wanted, labels=labels)  # type: ignore[arg-type]
            try:
                probe.require_sense()
                working[loss.settings] = probe.value(probe.unsure)
            except Exception as error:
                errors.append(error)
        if not working:
            continue
        _require_one_meaning({settings.labels: value for settings, value in working.items()})
        loss.settings = next(iter(working))
        takes = "outputs" if whole else wanted.takes or probe.what_it_takes(outputs)
        if takes == "logits" and not probe.ignores_shifts():
            probe.require_sigmoids_to_fit(outputs)
        return replace(loss.settings, takes=takes)
    # An error about the loss as a whole says more than one about a form of labels.
    raise min(errors, key=lambda error: not isinstance(error, _SenselessError))


def _require_one_meaning(values: dict[LossLabels | None, float]) -> None:
    """Stop if one-hot labels and class numbers both work but give different values."""
    one_hot, numbers = values.get("one_hot"), values.get("numbers")
    if one_hot is None or numbers is None:
        return
    if not math.isclose(one_hot, numbers, rel_tol=TOLERANCE):
        raise ValueError(
            f"it gives {one_hot:.3g} for one-hot labels, and {numbers:.3g} for the same labels as "
            "class numbers; add 'loss_labels: numbers' or 'loss_labels: one_hot' to the method"
        )


class _SenselessError(ValueError):
    pass


class _Probe:
    """Gives a loss made-up predictions for labels in unequal stripes."""

    def __init__(self, loss: UsersLoss, forward: Callable[[], Outputs], whole: bool) -> None:
        self._loss, self._forward, self._whole = loss, forward, whole
        batch, classes, *depth, height, width = forward().heads[0].shape
        height, width = (height, width) if whole else (max(height, 32), max(width, 4 * classes))
        # Any symmetry would let a loss of probabilities pass for one of logits.
        numbers = (torch.linspace(0, 0.99, width) ** 2 * classes).long().repeat(batch, 1, height, 1)
        numbers[0], numbers[1, :, : height // 2] = numbers[0].flip(-1), 0
        if depth:
            numbers = numbers[:, :, None].repeat(1, 1, depth[0], 1, 1)
        self.right = one_hot(numbers, classes)
        self.wrong, self.signs = self.right.roll(1, 1), 2 * self.right - 1
        noise = torch.randn(self.right.shape, generator=torch.Generator().manual_seed(0))
        self.unsure = (self.right + noise).softmax(1)

    def _tensor(self, prediction: Tensor) -> Tensor:
        outputs = self._forward()

        def replaced(tensor: Tensor) -> Tensor:
            if tensor is outputs.returned and tensor.shape[1] == 1:
                return prediction[:, 1:]
            if tensor.ndim > prediction.ndim:
                return prediction[:, None].expand_as(tensor).contiguous()
            is_head = any(tensor is head for head in outputs.heads)
            return resize(prediction, tensor.shape[2:]) if is_head else tensor

        given = tree_map_only(Tensor, replaced, outputs.returned) if self._whole else prediction
        return self._loss.apply(given, self.right)

    def value(self, prediction: Tensor) -> float:
        try:
            return self._tensor(prediction.clone()).item()
        except (RuntimeError, ValueError, AssertionError):
            # Such as torch's binary cross-entropy, given what is no probability.
            return math.nan

    def require_sense(self) -> None:
        right, wrong = (
            (0.8 * p + 0.2 / p.shape[1]).requires_grad_() for p in (self.right, self.wrong)
        )
        low, high = self._tensor(right * 1), self._tensor(wrong * 1)
        if not (isinstance(low, Tensor) and low.ndim == 0 and low.requires_grad):
            raise _SenselessError("it must return one number, as a tensor with a gradient")
        if not low < high:
            raise _SenselessError(
                f"it gives {low:.3g} for a right prediction and {high:.3g} for a wrong one; it "
                "must be lower for the right one"
            )

    def _alike(self, *predictions: Tensor) -> bool:
        first, *rest = map(self.value, predictions)
        return all(math.isclose(first, v, rel_tol=TOLERANCE, abs_tol=TOLERANCE) for v in rest)

    def ignores_shifts(self) -> bool:
        return self._alike(self.unsure, self.unsure + 2, self.unsure - 3)

    def what_it_takes(self, outputs: Outputs) -> LossTakes:
        perfect, worst = self.value(self.right), self.value(self.wrong)
        gains_from_confidence = any(
            self.value(size * self.signs) < perfect - TOLERANCE for size in (1, 2, 4, 8)
        )
        saturates = self._alike(20 * self.signs, 30 * self.signs + 8, 30 * self.signs - 8)
        if gains_from_confidence and (saturates or self.ignores_shifts()):
            return "logits"
        doubt = self.value((self.right + self.wrong) / 2) - (perfect + worst) / 2
        is_linear = (
            abs(doubt) < TOLERANCE and abs(self.value(3 * self.right) - 3 * perfect) < TOLERANCE
        )
        are_logarithms = outputs.heads[0].logsumexp(1).abs().max() < TOLERANCE
        takes_numbers = self._loss.settings.labels != "one_hot"
        if is_linear and outputs.are_logits and (are_logarithms or takes_numbers):
            return "log_probabilities"
        if perfect <= PERFECT * (worst - perfect):
            return "scores"
        logits = (a * self.right - b for a in (1, 8, 40) for b in (0, 0.3 * a, a, 3))
        if gains_from_confidence and all(self.value(each) >= 0 for each in logits):
            return "logits"
        raise ValueError(
            f"it gives {perfect:.3g} for perfect probabilities, and does not behave as a loss of "
            "logits does. If it can apply a softmax, turn that on in loss_args. Otherwise add one "
            "line to the method: 'loss_takes: scores' for probabilities, or 'loss_takes: logits'"
        )

    def require_sigmoids_to_fit(self, outputs: Outputs) -> None:
        """Stop if a sigmoid loss would get no logits, or skip the background."""
        if self._loss.settings.takes == "logits":
            return
        if not outputs.are_logits:
            raise ValueError(
                "it applies a sigmoid, but this model gives class scores and no logits; choose a "
                "loss with a softmax"
            )
        raised = self.signs.clone()
        raised[:, 0] += 3
        if self.value(raised) == self.value(self.signs):
            raise ValueError(
                "it applies a sigmoid and skips the background, whose channel would stay "
                "untrained; include the background, or use a softmax"
            )
