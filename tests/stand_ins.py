"""Small replacements for what tests cannot download."""

import sys

import torch

# Takes the place of nnU-Net's Python. It tells the classes by their brightness in training.
NNUNET = """\
#!{python}
import json, pathlib, sys
import numpy as np

if sys.argv[1] == "-c":
    sys.exit(print("2.0"))
folder = pathlib.Path(sys.argv[2])
job = json.loads((folder / "job.json").read_text())
cases = {{path.stem: np.load(path) for path in folder.glob("*_*.npz")}}
if "test" in job:
    assert not any("mask" in case for case in cases.values())
    means = np.load(folder / "weights.npz")["means"]
    for name in job["test"]:
        np.save(folder / name, abs(cases[name]["image"][0, ..., None] - means).argmin(-1))
else:
    assert sorted(job["train"] + job["validation"]) == sorted(cases)
    case = cases[job["train"][0]]
    means = [case["image"][0][case["mask"] == label].mean() for label in range(3)]
    np.savez(folder / "weights.npz", means=means)
    (folder / "model.json").write_text("{{}}")
    (folder / "epochs.jsonl").write_text("[0.5, [0.9, 0.8]]\\n" * job["epochs"])
"""


def write_nnunet(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(NNUNET.format(python=sys.executable))
    path.chmod(0o755)


def write_encoder(folder, seed=0):
    """A tiny DINOv2 with random weights, as Hugging Face stores a model."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    Dinov2Model(Dinov2Config(**sizes, image_size=28, patch_size=4)).save_pretrained(folder)
