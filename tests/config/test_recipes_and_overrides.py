"""A recipe is only a set of defaults."""

import pytest
from conftest import backlog, report_text, run_in_process

from capsbench import InputError
from capsbench.training.settings import Augment, Train

UNET = "{model: unet_res, widths: [2, 2]%s}"
FLIPS = """\
import numpy as np, torch

def invert(images, labels, chance):
    return (1 - images if np.random.rand() < chance * torch.rand(()) else images), labels

def loses_labels(images, labels):
    return images
"""


def first_trials(path):
    planned = backlog(path)
    return {t.method: planned.trials[t.id] for _, t in planned.plan.entries() if t.fold == 0}


def test_each_recipe_has_its_losses_and_rates(study):
    def losses(train):
        return [(t.loss, t.lr) for t in first_trials(study(train=train)).values()]

    assert losses("{size: 16}") == [("dice_ce", 5e-3)] * 2
    assert losses("{size: 16, recipe: paper}") == [("spread", 1e-3), ("generalized_dice", 2e-4)]
    assert losses("{size: 16, optimiser: sgd}") == [("dice_ce", 1e-2)] * 2
    assert first_trials(study(train="{size: 16, optimiser: sgd}"))["unet"].train.weight_decay == 0


def test_a_method_overrides_the_study_which_overrides_the_recipe(study):
    train = "{size: 16, epochs: 3, warmup: null, augment: {rotate: 5}}"
    trials = first_trials(study(train=train, unet=UNET % ", train: {recipe: paper, steps: 7}"))
    paper = Train(steps=7, size=16, normalise="dataset", augment=Augment(rotate=5))
    assert trials["unet"].train == paper
    own = trials["capsnet"].train
    assert (own.epochs, own.steps, own.warmup, own.augment.rotate) == (3, None, 100, 5)
    assert own.augment.gamma > 0


def test_capsules_stay_in_float32_and_the_report_says_so(study):
    results = run_in_process(study(train="{steps: 2, size: 16, precision: bfloat16}"))
    text = report_text(results)
    assert "Training: recipe standard, loss dice_ce," in text and "augment: rotate 15" in text
    assert "Training of capsnet: precision float32." in text
    assert "Training of unet: precision bfloat16." in text


def test_the_recipe_and_its_parts_can_be_ablated(study, tmp_path):
    (path := study()).write_text(
        f"data: data\ntrain: {{size: 16}}\nsplit: {{folds: 2}}\nmethods: {{net: {UNET % ''}}}\n"
        "groups:\n  recipe: {vary: {train.recipe: [paper]}}\n"
        "  noise: {vary: {train.augment.noise: [0]}}\n"
        "  size: {vary: {train.size: [[16, 16], [8, 16]]}}"
    )
    assert [list(cell.methods) for cell in backlog(path).plan.cells] == [
        ["net, recipe paper", "net"],
        ["net, noise 0.0", "net"],
        ["net", "net, size [8,16]"],
    ]


def test_own_augmentation_is_repeatable_and_part_of_the_id(study, tmp_path):
    (tmp_path / "flips.py").write_text(FLIPS)
    train = "{steps: 20, size: 16, augment: {custom: flips:invert, custom_args: {chance: 0}}}"
    path = study("grid: {train.augment.custom_args.chance: [0, 1]}", train=train)
    first, again = (run_in_process(path, tmp_path / out) for out in "ab")
    assert first.history.equals(again.history) and "custom flips:invert" in report_text(first)
    never, often = (first.folds.filter(cell=cell)["dice"] for cell in (0, 1))
    assert never.equals(run_in_process(study()).folds["dice"]) and not never.equals(often)


def test_the_report_names_a_choice_at_the_edge(study):
    rates = "tune: {capsnet: {lr: [1e-9, 1e-8, 3e-2]}, unet: {lr: [1e-9, 3e-2, 1e-10]}}"
    changes = {
        "capsnet": UNET % "",
        "unet": UNET % "",
        "train": "{steps: 100, size: 16, warmup: 0}",
    }
    text = report_text(run_in_process(study(rates, **changes)))
    assert "Tuning of unet reached the end of the values tried for lr." in text
    assert "unet: lr 1e-09, 0.03, 1e-10 0.03 2 of 2" in text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": "{recipe: papre}"}, ":4: train.recipe is unknown; did you mean 'paper'?"),
        ({"unet": UNET % ", train: {sise: 8}"}, ":7: methods.unet.train.sise is not a known key"),
        ({"train": "{size: [16, 2]}"}, ":4: train.size must be from 4"),
        (
            {"train": "{augment: {custom_args: {a: 1}}}"},
            "custom_args is only used if 'custom' names",
        ),
        ({"train": "{size: 16, augment: {custom: flips:loses_labels}}"}, "must return the images"),
        ({"extra": "evaluate: {mirrors: true}"}, ":9: evaluate.mirrors is not a known key"),
        (
            {"extra": "grid: {train.batch: [1, 2]}", "unet": UNET % ", train: {batch: 4}"},
            "sets train.batch, which methods.unet would override",
        ),
        ({"extra": "seeds: [1]", "unet": UNET % ", train: {seed: 4}"}, "and seeds are both given"),
    ],
)
def test_mistakes_are_named(study, tmp_path, changes, message):
    (tmp_path / "flips.py").write_text(FLIPS)
    with pytest.raises(InputError) as refusal:
        backlog(study(**changes))
    assert message in str(refusal.value)


def test_methods_that_train_alike_share_a_line(study):
    path = study(train="{steps: 2, size: 32}")
    more = "".join(f"\n  {name}: {{model: unet_fast, lr: 0.03}}" for name in "abc")
    path.write_text(path.read_text().replace("methods:", f"methods:{more}"))
    assert "Training of a, b and c: lr 0.03" in report_text(run_in_process(path))


def test_the_training_line_tells_of_the_first_fold_as_the_plan_does(study, data):
    head, *rows = (data / "manifest.csv").read_text().splitlines()
    rows = [f"{row},{1 + number // 3 / 8}" for number, row in enumerate(rows)]
    (data / "manifest.csv").write_text("\n".join([f"{head},spacing_mm", *rows]))
    split = "{draws: 2, patients: 1, validation: [p0], test: [p1]}"
    results = run_in_process(study(train="{steps: 2, patch: [16, 16]}", split=split))
    spacings = [trial.settings["train"]["spacing"] for _, trial in results.plan.entries()]
    assert spacings[0] != spacings[-1]
    assert f"spacing [{spacings[0][0]},{spacings[0][1]}]" in report_text(results)
