"""What a study's datasets must have in common, and what a trial's id stands for."""

import numpy as np
import pydicom
import pytest
from conftest import backlog, init, ring, run_in_process, save, write_dataset, write_dicom
from PIL import Image

from capsbench import InputError
from capsbench.execution.resources import Resources
from capsbench.execution.runner import Request, Runner
from capsbench.training import settings

ALSO_TEST = "also_test: {other: {data: other}}"
TRANSFER = "transfer: {from: {data: other, split: {folds: 2}}}"


def write_other(folder, change):
    other = write_dataset(folder / "other", patients=8, first=20)
    listing = other / "manifest.csv"
    listing.write_text(listing.read_text().replace("png,p", "png,q"))
    for path in other.glob("images/*"):
        save(path, change(np.array(Image.open(path))))


@pytest.mark.parametrize("extra", [ALSO_TEST, TRANSFER])
def test_data_on_another_intensity_scale_is_refused(study, tmp_path, extra):
    write_other(tmp_path, lambda image: 16 * image.astype("u2"))
    with pytest.raises(InputError, match=r"has intensities from about .* 'normalise: image'"):
        backlog(study(extra))
    assert backlog(study(extra, train="{size: 16, normalise: image}")).trials


@pytest.mark.parametrize(
    "change", [lambda image: image // 4, lambda image: 257 * image.astype("u2")]
)
def test_darker_pictures_and_a_greater_depth_are_on_the_same_scale(study, tmp_path, change):
    write_other(tmp_path, change)
    assert len(backlog(study(ALSO_TEST)).evaluations) == 8


def test_transfer_modes_never_differ_in_their_channels(study, tmp_path):
    write_other(tmp_path, lambda image: np.stack([image, image // 2, image], 2))
    with pytest.raises(InputError, match="grey must be true under train, because other has 3"):
        backlog(study(TRANSFER))
    trials = backlog(study(TRANSFER, train="{size: 16, grey: true}")).trials.values()
    assert {trial.view.channels for trial in trials} == {1}


def test_the_retrained_mode_has_the_trials_of_the_study_without_a_transfer(study, tmp_path):
    write_other(tmp_path, lambda image: image)
    assert backlog(study()).trials.keys() < backlog(study(TRANSFER)).trials.keys()


def test_workers_change_the_id_of_a_batch_norm_network_only(study):
    path = study(unet="{model: unet_fast, widths: [4, 4]}")

    def ids(workers):
        request = Request(path, path.parent / "runs", resources=Resources(workers=workers))
        return {(t.model.name, t.fold): key for key, t in Runner(request).plan().trials.items()}

    alone, shared = ids(1), ids(2)
    assert {name for (name, fold), key in alone.items() if shared[name, fold] != key} == {
        "unet_fast"
    }


def test_an_id_follows_the_resolved_settings_and_not_the_defaults(study, monkeypatch):
    usual = backlog(study()).trials.keys()
    monkeypatch.setitem(settings.RECIPES["standard"], "weight_decay", 0.2)
    assert not usual & backlog(study()).trials.keys()
    assert usual == backlog(study(train="{steps: 20, size: 16, weight_decay: 0.1}")).trials.keys()


def test_dicom_patients_are_known_across_datasets_and_their_ids_are_never_stored(study, tmp_path):
    people = {"own": [f"Secret{n}" for n in range(6)], "other": ["Secret7", "Secret8", "SECRET1"]}
    for dataset, ids in people.items():
        for number, person in enumerate(ids):
            image, mask = ring(len(dataset) * 10 + number)
            save(tmp_path / dataset / f"masks/{dataset}{number}.png", mask)
            (path := tmp_path / dataset / f"images/{dataset}{number}.dcm").parent.mkdir(
                exist_ok=True
            )
            header = pydicom.dcmread(write_dicom(path, image))
            header.PatientID = person
            header.save_as(path)
        init(tmp_path / dataset)
        (tmp_path / "new.yaml").unlink()
    path = study(ALSO_TEST, data="own", split="{folds: 2, test: [patient_6], run_folds: [0]}")
    frames = run_in_process(path).frames.filter(test_set="other")
    assert set(frames["frame"]) == {"other0", "other1"}
    written = [*tmp_path.glob("runs/**/*.*"), *tmp_path.glob("*/manifest.csv")]
    assert not any(b"secret" in file.read_bytes().lower() for file in written)


@pytest.mark.parametrize("turn", [np.transpose, np.flipud])
def test_a_study_refuses_another_tools_turned_masks(study, tmp_path, turn):
    rows = ["image,mask,patient"]
    for number in range(6):
        image, mask = (np.pad(each, ((0, 16), (10, 0))) for each in ring(number))
        save(tmp_path / f"square/{number}.png", image)
        save(tmp_path / f"square/mask{number}.png", mask)
        save(tmp_path / f"rival/{number}.png", np.ascontiguousarray(turn(mask)))
        rows.append(f"{number}.png,mask{number}.png,p{number}")
    (tmp_path / "square/manifest.csv").write_text("\n".join(rows))
    with pytest.raises(
        InputError, match=r"rival: the masks fit far better (transposed|upside down)"
    ):
        run_in_process(study(data="square", unet="{predictions: rival}"))
    assert not list(tmp_path.glob("runs/_store/*"))
