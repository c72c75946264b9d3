import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from conftest import backlog, cli
from PIL import Image

from capsbench import InputError
from capsbench.config.reader import read_study

STUDIES = Path(__file__).parents[2] / "studies"


def ids(path):
    return list(backlog(path).trials)


def test_scarcity_is_a_preview_by_default_and_the_papers_90_trials_in_full():
    preview, full = (backlog(STUDIES / "scarcity.yaml", profile) for profile in (None, "full"))
    assert preview.plan.profile == "preview"
    assert {len(trial.training) for trial in preview.trials.values()} == {40, 120, 200}
    assert len(full.trials) == 90
    sizes = Counter(trial.params for _, trial in full.plan.entries() if trial.method == "capsnet")
    assert sizes == {32_520: 15, 106_758: 15, 423_270: 15}
    assert {trial.steps for trial in full.trials.values()} == {8000, 24_000, 40_000}


def test_bound_data_makes_the_full_profile_and_never_falls_back(study, data):
    path = study("preview: {train: {epochs: 2}}", data="ivus20")
    bound = backlog(path, ivus20=data).plan
    assert (bound.profile, bound.data["ivus20"].origin) == ("full", "real")
    assert backlog(path, "preview", ivus20=data).tasks[0].steps == 6
    with pytest.raises(InputError, match="no such file"):
        backlog(path, ivus20=data / "nowhere")
    with pytest.raises(InputError, match="did you mean 'ivus20'"):
        backlog(path, ivus2=data)


def test_scalars_take_their_settings_type(study):
    path = study("  no: {model: matwo, shape: [2, 2], lr: 1e-3}\n", name="695e0514", baseline="")
    path.write_text(path.read_text().replace("baseline: \n", ""))
    read = read_study(path, {})
    assert (read.name, read.chains[0][0].methods[2].candidates[""].lr) == ("695e0514", 0.001)


def test_a_key_with_a_colon_and_no_value_takes_its_default(study):
    assert ids(study(train="{steps: 20, batch: , size: 16, seed: }")) == ids(study())


def test_a_grid_merges_mappings_and_shares_repeated_trials(study):
    planned = backlog(
        study("grid:\n  methods.capsnet.lr: [1e-3, 1e-2]\n  train: [{epochs: 1}, {}]\n")
    )
    assert [tuple(cell.grid.values()) for cell in planned.plan.cells] == [
        (0.001, 1),
        (0.001, None),
        (0.01, 1),
        (0.01, None),
    ]
    assert {trial.train.size for trial in planned.trials.values()} == {16}
    assert (len([*planned.plan.entries()]), len(planned.trials)) == (16, 12)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": "{stpes: 5}"}, ":4: train.stpes is not a known key; did you mean 'steps'?"),
        ({"train": "{augment: {flips: no}}"}, ":4: train.augment.flips is not a known key"),
        ({"train": "{steps: 5, epochs: 5}"}, ":4: train.steps and epochs are both given"),
        ({"train": "{steps: many}"}, ":4: train.steps must be a whole number, not 'many'"),
        ({"train": "{steps: 0}"}, ":4: train.steps must be from 1"),
        ({"train": "{steps: 5"}, "not valid YAML"),
        ({"train": "{steps:50}"}, ":4: 'steps:50' is not a 'key: value' pair; put a space"),
        ({"train": "{weight_decay: 0,05}"}, ":4: '05' is not a 'key: value' pair"),
        ({"extra": "where: {view: 2CH, 4CH}"}, ":9: '4CH' is not a 'key: value' pair"),
        ({"train": "{steps: 3.000}"}, ":4: train.steps is ambiguous as 3.000; write 3000 or 3"),
        ({"extra": "grid: {train.weight_decay: [0,01]}"}, ":9: train.weight_decay is ambiguous"),
        ({"train": "5"}, ":4: train must be a mapping"),
        ({"split": "{patients: 06}"}, "a list of patients such as [06]"),
        ({"split": "{run_folds: [5]}"}, "from 0 to 4"),
        ({"split": "{folds: 2, images: 99}"}, ":3: split.images is 99, but"),
        ({"capsnet": "{model: matow}"}, ":6: methods.capsnet.model 'matow' is unknown; did you"),
        ({"capsnet": "{shape: [2, 3]}"}, ":6: methods.capsnet.model is missing"),
        ({"capsnet": "{model: matwo, lr: nan}"}, ":6: methods.capsnet.lr must be from"),
        (
            {"capsnet": "{model: matwo, loss: dice}"},
            "'dice' is unknown; did you mean 'dice_ce'",
        ),
        ({"capsnet": "{model: matwo}"}, ":4: train.size must be at least 32"),
        ({"unet": "{model: unet_res}"}, ":7: methods.unet needs either match"),
        ({"unet": "{model: unet_res, match: unet}"}, ":7: methods.unet.match must name a method"),
        ({"baseline": "unt"}, ":8: baseline is not a method; did you mean 'unet'?"),
        ({"name": "../up"}, ":1: name becomes a folder's name"),
        ({"data": "dta"}, ":2: data is not found"),
        ({"extra": "name: again"}, ":9: 'name' is repeated"),
        ({"extra": "grid: {methods.capsnt.lr: [1]}"}, "no method; did you mean 'capsnet'?"),
        ({"extra": "grid: {trian.size: [8]}"}, "as train.steps does; did you mean 'train'?"),
        ({"extra": "grid: {train.sise: [8]}"}, ":9: train.sise is not a known key"),
        ({"extra": "grid: {train.size: 8}"}, "must list the values"),
        ({"extra": "preview: {train: {sise: 8}}"}, ":9: train.sise is not a known key"),
    ],
)
def test_mistakes_are_named_with_their_line(study, changes, message):
    with pytest.raises(InputError) as refusal:
        backlog(study(**changes))
    assert message in str(refusal.value) and "study.yaml:" in str(refusal.value)


