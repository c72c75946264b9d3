"""Write networks as one ONNX file that resizes, normalises and averages as `predict` does."""

import json
import logging
import warnings
from dataclasses import replace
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
from capsbench.prediction.inference import mean_scores, score_shares, shrunk
from capsbench.store.plan import DataSummary
from capsbench.training.examples import as_batch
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
        self.segmenters = nn.ModuleList(segmenter for segmenter, _ in ensemble.members)
        self._members, self.channels = ensemble.members, ensemble.members[0][0].channels

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        small = shrunk(image, self._members, _resized)
        shares = score_shares(small, self._members, Segmenter.forward)
        mean = mean_scores(shares, image.shape[2:], slice(None), _resized)
        return mean.argmax(1), mean


def write_onnx(
    ensemble: Ensemble, data: DataSummary, to: Path, labels: dict[str, str], warn: Warn
) -> None:
    if to.suffix != ".onnx":
        raise InputError(f"{to}: name a .onnx file")
    if not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise InputError("export needs ONNX's libraries; run: pip install 'capsbench[onnx]'")
    require_replaceable(to, "export")
    import onnxruntime

    first = ensemble.members[0][0]
    noise = torch.randn(first.channels, *CHECKED_SHAPE, generator=torch.Generator().manual_seed(0))
    lowest = 0 if first.window is None else first.window[0].nan_to_num(neginf=0).cpu()
    image = (noise * first.deviation.cpu() + first.mean.cpu() + lowest).numpy()
    for segmenter, _ in ensemble.members:
        segmenter.settings = replace(segmenter.settings, precision="float32")
    small = shrunk(as_batch(image, first.mean.device), ensemble.members)
    wanted = mean_scores(score_shares(small, ensemble.members), CHECKED_SHAPE, slice(None)).cpu()
    model = _exported(_Predictor(ensemble).cpu().eval())
    model.doc_string = f"{signature('export')}. For research, not for clinical use."
    facts: dict[str, Any] = {
        "classes": ["background", *data.classes],
        "mask_values": data.mask_values,
    }
    facts |= {"input": ensemble.view._asdict()}
    for key, value in (labels | {key: json.dumps(v) for key, v in facts.items()}).items():
        model.metadata_props.add(key=key, value=value)
    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    found = torch.from_numpy(session.run(["scores"], {"image": image[None]})[0])
    if not (found - wanted).abs().mean() < TOLERANCE * wanted.abs().mean():
        raise InputError("ONNX Runtime gives other scores than predict does, so nothing is written")
    with replacing(to, "export") as draft:
        draft.write_bytes(content)
    if ensemble.view.standardised:
        warn("give it slices less their volume's mean and over its deviation, both without zeros")
    if any(own.largest_component or own.fill_holes for _, own in ensemble.members):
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
