"""--set and --method, and all of a file's mistakes at once."""

import json

import pytest
from conftest import report_text
from hypothesis import given
from hypothesis import strategies as st

import capsbench
from capsbench import InputError
from capsbench.config.command_line import Overrides
from capsbench.config.reader import read_study
from capsbench.execution.in_process import InProcess
from capsbench.execution.runner import Request, Runner
from capsbench.store.plan import Range

UNET = "{model: unet_res, widths: [2, 2]}"


def read(path, *settings, methods=(), profile=None):
    return read_study(path, {}, profile, overrides=Overrides(settings, methods))


def setups(study):
    return {row.name: row.candidates[""] for row in study.chains[0][0].methods}


def test_a_setting_beats_the_preview_the_grid_and_a_methods_own(study):
    extra = "grid: {train.steps: [5, 6], train.batch: [1, 2]}\npreview: {train: {size: 32}}"
    path = study(extra, unet="{model: unet_res, match: capsnet, train: {size: 64}}")
    changed = read(
        path, "train.steps=7", "train.size=24", "methods.unet.lr=1e-2", profile="preview"
    )
    assert [chain[0].setting for chain in changed.chains] == ["batch 1", "batch 2"]
    assert {(s.train.steps, s.train.size) for s in setups(changed).values()} == {(7, 24)}
    assert setups(changed)["unet"].lr == 0.01
    assert changed.name == "demo-lr-1e-2-size-24-steps-7"
    assert len(read(path, "grid.train.batch=[1, 2, 3]").chains) == 6


def test_settings_can_replace_add_and_remove_methods_in_any_order(study):
    changes = ["methods.capsnet.widths=[3, 3]", "methods.capsnet.model=unet_res"]
    changes += ["methods.new.lr=0.5", "methods.new.model=segcaps", "methods.unet=", "baseline=new"]
    found = setups(read(study(), *changes))
    assert list(found) == ["capsnet", "new"]
    assert (found["capsnet"].model.widths, found["new"].lr) == ((3, 3), 0.5)


def test_a_setting_reaches_keys_that_have_dots_of_their_own(study):
    path = study("groups: {g: {method: capsnet, vary: {train.batch: [1]}}}")
    changed = read(path, "groups.g.vary.train.batch=[5]", "train.lr_scale.head.*=0.5")
    train = changed.chains[1][0].methods[0].candidates[""].train
    assert (train.batch, dict(train.lr_scale)) == (5, {"head.*": 0.5})
    path = study("search: {trials: 4}\ntune: {unet: {lr: {log: [1, 2]}, train.batch: [1, 2]}}")
    changed = read(path, "tune.unet.lr.log=[3, 4]", "tune.unet.train.batch=")
    assert changed.chains[0][0].methods[1].tuning.space.settings == {"lr": Range(3, 4, True)}
    assert len(read(path, "methods.unet=", "baseline=").chains[0][0].methods) == 1


def test_an_empty_value_removes_an_axis_or_a_methods_own_setting(study):
    unet = "{model: unet_res, match: capsnet, train: {steps: 9}}"
    path = study("grid: {train.batch: [1, 2]}", unet=unet, train="{steps: 5, size: 16}")
    changed = read(path, "grid.train.batch=", "methods.unet.train.steps=", "name=")
    assert (len(changed.chains), setups(changed)["unet"].train.steps) == (1, 5)
    assert changed.name == "study-batch-steps-name"


def test_one_method_keeps_its_trials_and_its_groups(study, tmp_path):
    path = study("groups: {rate: {method: capsnet, vary: {lr: [0.1]}}}")
    whole = capsbench.plan(path, out=tmp_path)
    unet = capsbench.plan(path, out=tmp_path, methods="unet")
    assert unet["id"].equals(whole.filter(method="unet")["id"])
    assert len(read(path, methods=("capsnet",)).chains) == 2


def test_python_values_mean_what_the_options_do():
    given = {"a": [1, 2], "b": "muon", "c": "007", "d": None, "e": {"x": True}}
    wanted = ("a=[1, 2]", "b=muon", "c='007'", "d=null", "e={x: true}")
    assert Overrides.of(given, []).settings == wanted


