"""Studies that take several rounds or vary a base: groups, stages, tuning, seeds and transfer."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import backlog, cli, do_task, report_text, run_in_process, write_dataset
from PIL import Image
from safetensors.torch import load

import capsbench
from capsbench import InputError
from capsbench.ivus.paper import paper, row_model
from capsbench.store.trials import TrialStore

STUDIES = Path(__file__).parents[2] / "studies"
HEAD = """\
name: demo
data: data
split: {folds: 2, test: [p4, p5], order: largest_first}
train: {steps: 30, size: 16, recipe: paper}
methods:
  net: {model: unet_res, widths: [3, 4], lr: 1e-6}
"""
STAGES = """\
stages:
  rate: {vary: {lr: [1e-7, 2e-2]}}
  width: {vary: {widths: [[1, 1], [6, 6]]}}
  turning: {vary: {train.augment.rotate: [0, 180]}}
"""
TUNED = """\
  other: {model: unet_res, widths: [2, 2]}
baseline: other
seeds: [0, 1]
tune:
  net: {lr: [1e-7, 2e-2]}
  other: [{lr: 1e-2}, {lr: 1.1e-2}]
"""
TRANSFER = """\
transfer:
  from: {data: source, split: {folds: 2, test: {patients: 1}}}
  fine_tune: {train: {steps: 2}}
