"""Colours, modalities and neighbours: from files to every kind of network."""

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from conftest import (
    backlog,
    examined,
    init,
    predict,
    read_image,
    ring,
    run_in_process,
    save,
    write_dataset,
    write_pairs,
)
from PIL import Image

from capsbench import InputError
from capsbench.data.reading import read_scan
from capsbench.data.scan import ScanFiles
from capsbench.files import silently
from capsbench.kernels import reference
from capsbench.kernels.cpu import layer
from capsbench.kernels.spec import LayerSpec
from capsbench.metrics.outside import score_folder
from capsbench.models.registry import build_model, model_class
from capsbench.models.unet_res.settings import MatchedUNet
from capsbench.preparation.reading import read_case
from capsbench.preparation.view import View

GREY = ring(0)[0]


def channels_of(path):
    return read_scan(ScanFiles((path,))).pixels


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("count", "place"), [(2, 1), (4, 3), (4, 1), (3, 2)])
@pytest.mark.parametrize("kind", ["u1", "f4"])
def test_no_channel_of_an_array_is_dropped(tmp_path, count, place, kind):
    array = np.zeros((*GREY.shape, count), kind)
    array[..., place] = GREY
    np.save(tmp_path / "a.npy", array)
    tifffile.imwrite(tmp_path / "a.tif", array)
    tifffile.imwrite(
        tmp_path / "j.tif", np.moveaxis(array, 2, 0), imagej=True, metadata={"axes": "CYX"}
    )
    for path in tmp_path.iterdir():
        found = channels_of(path) * (255 if kind == "u1" else 1)
        assert np.allclose(found, np.moveaxis(array, 2, 0)), path


