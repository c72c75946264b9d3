"""Write networks as one ONNX file that resizes, normalises and averages as `predict` does."""

import json
import logging
import warnings
from dataclasses import replace
from functools import reduce
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from capsbench.errors import InputError, first_line
from capsbench.files import Warn
from capsbench.models.matwo.network import MatwoCapsNet
from capsbench.outputs import replacing, require_replaceable, signature
from capsbench.prediction.ensemble import Ensemble
from capsbench.preparation.preparation import Preparation
from capsbench.preparation.resizing import resize, resized_sum
from capsbench.store.plan import DataSummary
from capsbench.training.segmenter import Segmenter

TOLERANCE = 0.01
# Sizes that no network has, so that the exporter keeps them apart.
TRACED_SHAPE, CHECKED_SHAPE = (53, 71), (90, 67)


def _resizing(old: int, new: int) -> Tensor:
    """The matrix (new, old) of torch's antialiased bilinear resizing, which ONNX's is not."""
    sources, targets = torch.arange(old) + 0.5, torch.arange(new) + 0.5
    scale = torch.ones_like(sources).sum() / torch.ones_like(targets).sum()
    weights = (1 - (sources - scale * targets[:, None]).abs() / scale.clamp(min=1)).relu()
    return weights / weights.sum(1, keepdim=True)


def _resized(planes: Tensor, shape: tuple[int, ...]) -> Tensor:
    down, along = map(_resizing, planes.shape[2:], shape)
    return down @ planes @ along.T


class _Predictor(nn.Module):
    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__()
        self.segmenters = nn.ModuleList(member.trained.segmenter for member in ensemble.members)
        self._ensemble, self.channels = ensemble, ensemble.preparation.view.inputs

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        images = {size: _resized(image, size) for size in self._ensemble.sizes}
        parts = self._ensemble.mean_scores(images, Segmenter.forward)
        mean = reduce(torch.add, (_resized(part, image.shape[2:]) for part in parts))
        return mean.argmax(1), mean


def _likely_image(preparation: Preparation) -> Tensor:
    """Noise with the intensities of the training images."""
    normaliser, shape = preparation.normaliser, (1, preparation.view.inputs, *CHECKED_SHAPE)
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    lowest = 0 if normaliser.window is None else normaliser.window[0].nan_to_num(neginf=0).cpu()
    return noise * normaliser.deviation.cpu() + normaliser.mean.cpu() + lowest


def write_onnx(
    ensemble: Ensemble, data: DataSummary, to: Path, labels: dict[str, str], warn: Warn
) -> None:
    if to.suffix != ".onnx":
        raise InputError(f"{to}: name a .onnx file")
    if not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise InputError("export needs ONNX's libraries; run: pip install 'capsbench[onnx]'")
    require_replaceable(to, "export")
    import onnxruntime

    for member in ensemble.members:
        member.trained.segmenter.precision = "float32"
    view, image = ensemble.preparation.view, _likely_image(ensemble.preparation)
    parts = ensemble.mean_scores({size: resize(image, size) for size in ensemble.sizes})
    wanted = resized_sum([part[0].cpu() for part in parts], CHECKED_SHAPE, slice(None))
    model = _exported(_Predictor(ensemble).cpu().eval())
    model.doc_string = f"{signature('export')}. For research, not for clinical use."
    facts: dict[str, Any] = {
        "classes": ["background", *data.classes],
        "mask_values": data.mask_values,
        "input": view._asdict(),
    }
    for key, value in (labels | {key: json.dumps(v) for key, v in facts.items()}).items():
        model.metadata_props.add(key=key, value=value)
    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    found = torch.from_numpy(session.run(["scores"], {"image": image.numpy()})[0])
    if not (found - wanted).abs().mean() < TOLERANCE * wanted.abs().mean():
        raise InputError("ONNX Runtime gives other scores than predict does, so nothing is written")
    with replacing(to, "export") as draft:
        draft.write_bytes(content)
    if any(view.standardised):
        warn("give it slices less their volume's mean and over its deviation, both without zeros")
    if any(each.largest_component or each.fill_holes for _, each in ensemble.members):
        warn("the file leaves out largest_component and fill_holes; apply them to its mask")


def _exported(predictor: _Predictor) -> Any:
    for module in predictor.modules():
        if isinstance(module, MatwoCapsNet):
            module.settings = replace(module.settings, kernel="reference")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                predictor,
                (torch.rand(1, predictor.channels, *TRACED_SHAPE),),
                input_names=["image"],
                output_names=["mask", "scores"],
                dynamic_shapes=[{2: "height", 3: "width"}],
                # The optimiser takes x + 1e-9 for x, and so turns guarded divisions into 0 / 0.
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"torch cannot write this network as ONNX: {cause}") from None
    assert program
    # These notes hold the paths of this machine.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    return program.model_proto