"""


@pytest.fixture
def write(tmp_path, data):
    def write(text):
        (tmp_path / "study.yaml").write_text(HEAD + text)
        return tmp_path / "study.yaml"

    return write


def test_the_full_ablation_holds_every_published_row_and_no_trial_twice():
    full = backlog(STUDIES / "ablation.yaml", "full")
    for number, cell in enumerate(full.plan.cells):
        table = paper()["tables"][number + 1]
        models = [full.trials[trial.id].model for trial in cell.trials]
        assert models == [row_model(table, row) for row in table["rows"] for _ in range(5)]
    settings = [str(trial.settings) for trial in full.trials.values()]
    assert (len(full.plan.cells), len(settings), len(set(settings))) == (8, 135, 135)


@pytest.mark.parametrize("name", ["ablation", "architectures", "scarcity-tuned", "transfer"])
def test_shipped_studies_share_trials_with_scarcity(name):
    ours, scarcity = (backlog(STUDIES / f"{n}.yaml", "full").trials for n in (name, "scarcity"))
    assert ours.keys() & scarcity.keys()


def test_a_group_is_one_table_against_its_base(write):
    groups = "groups:\n  rate: {vary: {lr: [1e-6, 1e-2]}}\n"
    groups += "  wide: {base: {lr: 1e-2}, vary: [{widths: [5, 5]}]}"
    path = write(groups)
    planned = backlog(path)
    assert [list(cell.methods) for cell in planned.plan.cells] == [
        ["net", "net, lr 0.01"],
        ["net, lr 0.01, widths [5,5]", "net, lr 0.01"],
    ]
    assert [cell.baseline for cell in planned.plan.cells] == ["net", "net, lr 0.01"]
    assert (len([*planned.plan.entries()]), len(planned.trials)) == (8, 6)
    results = run_in_process(path)
    assert not results.frames.select("trial", "frame", "class").is_duplicated().any()
    assert "[3,4] (base)" in report_text(results)


def test_a_stage_starts_from_the_last_winner_and_the_search_resumes(write, tmp_path):
    path = write(STAGES)
    first = backlog(path)
    assert (len(first.plan.cells), len(first.ready), first.plan.later_trials) == (1, 6, 10)
    for task in first.ready[:5]:
        do_task(task, TrialStore(tmp_path / "runs"))
    assert (len(backlog(path).plan.cells), len(backlog(path).ready)) == (1, 1)

    results = run_in_process(path)
    winners = [cell.choices[0].chosen for cell in results.plan.cells]
    assert winners[0] == "net, lr 0.02"
    assert [cell.baseline for cell in results.plan.cells] == ["net", *winners[:2]]
    by_validation = results.folds.group_by("cell", "method").agg(pl.mean("validation_dice"))
    best = by_validation.sort("validation_dice").unique("cell", keep="last").sort("cell")
    assert best["method"].to_list() == winners
    assert "- rate: net, lr 0.02 (" in report_text(results)


def test_tuning_reports_only_each_folds_chosen_candidate(write):
    results = run_in_process(write(TUNED))
    (cell,) = results.plan.cells
    assert (len(cell.trials), len(cell.choices), results.frames["trial"].n_unique()) == (
        16,
        4,
        8,
    )
    assert set(results.folds.filter(method="net")["candidate"]) == {"lr 0.02"}
    for choice in cell.choices:
        chosen = results.folds.filter(method=choice.method, fold=choice.fold)
        assert set(chosen["seed"]) == {0, 1} and set(chosen["candidate"]) == {choice.chosen}
        assert chosen["validation_dice"].mean() == pytest.approx(
            max(choice.validation_dice.values())
        )


@pytest.mark.parametrize("text", [STAGES, TUNED])
def test_changing_test_labels_changes_no_selection(write, data, text):
    path = write(text)
    before = run_in_process(path)
    scores, choices = before.folds["dice"], [cell.choices for cell in before.plan.cells]
    for mask in data.glob("masks/p[45]_*"):
        Image.fromarray(np.uint8([1, 2, 0])[np.array(Image.open(mask))]).save(mask)
    after = run_in_process(path)
    assert [cell.choices for cell in after.plan.cells] == choices
    assert after.folds["seconds"].equals(before.folds["seconds"])
    assert (after.folds["dice"] - scores).abs().max() > 0.3


@pytest.fixture
def source(tmp_path):
    """Eight patients. p4 has a test patient's id; `twin` has a test patient's pixels."""
    folder = write_dataset(tmp_path / "source", patients=8)
    manifest = folder / "manifest.csv"
    manifest.write_text(manifest.read_text().replace(",p5\n", ",twin\n"))
    for image in folder.glob("images/p[!5]*"):
        Image.open(image).point(lambda grey: grey // 2).save(image)
    return folder


def test_transfer_waits_for_its_source_and_keeps_test_patients_out_of_it(write, source, tmp_path):
    path = write(TRANSFER)
    planned = backlog(path)
    assert [task.trial.parent for task in planned.ready] == [None] * 4
    assert len({evaluation.cases for evaluation in planned.evaluations.values()}) == 1
    tuned = [trial for trial in planned.trials.values() if trial.parent]
    sources = [trial.parent for trial in tuned]
    seen = {case.patient for trial in sources for case in trial.training + trial.validation}
    assert (len(sources), seen) == (2, seen - {"p4", "twin"})
    for trial in tuned:
        validating = {case.patient for case in trial.validation}
        assert validating.isdisjoint(case.patient for case in trial.parent.training)

    results = run_in_process(path)
    assert set(results.frames["patient"]) == {"p4", "p5"}
    assert "validates or tests on them: up to 4 patients" in report_text(results)
    assert "different numbers of frames (retrained on 6, zero-shot on" in report_text(results)
    store, trials = TrialStore(tmp_path / "runs"), results.folds.filter(fold=0)
    start = load(store[sources[0].id].model().content)
    moved = {
        mode: max(
            (w - start[name]).abs().max() for name, w in load(store[id].model().content).items()
        )
        for mode, id in trials.select("transfer", "trial").rows()
    }
    assert moved["zero_shot"] == 0 < moved["fine_tuned"] < 1e-5 < moved["retrained"]


def test_several_rounds_run_on_ray(write, source, tmp_path):
    done = cli("run", write(TRANSFER), "--no-estimate", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Trials: 6 of 6 finished," in done.stdout and "zero-shot from source" in done.stdout


def test_transfer_needs_the_same_classes(write, source):
    (source / "dataset.yaml").write_text("classes: {1: wall, 2: lumen}")
    with pytest.raises(InputError, match=r":8: transfer.from.data has the classes"):
        backlog(write(TRANSFER))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            TUNED.replace("[1e-7, 2e-2]", "[1e-7]"),
            "so that the comparison is fair, but net has 1, other has 2",
        ),
        (TUNED.replace("[1e-7, 2e-2]", "[1e-2, 0.01]"), "lists the same settings twice"),
        ("tune: {nett: {lr: [1, 2]}}", ":7: tune.nett is not a known key; did you mean 'net'?"),
        (STAGES.replace("widths", "widht"), ":9: methods.net.widht is not a known key"),
        ("groups: {a: {vary: {lr: 1}}}", ":7: groups.a.vary.lr must list the values"),
        ("groups: {a: {vray: {lr: [1]}}}", "did you mean 'vary'?"),
        ("groups: {aa: {vary: {lr: [1]}}}\npreview: {groups: {aaa: null}}", "did you mean 'aa'?"),
        (STAGES + "tune: {net: {lr: [1, 2]}}", "sets methods.net.lr, which tune would override"),
        ("seeds: [1]\ngrid: {train.seed: [5, 6]}", "and seeds are both given"),
        ("grid: {train.steps: [5], train.epochs: [1]}", "which a later axis would override"),
        ("grid: {train.steps: [50]}\npreview: {train: {steps: 5}}", "the grid would override"),
        (
            "grid: {train.size: [8]}\ngroups: {a: {base: {train.size: 9}, vary: {lr: [1]}}}",
            "of 'a'",
        ),
        ("tune: {net: {train.seed: [1, 2]}}", "luckiest seed"),
        ("stages: {a: {vary: {train.size: [4]}}, b: {vary: {widths: [[1, 1, 1]]}}}", "at least 8"),
        ("  more:\n", "methods.more is empty"),
        ("preview: {methods: {nett: null}}", "did you mean 'net'?"),
        ("published: [9, 11]", "mixes tables"),
        ("seeds: [1, 1]", "must list different whole numbers"),
        ("published: 13", "from 1 to 12"),
        ("transfer: {modes: [zero_shot]}", "transfer.from.data is missing"),
    ],
)
def test_mistakes_are_named(write, text, message):
    with pytest.raises(InputError) as refusal:
        backlog(write(text))
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("profile", "described", "differences"),
    [("full", "", True), ("preview", "", False), ("full", "simulated: true", False)],
)
def test_a_difference_from_the_paper_needs_a_full_run_on_real_data(
    study, data, profile, described, differences
):
    shutil.rmtree(data)
    write_dataset(data, patients=11, frames=5)
    (data / "dataset.yaml").write_text(f"classes: {{1: lumen, 2: wall}}\n{described}")
    path = study(
        "published: [9, 10]",
        split="{images: 50, test: {patients: 1}, run_folds: [0]}",
        train="{steps: 1, size: 16}",
        capsnet="{model: matwo, shape: [3, 5, 7, 9]}",
    )
    results = run_in_process(path, profile=profile)
    rows = [line.split() for line in capsbench.report(results).render().splitlines()]
    assert any(row.count("published") == 3 for row in rows)
    published = rows.index(
        ["capsnet", "71.05", "±", "2.25", "0.521", "±", "0.059", "0.060", "±", "0.009"]
    )
    ours = 100 * results.folds.filter(method="capsnet", **{"class": "wall"})["dice"].item()
    # Our distances are in pixels here, so only Dice can be compared.
    assert (
        rows[published + 1] == ["ours", "minus", "published", f"{ours - 71.05:+.2f}", "-", "-"]
    ) == differences


def test_untuned_and_tuned_tables_share_their_trials(write):
    text = TUNED.replace("[1e-7, 2e-2]", "[1e-6, 2e-2]") + "also_untuned: true"
    planned = backlog(write(text))
    assert [cell.table for cell in planned.plan.cells] == ["untuned", "tuned"]
    assert (len([*planned.plan.entries()]), len(planned.trials)) == (24, 20)