def test_a_variant_is_recorded_and_leaves_the_studys_results(study, tmp_path):
    path = study(capsnet=UNET, unet=UNET, train="{steps: 2, size: 16}")

    def run(*settings, methods=()):
        request = Request(path, tmp_path / "runs", overrides=Overrides(settings, methods))
        return Runner(request).run(kind=InProcess)

    before = (run().folder / "study.json").read_bytes()
    variant = run("train.steps=3", methods=("unet",))
    assert variant.folder.name == "demo-steps-3-unet"
    assert set(variant.folds.select("method", "steps").rows()) == {("unet", 3)}
    assert variant.plan.command.endswith("--set=train.steps=3 --method=unet")
    assert "Overrides: --set=train.steps=3 --method=unet." in report_text(variant)
    assert run("name=demo", methods=("unet",)).folder.name == "demo-2"
    assert (tmp_path / "runs/demo/study.json").read_bytes() == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["train.steps"], "--set train.steps: write it as KEY=VALUE"),
        (["train.steps=1", "train.steps=2"], "gives 'train.steps' twice"),
        (
            ["train.stps=1"],
            "--set train.stps=1: train.stps is not a known key; did you mean 'steps'",
        ),
        (["train.size=[1"], r"--set train.size=\[1: not valid YAML"),
        (["train.lr=1"], "train.lr belongs to a method"),
        (["methods.unt.lr=1"], "matches no method; did you mean 'unet'"),
        (["methods.unet.lr=1"], "--set methods.unet.lr=1: .* since tune varies methods.unet.lr"),
        (["train={}", "train.size=8"], "both 'train' and its part 'train.size'"),
        (["train.stps="], "train.stps is not a known key"),
    ],
)
def test_a_bad_setting_is_refused(study, settings, message):
    with pytest.raises(InputError, match=message):
        read(study("tune: {capsnet: {lr: [1, 2]}, unet: {lr: [1, 2]}}"), *settings)


def test_all_mistakes_are_reported_at_once_and_none_that_follows_from_another(tmp_path):
    (tmp_path / "study.yaml").write_text(
        "dta: data\n"
        "split: {folds: x, tset: 3}\n"
        "train: {ema: 7, zzz: 1, augment: {rotate: 900}}\n"
        "methods:\n"
        "  a: {model: unet_fst, widths: [8, 16]}\n"
        "  b: {model: matwo, lr: -1, loss: 'nowhere:Loss', loss_args: {x: 1}}\n"
        "  c: {model: unet_res, match: a}\n"
        "  d: {model: matwo, lr: -1}\n"
        "baseline: a\n"
        "grid: {methods.a.lr: [1, 2]}\n"
    )
    with pytest.raises(InputError) as refusal:
        read(tmp_path / "study.yaml", "train.batch=0")
    heading, *lines = str(refusal.value).replace(f"{tmp_path}/study.yaml:", "").splitlines()
    assert heading == " 11 problems" and "`capsbench schema` lists all" in str(lines)
    assert [line.split(": ")[1].split()[0] for line in lines] == [
        *("train.batch", "dta", "split.folds", "split.tset", "train.augment.rotate", "train.ema"),
        *("train.zzz", "methods.a.model", "methods.b.loss", "methods.b.lr", "methods.d.lr"),
    ]


KEYS = st.sampled_from(["data", "methods", "train", "tune", "search", "grid", "a", "lr", "log"])
VALUES = st.recursive(
    st.sampled_from([None, 1, "a", "unet_fast", [1, 2]]), lambda v: st.dictionaries(KEYS, v)
)


@given(st.dictionaries(KEYS, VALUES), st.lists(KEYS, min_size=1, max_size=3), VALUES)
def test_any_study_and_setting_are_read_or_refused(tmp_path, changes, key, value):
    sound = {"data": "ivus20", "methods": {"a": {"model": "unet_fast"}}}
    (tmp_path / "study.yaml").write_text(json.dumps(sound | changes))
    try:
        assert read(tmp_path / "study.yaml", f"{'.'.join(key)}={json.dumps(value)}").chains
    except InputError as error:
        assert str(error).startswith((str(tmp_path), "--set"))


def test_all_slips_of_syntax_are_reported_at_once(study):
    with pytest.raises(InputError, match=r"(?s)2 problems.*'steps:5'.*'name' is repeated"):
        read(study("name: again", train="{steps:5}"))