def test_deep_pictures_keep_their_depth(tmp_path):
    deep = np.stack([GREY, GREY // 2, GREY // 3], 2).astype("u2") * 16
    (tmp_path / "c.png").write_bytes(imagecodecs.png_encode(deep))
    (tmp_path / "g.png").write_bytes(imagecodecs.png_encode(deep[..., :1].repeat(3, 2)))
    tifffile.imwrite(tmp_path / "f.tif", GREY / 7, compression="lzw")
    assert np.array_equal(np.rint(65535 * channels_of(tmp_path / "c.png")), np.moveaxis(deep, 2, 0))
    assert np.array_equal(np.rint(65535 * channels_of(tmp_path / "g.png")), [deep[..., 0]])
    assert np.array_equal(read_image(tmp_path / "f.tif"), (GREY / 7).astype("f4"))


def coloured(image):
    """The signal is in the hue, and grey shows little of it."""
    return np.stack([image, 140 - image // 2, np.full_like(image, 90)], 2)


def trial_ids(path):
    return set(backlog(path).trials)


def test_a_study_that_asks_for_grey_has_the_trials_of_grey_files(study, data):
    paths = sorted(data.glob("images/*"))
    colours = [Image.fromarray(coloured(np.array(Image.open(path)))) for path in paths]
    for path, picture in zip(paths, colours, strict=True):
        picture.convert("L").save(path)
    grey = trial_ids(study())
    for path, picture in zip(paths[1:], colours[1:], strict=True):
        picture.save(path)
    assert {trial.model.channels for trial in backlog(study()).trials.values()} == {3}
    assert not trial_ids(study()) & grey
    assert trial_ids(study(train="{steps: 20, size: 16, grey: true}")) == grey
    first = read_case(examined(data).cases[0], View(3, 0, (False,) * 3))[0].pixels
    assert np.array_equal(first, [read_image(paths[0])] * 3)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "matwo", "shape": [2, 3], "kernel": "reference", "reconstruction": "all_classes"},
        {"model": "segcaps"},
        {"model": "unet_res"},
        {"model": "unet_fast"},
        {"model": "nnunet", "widths": [4, 8]},
    ],
    ids=lambda settings: settings["model"],
)
def test_every_model_uses_every_channel(settings):
    network, images = (
        build_model(settings, 3, channels=4),
        torch.rand(2, 4, 16, 16).requires_grad_(),
    )
    network(images)[:, 1].sum().backward()
    assert images.grad.abs().sum((0, 2, 3)).all()
    keys = {k: tuple(v) if isinstance(v, list) else v for k, v in settings.items() if k != "model"}
    model = model_class(settings["model"])(**keys, channels=4)
    count = sum(parameter.numel() for parameter in network.parameters())
    assert model.parameter_count(3) == count
    matched = MatchedUNet(model, "", channels=4).for_data(3, (16, 16))
    assert matched.channels == 4 and matched.parameter_count(3) == pytest.approx(count, 0.02)


def test_the_fused_primary_layer_takes_channels():
    torch.manual_seed(0)
    images, spec = torch.randn(2, 3, 7, 9), LayerSpec(appearance_size=2)
    weights = [(0.3 * torch.randn(s)).requires_grad_() for s in ((8, 3, 5, 5), (8,), (2, 2, 2))]
    outer, results = torch.randn(2, 7, 9, 2, spec.entries), []
    for module in (layer, reference):
        output = module.primary_layer(images, *weights, spec)
        results.append([output, *torch.autograd.grad(output, weights, outer)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_a_plug_in_trains_on_modalities_and_predicts_from_their_files(tmp_path):
    for number in range(6):
        image, mask = ring(number)
        for name, pixels in (("t1", ring(number + 9)[0]), ("t2", image), ("seg", mask)):
            save(tmp_path / f"data/p{number}_{name}.png", pixels)
    dataset = init(tmp_path / "data", "--images *t1.png --images *t2.png --one-file-a-patient")[0]
    (tmp_path / "two.py").write_text(
        "from torch import nn\ndef net(in_channels, classes):\n"
        "    return nn.Conv2d(in_channels, classes, 1)\n"
    )
    (tmp_path / "study.yaml").write_text(
        "name: s\ndata: data\nsplit: {folds: 2, run_folds: [0]}\n"
        "train: {recipe: paper, steps: 150, size: [24, 30], augment: {rotate: 0}}\n"
        "methods: {own: {model: 'two:net', lr: 0.1, loss: dice_ce}}"
    )
    results = run_in_process(tmp_path / "study.yaml")
    assert results.frames["dice"].min() > 0.85
    assert not predict(results, dataset.path, to := tmp_path / "new")
    assert len(list(to.glob("*.png"))) == 6
    assert score_folder(to, dataset, silently, print)["dice"].min() > 0.85


def test_neighbours_come_from_numbered_files_even_without_a_mask(study, data):
    listing = data / "manifest.csv"
    rows = [row for row in listing.read_text().splitlines() if "_0.png" not in row]
    listing.write_text("\n".join(rows))
    path = study(train="{steps: 20, size: 16, context: 2}")
    trial = next(iter(backlog(path).trials.values()))
    case = trial.training[0]
    wanted = [read_image(data / f"images/{case.patient}_{n}.png") for n in (0, 0, 1, 2, 2)]
    assert trial.model.channels == 5 and np.array_equal(
        read_case(case, trial.view)[0].pixels, wanted
    )
    save(data / f"images/{case.patient}_0.png", 255 - GREY)
    assert trial.id not in trial_ids(path)


def test_another_patient_is_never_a_neighbour(study, tmp_path):
    init(write_pairs(tmp_path / "each", count=6), "--one-file-a-patient")
    with pytest.raises(InputError, match=r"context would show p\d.png .* another patient's"):
        backlog(study(data="each", train="{context: 1}"))


def test_a_network_trained_in_grey_is_tested_on_colour_files_in_grey(study, tmp_path):
    other = write_dataset(tmp_path / "other", patients=8, first=20)
    for path in other.glob("images/*"):
        save(path, coloured(np.array(Image.open(path))))
    evaluations = backlog(study("also_test: {other: {data: other}}")).evaluations.values()
    further = [e for e in evaluations if e.cases[0].files.path.is_relative_to(other)]
    assert further
    for evaluation in further:
        scan, _ = read_case(case := evaluation.cases[0], evaluation.source.view)
        assert np.array_equal(scan.pixels, [read_image(case.files.path)])


def test_predict_names_its_neighbours_and_refuses_another_patients(study, tmp_path):
    split, train = "{folds: 2, run_folds: [0]}", "{steps: 2, size: 16, context: 1}"
    results, folder = (
        run_in_process(study(split=split, train=train)),
        write_pairs(tmp_path / "each"),
    )
    (warning,) = predict(results, folder / "images/p1.png", tmp_path / "a")
    assert "p1 is seen in p0.png, p1.png, p2.png" in warning
    init(folder, "--one-file-a-patient")
    with pytest.raises(InputError, match=r"would show p0.png beside p1.png, which is another"):
        predict(results, folder / "images/p1.png", tmp_path / "b")
