"""Write networks as one ONNX file that resizes, normalises and averages as `predict` does."""

import json
import logging
import math
import warnings
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from capsbench.data.scan import Geometry, Scan
from capsbench.errors import InputError, first_line
from capsbench.files import Warn
from capsbench.geometry import Spacing
from capsbench.models.matwo.network import MatwoCapsNet
from capsbench.outputs import replacing, require_replaceable, signature
from capsbench.prediction.ensemble import Ensemble
from capsbench.prediction.exported import Predictor
from capsbench.preparation.preparation import Preparation
from capsbench.preparation.resizing import resized_sum
from capsbench.store.plan import DataSummary

TOLERANCE = 0.01
# Sizes that no network has, so that the exporter keeps them apart.
TRACED_SHAPE, CHECKED_SHAPE = (19, 53, 71), (21, 90, 67)


def _likely_image(preparation: Preparation) -> Tensor:
    """Slices of noise with the intensities of the training images."""
    normaliser, sides = preparation.normaliser, CHECKED_SHAPE[-preparation.sampling.dims :]
    shape = (math.prod(sides[:-2]), preparation.view.inputs, *sides[-2:])
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    lowest = 0 if normaliser.window is None else normaliser.window[0].nan_to_num(neginf=0).cpu()
    slices = noise * normaliser.deviation.cpu() + normaliser.mean.cpu() + lowest
    return slices.transpose(0, 1).reshape(1, -1, *sides)


def _predicted_scores(ensemble: Ensemble, image: Tensor, spacing: Spacing | None) -> Tensor:
    """What `predict` would take the strongest of."""
    geometry = Geometry(tuple(image.shape[2:]), spacing)
    scan = ensemble.prepare(Scan(image[0].numpy(), image[0, 0].numpy(), geometry))
    slices = [
        resized_sum(parts, geometry.plane, slice(None)) for parts in ensemble.slice_scores([scan])
    ]
    return torch.stack(slices, 2).cpu().reshape(1, -1, *geometry.shape)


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
    in_mm = [each.spacing for each in ensemble.preparations if each.spacing and each.unit == "mm"]
    spacing = tuple(1.25 * size for size in in_mm[0]) if in_mm else None
    inputs = {"image": image} | (
        {"spacing": torch.tensor(spacing, dtype=torch.float64)} if spacing else {}
    )
    wanted = _predicted_scores(ensemble, image, spacing)
    model = _exported(Predictor(ensemble).cpu().eval(), inputs)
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
    found = torch.from_numpy(
        session.run(["scores"], {name: each.numpy() for name, each in inputs.items()})[0]
    )
    if not (found - wanted).abs().mean() < TOLERANCE * wanted.abs().mean():
        raise InputError("ONNX Runtime gives other scores than predict does, so nothing is written")
    with replacing(to, "export") as draft:
        draft.write_bytes(content)
    if any(view.standardised):
        warn("give it scans less their volume's mean and over its deviation, both without zeros")
    if any(each.largest_component or each.fill_holes for _, each in ensemble.members):
        warn("the file leaves out largest_component and fill_holes; apply them to its mask")


def _exported(predictor: Predictor, inputs: dict[str, Tensor]) -> Any:
    from onnxscript import optimizer

    image, *others = inputs.values()
    names = ("depth", "height", "width")[-(image.ndim - 2) :]
    for module in predictor.modules():
        if isinstance(module, MatwoCapsNet):
            module.settings = replace(module.settings, kernel="reference")
        if isinstance(module, nn.Conv3d) and module.bias is None:
            # The exporter would make one up, in the wrong shape.
            module.bias = nn.Parameter(torch.zeros(module.out_channels))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                predictor,
                (torch.rand(*image.shape[:2], *TRACED_SHAPE[-len(names) :]), *others),
                input_names=list(inputs),
                output_names=["mask", "scores"],
                dynamic_shapes=[dict(enumerate(names, start=2)), *[None] * len(others)],
                # The optimiser takes x + 1e-9 for x, and so turns guarded divisions into 0 / 0.
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"torch cannot write this network as ONNX: {cause}") from None
    assert program
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    # These notes hold the paths of this machine.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    return program.model_proto
