"""`predict` and `export` give the masks that the study scored, whatever the model's settings."""

import numpy as np
import onnxruntime
import pytest
import yaml
from conftest import predict, read_image, run_in_process, write_dataset
from PIL import Image
from stand_ins import write_encoder

from capsbench.models.base import study_fields
from capsbench.models.registry import MODELS, model_class
from capsbench.prediction.choosing import choose_trials
from capsbench.prediction.export import write_onnx
from capsbench.prediction.loading import load_ensemble
from capsbench.store.trials import TrialStore

OWN_CODE = """\
from torch import nn

class Net(nn.Module):
    def __init__(self, classes, encoder, code_size):
        super().__init__()
        self.first = nn.Conv2d(1, code_size, 3, padding=1)
        self.activation, self.last = getattr(nn, encoder)(), nn.Conv2d(code_size, classes, 1)

    def forward(self, images):
        logits = self.last(self.activation(self.first(images)))
        return {"first": logits.flip(3), "second": logits}
"""
METHODS = {
    "matwo": {
        "shape": [2, 3],
        "window": 3,
        "pose_size": 2,
        "appearance_size": 3,
        "pose_treatment": "scale",
        "routing": "dynamic",
        "iterations": 2,
        "reconstruction": "lowest_level",
        "reconstruction_weight": 0.01,
        "train": {"normalise": "image"},
    },
    "segcaps": {"iterations": 1, "train": {"size": 16, "steps": 40}, "lr": 3e-3},
    "unet_res": {
        "widths": [3, 5],
        "strides": [[1, 1], [2, 1]],
        "evaluate": {"mirror": "horizontal"},
    },
    "unet_fast": {"widths": [6, 4], "strides": [[1, 2], [2, 2]], "train": {"size": [20, 28]}},
    "nnunet": {"widths": [4, 6, 6], "strides": [[1, 1], [2, 2], [1, 2]], "deep_supervision": False},
    # It has the same weights' shapes as the default encoder, but computes something else.
    "unet_pretrained": {
        "encoder": "resnetblur18",
        "pretrained": False,
        "train": {"size": 64, "steps": 12},
    },
    "dino": {"encoder": "encoder", "side": 48},
    "own:Net": {"args": {"encoder": "Tanh", "code_size": 6}, "output": "second"},
}


def test_every_built_in_model_is_tried_without_its_defaults():
    assert set(MODELS) < set(METHODS)
    for name in MODELS:
        defaults = {each.name: each.default for each in study_fields(model_class(name))}
        unchanged = {
            key for key in defaults if METHODS[name].get(key, defaults[key]) == defaults[key]
        }
        # test_resolution.py tries the 3D networks.
        assert unchanged <= {"dims", "layout", "kernel"}


@pytest.mark.parametrize("model", METHODS)
def test_predict_and_export_give_the_masks_that_the_study_scored(tmp_path, model):
    data = write_dataset(tmp_path / "data", patients=4)
    (tmp_path / "own.py").write_text(OWN_CODE)
    if model == "dino":
        write_encoder(tmp_path / "encoder")
    study = {
        "data": "data",
        "split": {"folds": 1, "test": ["p0"], "validation": ["p1"]},
        "train": {"steps": 60, "size": 24, "warmup": 0},
        "methods": {"net": {"model": model, "lr": 1e-2} | METHODS[model]},
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    results = run_in_process(tmp_path / "study.yaml")
    (trial,) = choose_trials(results, None, None, None).trials
    scored, _ = TrialStore.beside(results.folder).evaluation(trial.id, trial.evaluation).masks()

    assert not predict(results, data, tmp_path / "new")
    with load_ensemble(results, [trial], pytest.fail) as ensemble:
        write_onnx(ensemble, results.plan.data["data"], tmp_path / "net.onnx", {}, pytest.fail)
    exported = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    for name, mask in zip(results.plan.splits[trial.split].test, scored, strict=True):
        assert len(np.unique(mask)) > 1
        assert np.array_equal(Image.open(tmp_path / f"new/{name}.png"), mask)
        image = read_image(data / f"images/{name}.png")
        # ONNX Runtime rounds differently, which can move a pixel whose two best scores are tied.
        assert (
            np.count_nonzero(exported.run(["mask"], {"image": image[None, None]})[0] != mask) <= 1
        )
