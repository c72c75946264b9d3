"""Try a user's model before any training, and measure it."""

from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from capsbench.models.base import Shape
from capsbench.models.custom.network import CustomNet
from capsbench.models.custom.settings import Custom, Measures
from capsbench.models.outputs import leaves
from capsbench.plugins.tracing import Trace, fingerprint, mark, marked_sources
from capsbench.plugins.trying import BATCH, traced, trying

_LIGHTNING_HOOKS = ("configure_optimizers", "training_step")


@cache
def tried_model(model: Custom, classes: int, shape: Shape) -> Custom:
    """Run the model in training and in evaluation, and fill in what that shows."""
    tried = model

    def run(trace: Trace) -> list[str]:
        nonlocal tried
        network = CustomNet(model, classes)
        if not (parameters := list(network.parameters())):
            raise ValueError("it has no parameters to train")
        training = network.train().outputs(torch.rand(BATCH, model.channels, *shape))
        returned = [tensor for _, tensor in leaves(training.returned)]
        mark(parameters)
        network.softmax, trace.flop = model.keys.softmax, 0
        evaluation = network.eval().outputs(torch.rand(1, model.channels, *shape))
        if evaluation.are_logits != training.are_logits:
            raise ValueError(
                "it gives logits in only one of training and evaluation; do so in both"
            )
        # Each finds what the other misses: frozen layers, and operations from outside torch.
        prediction = evaluation.heads[0]
        sources = marked_sources(prediction) | _leaf_ids(_graph([prediction]))
        used = [each for each in parameters if id(each) in sources] or parameters
        frozen = sum(each.numel() for each in _untrained(used, returned))
        tried = replace(
            model,
            keys=replace(model.keys, softmax=training.are_logits),
            guessed_output=network.guess,
            unused_hooks=tuple(name for name in _LIGHTNING_HOOKS if hasattr(network.module, name)),
            measures=Measures(shape, sum(each.numel() for each in used), frozen, trace.flop),
        )
        return [fingerprint(returned), fingerprint([prediction])]

    if model.measures:
        # Its id is complete, but it must work at this size too.
        with trying("model", [model.plugin]):
            CustomNet(model, classes)(torch.rand(BATCH, model.channels, *shape))
        return model
    remedy = (
        f"; it was given {len(shape)}D inputs with {model.channels} channels, which the method's "
        "dims, train.grey and train.context can change"
    )
    plugin, (training, prediction) = traced(
        "model", model.finder, [model.plugin], run, remedy if model.channels > 1 else ""
    )
    release = ".".join(torch.__version__.split(".")[:2])
    trace = {"torch": release, "training": training, "prediction": prediction}
    return replace(tried, plugin=plugin, trace=trace | {"shape": list(shape)})


def _graph(outputs: list[Tensor]) -> set[Any]:
    """The nodes that a backward pass from these outputs would visit."""
    waiting, nodes = {output.grad_fn for output in outputs}, set()
    while waiting:
        if (node := waiting.pop()) and node not in nodes:
            nodes.add(node)
            waiting.update(earlier for earlier, _ in node.next_functions)
    return nodes


def _leaf_ids(graph: set[Any]) -> set[int]:
    return {id(node.variable) for node in graph if hasattr(node, "variable")}


def _untrained(parameters: list[Parameter], outputs: list[Tensor]) -> list[Parameter]:
    graph = _graph(outputs)
    if any("Checkpoint" in node.name() for node in graph):
        # It builds its part of the graph only in the backward pass.
        return [each for each in parameters if not each.requires_grad]
    trained = _leaf_ids(graph)
    return [each for each in parameters if id(each) not in trained]


@cache
def require_single_frames(model: Custom, classes: int, shape: Shape) -> None:
    remedy = (
        "; some batches here hold one frame, so set train.batch to 2 or more, and "
        "train.last_batch to filled"
    )
    with trying("model", [model.plugin], remedy):
        CustomNet(model, classes)(torch.rand(1, model.channels, *shape))
