"""Plan, train or predict with nnU-Net: `python program.py FOLDER`.

It runs in nnU-Net's own environment, so it imports nothing of capsbench. The folder has job.json,
and each case as NAME.npz. A training leaves model.json and weights.npz, and a prediction each
case's mask as NAME.npy. Each epoch adds a line to epochs.jsonl.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

DATASET = "Dataset001_capsbench"


def train(folder: Path, job: dict[str, Any]) -> None:
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
    from nnunetv2.run.run_training import get_trainer_from_args

    _write_dataset(folder, job)
    planning.extract_fingerprints([1], num_processes=job["cpus"])
    planning.plan_experiments([1])
    planning.preprocess([1], configurations=[job["configuration"]], num_processes=[job["cpus"]])
    split = {"train": job["train"], "val": job["validation"]}
    (folder / "preprocessed" / DATASET / "splits_final.json").write_text(json.dumps([split]))
    # With one core, it augments between its steps.
    os.environ["nnUNet_n_proc_DA"] = str(job["cpus"] - 1)  # noqa: SIM112

    torch.manual_seed(job["seed"])
    np.random.seed(job["seed"] % 2**32)
    device = torch.device(job["device"])
    trainer = get_trainer_from_args("1", job["configuration"], 0, job["trainer"], device=device)
    trainer.num_epochs, trainer.num_iterations_per_epoch = job["epochs"], job["steps_per_epoch"]
    trainer.num_val_iterations_per_epoch = max(1, job["steps_per_epoch"] // 5)
    end_epoch = trainer.on_epoch_end

    def on_epoch_end() -> None:
        loss, dice = (trainer.logger.get_value(key, step=-1) for key in _LOGGED)
        with (folder / "epochs.jsonl").open("a") as file:
            print(json.dumps([float(loss), [*map(float, dice)]]), file=file)
        end_epoch()

    trainer.on_epoch_end = on_epoch_end
    trainer.run_training()

    network = getattr(trainer.network, "_orig_mod", trainer.network)
    weights: Any = {name: each.cpu().numpy() for name, each in network.state_dict().items()}
    np.savez(folder / "weights.npz", **weights)
    model = {
        "plans": trainer.plans_manager.plans,
        "dataset": trainer.dataset_json,
        "mirroring": trainer.inference_allowed_mirroring_axes,
    }
    (folder / "model.json").write_text(json.dumps(model))


_LOGGED = ("train_losses", "dice_per_class_or_region")


def _write_dataset(folder: Path, job: dict[str, Any]) -> None:
    import SimpleITK as sitk

    raw, names = folder / "raw" / DATASET, job["train"] + job["validation"]
    for name in names:
        case = np.load(folder / f"{name}.npz")
        files = {f"imagesTr/{name}_{n:04d}": each for n, each in enumerate(case["image"])}
        for stem, voxels in (files | {f"labelsTr/{name}": case["mask"]}).items():
            image = sitk.GetImageFromArray(voxels)
            image.SetSpacing(case["spacing"][::-1].tolist())
            (raw / stem).parent.mkdir(parents=True, exist_ok=True)
            sitk.WriteImage(image, str(raw / f"{stem}.mha"))
    facts = {
        "channel_names": dict(enumerate(job["modalities"])),
        "labels": {name: number for number, name in enumerate(job["labels"])},
        "numTraining": len(names),
        "file_ending": ".mha",
    }
    (raw / "dataset.json").write_text(json.dumps(facts))


def predict(folder: Path, job: dict[str, Any]) -> None:
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    model, weights = (
        json.loads((folder / "model.json").read_text()),
        np.load(folder / "weights.npz"),
    )
    (folder / "fold_0").mkdir(exist_ok=True)
    for name in ("plans", "dataset"):
        (folder / f"{name}.json").write_text(json.dumps(model[name]))
    checkpoint = {
        "network_weights": {name: torch.from_numpy(each) for name, each in weights.items()},
        "trainer_name": job["trainer"],
        "init_args": {"configuration": job["configuration"]},
        "inference_allowed_mirroring_axes": model["mirroring"],
    }
    torch.save(checkpoint, folder / "fold_0" / "checkpoint_final.pth")
    predictor = nnUNetPredictor(device=torch.device(job["device"]), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(folder), (0,))
    for name in job["test"]:
        case = np.load(folder / f"{name}.npz")
        image, spacing = case["image"], case["spacing"].tolist()
        if len(spacing) == 2:
            # As nnU-Net's own readers give a 2D image.
            image, spacing = image[:, None], [999 * max(spacing), *spacing]
        mask = predictor.predict_single_npy_array(image, {"spacing": spacing})
        np.save(folder / f"{name}.npy", mask.astype(np.uint8))


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    for name in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{name}"] = str(folder / name)
    torch.set_num_threads(job["cpus"])
    (predict if "test" in job else train)(folder, job)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