def test_huge_grids_and_alias_bombs_are_refused(study):
    hundred = list(range(1, 101))
    grid = f"grid: {{train.seed: {hundred}, split.seed: {hundred}, train.steps: {hundred}}}"
    bomb = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
    for extra in (grid, bomb, "loop: &loop [*loop]"):
        with pytest.raises(InputError, match="limit"):
            backlog(study(extra))


def test_trial_ids_are_pinned(study):
    """If these change, every stored trial is orphaned."""
    split = "{folds: 2, test: {patients: 2}, order: largest_first}"
    paper = study(split=split, train="{steps: 20, size: 16, recipe: paper}")
    assert ids(paper)[0] == "41505c74d59be8ec"
    assert ids(study())[0] == "9545e3fa97403d06"


def test_ids_follow_settings_and_content_but_not_names_or_places(study, data, tmp_path):
    before = ids(study())
    spelled_out = "{model: matwo, shape: [2, 3], window: 5, loss: dice_ce, lr: 0.005}"
    shutil.copytree(data, tmp_path / "moved é")
    (tmp_path / "moved é/dataset.yaml").write_text("spacing_mm: 0.5")
    renamed = study(name="other", data="moved é", capsnet=spelled_out)
    renamed.write_text(renamed.read_text().replace("capsnet", "mine"))
    assert ids(renamed) == before
    assert not set(ids(study(train="{steps: 20, size: 16, seed: 1}"))) & set(before)
    split = backlog(study()).plan.splits[0]
    Image.new("L", (30, 24), 1).save(data / f"masks/{next(iter(split.test))}.png")
    assert ids(study()) == before
    Image.new("L", (30, 24), 1).save(data / f"masks/{next(iter(split.train))}.png")
    assert not set(ids(study())) & set(before)


def test_plan_prints_json_and_writes_nothing(study, tmp_path):
    trials = json.loads(cli("plan", study(), "--json", cwd=tmp_path).stdout)["trials"]
    assert [(t["method"], t["fold"]) for t in trials] == [
        (m, f) for m in ("capsnet", "unet") for f in (0, 1)
    ]
    assert trials[0]["params"] == 3415
    frames = trials[0]["train"] | trials[0]["validation"] | trials[0]["test"]
    assert frames == {f"p{p}_{f}": f"p{p}" for p in range(6) for f in range(3)}
    assert not (tmp_path / "runs").exists()
