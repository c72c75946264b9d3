"""Pass capsules through a layout's layers, with its skips and joins."""

from collections.abc import Callable, Iterable, Iterator

from torch import Tensor

from capsbench.models.capsules.layouts import Layer, sources


def run_layers(
    layout: list[Layer], modules: Iterable[Callable[[list[Tensor]], Tensor]], capsules: Tensor
) -> Iterator[Tensor]:
    """Each layer's output in turn, as (batch, height, width, types, entries)."""
    wiring, outputs = list(sources(layout)), {0: capsules}
    for number, (inputs, module) in enumerate(zip(wiring, modules, strict=True), start=1):
        # Upsampling adds a row or a column to an odd size.
        size = outputs[inputs[-1]].shape[1:3]
        capsules = module([_cut(outputs[each], *size) for each in inputs])
        outputs[number] = capsules
        outputs = {n: outputs[n] for later in wiring[number:] for n in later if n in outputs}
        yield capsules


def _cut(capsules: Tensor, height: int, width: int) -> Tensor:
    return capsules if capsules.shape[1:3] == (height, width) else capsules[:, :height, :width]
