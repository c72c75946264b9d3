"""A result belongs to the code that is shown."""

import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import torch
from conftest import backlog, cli, do_task, report_text, run_in_process
from safetensors.torch import load_file, save_file

from capsbench import InputError
from capsbench.plugins.finder import Finder
from capsbench.plugins.running import loading, running
from capsbench.store.trials import TrialStore

NETS = """\
import importlib, json, pathlib, sys
import torch
from safetensors.torch import load_file
from torch import nn

sys.path.append(str(pathlib.Path(__file__).parent / "elsewhere"))
import appended
from installed import Block

torch.manual_seed(42)

class Net(nn.Sequential):
    def __init__(self, classes, weights):
        width = json.load(open("cfg.json"))["width"] + appended.MORE
        super().__init__(nn.Conv2d(1, width, 3, padding=1), Block(), nn.Conv2d(width, classes, 1))
        self.gain, self.calls = float(load_file(weights)["gain"]), 0

    def forward(self, images):
        self.calls += 1
        if self.calls > 10:
            images = images * importlib.import_module("late").SCALE
        return super().forward(images * self.gain)
"""
FILES = {
    "nets.py": NETS,
    "late.py": "SCALE = 1",
    "cfg.json": '{"width": 1}',
    "elsewhere/appended.py": "MORE = 1",
    "site-packages/installed/__init__.py": "from .parts import Block",
    "site-packages/installed/parts.py": "from torch.nn import Tanh as Block  # 1",
}
OWN = "{model: nets:Net, args: {weights: start.safetensors}}"
UNET = "{model: unet_res, widths: [2, 2]}"


@pytest.fixture
def path(study, tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    save_file({"gain": torch.ones(())}, tmp_path / "start.safetensors")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    yield study(capsnet=OWN, unet=UNET)
    for name in ("installed", "installed.parts"):
        sys.modules.pop(name, None)


def own_id(path):
    return next(iter(backlog(path).trials))


@pytest.mark.parametrize("name", [name for name in FILES if "__init__" not in name])
def test_a_change_to_anything_that_it_uses_trains_again(path, name):
    before = own_id(path)
    (path.parent / name).write_text(
        FILES[name].replace("1", "2", 1).replace("2, width", "1, 1 * width")
    )
    assert own_id(path) != before


def test_other_weights_in_args_train_again(path):
    before = own_id(path)
    save_file({"gain": torch.zeros(())}, path.parent / "start.safetensors")
    assert own_id(path) != before


def test_comments_formatting_and_a_move_change_nothing(path, tmp_path_factory):
    results, before = run_in_process(path), own_id(path)
    text = NETS.replace("(nn.Sequential):", '(\n  nn.Sequential,\n):\n    """A net."""')
    (path.parent / "nets.py").write_text("# Mine\n" + text.replace('"width"]', "'width'  # why\n]"))
    assert own_id(path) == before
    moved = shutil.copytree(path.parent, tmp_path_factory.mktemp("moved") / "copy")
    assert own_id(moved / path.name) == before
    command = ("predict", results.folder, path.parent / "data", "--method", "capsnet", "--to")
    options = {"env": os.environ | {"PYTHONPATH": str(path.parent / "site-packages")}}
    assert cli(*command, moved / "new", **options).returncode == 0
    (path.parent / "cfg.json").write_text('{"width": 1, "note": 2}')
    assert "or a file that it reads" in cli(*command, moved / "other", **options).stderr


def test_its_files_travel_and_edits_during_a_run_change_nothing(path, tmp_path):
    sent, stores = pickle.dumps(backlog(path).tasks[0]), [TrialStore(tmp_path / n) for n in "ab"]
    do_task(task := pickle.loads(sent), stores[0])
    (tmp_path / "late.py").write_text("SCALE = -1")
    for name in ("nets.py", "cfg.json", "start.safetensors", "elsewhere/appended.py"):
        (tmp_path / name).unlink()
    do_task(pickle.loads(sent), stores[1])
    assert len({store[task.trial.id].outcome()["weights_hash"] for store in stores}) == 1
    (tmp_path / "site-packages/installed/parts.py").write_text("")
    with pytest.raises(InputError, match="the package installed is missing here, or differs"):
        do_task(task, TrialStore(tmp_path / "c"))


UNNAMED = "float(open('sca' + 'le').read())"


def test_a_file_that_is_not_named_is_still_read_and_changes_the_trace(path, tmp_path):
    (tmp_path / "nets.py").write_text(NETS.replace("* self.gain", f"* {UNNAMED}"))
    store, tasks = TrialStore(tmp_path / "runs"), []
    for scale in "23":
        (tmp_path / "scale").write_text(scale)
        tasks.append(backlog(path).tasks[0])
        do_task(tasks[-1], store)
    assert len({store[task.trial.id].outcome()["weights_hash"] for task in tasks}) == 2


@pytest.mark.parametrize("entry", ["tables/scale", "tables"])
def test_what_depends_on_lists_counts_and_travels(path, study, tmp_path, entry):
    late = UNNAMED.replace("'sca'", "'tables/sca'")
    (tmp_path / "nets.py").write_text(NETS.replace('importlib.import_module("late").SCALE', late))
    path = study(capsnet=OWN.replace("}}", f"}}, depends_on: [{entry}]}}"), unet=UNET)
    with pytest.raises(InputError, match=f"study.yaml:6: .*depends_on lists '{entry}', but"):
        backlog(path)
    (tmp_path / "tables").mkdir()
    store, tasks = TrialStore(tmp_path / "runs"), []
    for scale in "23":
        (tmp_path / "tables/scale").write_text(scale)
        tasks.append(backlog(path).tasks[0])
    shutil.rmtree(tmp_path / "tables")
    for task in tasks:
        do_task(task, store)
    assert len({store[task.trial.id].outcome()["weights_hash"] for task in tasks}) == 2


def test_depends_on_needs_code_of_the_users(study):
    with pytest.raises(InputError, match="depends_on only applies to code of your own"):
        backlog(study(unet=UNET.replace("}", ", depends_on: [$GAIN]}")))


def test_a_file_that_the_code_writes_does_not_count(path, tmp_path):
    log = f"open({str(tmp_path / 'log.txt')!r}, 'a').write('.')"
    (tmp_path / "nets.py").write_text(NETS.replace("self.calls += 1", log))
    assert own_id(path) == own_id(path)


def test_a_module_with_a_computed_name_travels(path, tmp_path):
    computed = '__import__("la" + "te").SCALE'
    text = NETS.replace('importlib.import_module("late").SCALE', "1").replace(
        "self.gain)", f"{computed})"
    )
    (tmp_path / "nets.py").write_text(text)
    task, store = backlog(path).tasks[0], TrialStore(tmp_path / "runs")
    (tmp_path / "late.py").unlink()
    do_task(task, store)
    assert store[task.trial.id].finished


def test_copies_lie_in_scratch_and_each_block_has_its_own_modules(tmp_path):
    plugins, usual = {}, (Path.cwd(), list(sys.path), list(sys.meta_path))
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "same.py").write_text(f"def where(): return {name!r}, __file__")
        plugins[name] = Finder([tmp_path / name]).find("model", "same:where", {})
    (scratch := tmp_path / "scratch").mkdir()
    for name in ("first", "second", "first"):
        with running([plugins[name]], scratch), loading(plugins[name]) as (where, _):
            assert where()[0] == name and Path(where()[1]).is_relative_to(scratch)
    assert (Path.cwd(), sys.path, sys.meta_path) == usual
    assert "same" not in sys.modules and not list(scratch.iterdir())


def test_the_trials_seed_holds_and_weights_load_as_the_docs_say(path, study, tmp_path):
    still = study("seeds: [0, 1]", capsnet=OWN.replace("}}", "}, lr: 1e-12}"), unet=UNET)
    trials = run_in_process(still).folds.filter(method="capsnet")["trial"].unique()
    stored = [load_file(tmp_path / f"runs/_store/{trial}/weights.safetensors") for trial in trials]
    assert len({round(weights["network.0.weight"].sum().item(), 4) for weights in stored}) == 4
    assert set(stored[0]) == {"mean", "deviation", "background"} | {
        f"network.{layer}.{kind}" for layer in "02" for kind in ("weight", "bias")
    }


SHARING = """\
import torch.nn.functional as F
from torch import nn

state = {"penalty": 0}

def net(classes, penalty=0.0, unused=0):
    state["penalty"] = penalty
    return nn.Conv2d(1, classes, 3, padding=1)

def loss(logits, target):
    return F.cross_entropy(logits, target) + state["penalty"] * logits.square().mean()

class Pooled(nn.Conv2d):
    def __init__(self, classes):
        super().__init__(1, classes, 1)
        self.norm = nn.BatchNorm2d(classes)

    def forward(self, images):
        logits = super().forward(images)
        return logits + self.norm(logits.mean((2, 3), keepdim=True))
"""


def test_a_model_and_its_loss_share_globals_and_identical_variants_are_named(data, tmp_path):
    (tmp_path / "one.py").write_text(SHARING)
    (tmp_path / "study.yaml").write_text(
        "data: data\nsplit: {folds: 2}\ntrain: {steps: 20, size: 16}\n"
        "methods: {net: {model: one:net, loss: one:loss}}\n"
        "groups: {used: {vary: {args.penalty: [0.1]}}, unused: {vary: {args.unused: [1]}}}"
    )
    text = report_text(run_in_process(tmp_path / "study.yaml"))
    assert text.count("identical weights") == 1
    assert "unused: args.unused 1 and args.unused default ended with identical weights" in text


@pytest.mark.parametrize(
    ("batches", "works"),
    [("batch: 1", False), ("batch: 5, recipe: paper", False), ("batch: 5", True)],
)
def test_batch_norm_after_pooling_works_or_is_refused_at_once(study, tmp_path, batches, works):
    (tmp_path / "one.py").write_text(SHARING)
    path = study(
        capsnet="{model: one:Pooled}", unet=UNET, train=f"{{steps: 4, size: 16, {batches}}}"
    )
    if works:
        assert run_in_process(path).folds["trial"].n_unique() == 4
    else:
        with pytest.raises(InputError, match=r"one.py:20.*set train.batch to 2 or more"):
            backlog(path)


HIDDEN = """\
import os, random
import torch
from safetensors.torch import load_file
from torch import nn

class Net(nn.Conv2d):
    def __init__(self, classes, folder="", twice=False):
        super().__init__(1, classes, int(os.environ.get("SLURM_NTASKS", 1)), padding="same")
        if os.path.exists(file := os.path.join(folder, "bias.safetensors")):
            self.load_state_dict(load_file(file), strict=False)
        self.twice = twice

    def forward(self, images):
        logits = super().forward(images * random.uniform(1, 1 + self.training))
        return [logits, -logits] if self.twice else logits

class Ramp(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, logits, target):
        self.calls += 1
        return nn.functional.cross_entropy(logits, target) + self.calls * logits.mean() ** 2 / 1e9
"""


@pytest.fixture
def hidden(study, tmp_path):
    (tmp_path / "hidden.py").write_text(HIDDEN)
    return lambda rest="", **changes: study(
        capsnet=f"{{model: hidden:Net{rest}}}", unet=UNET, **changes
    )


@pytest.mark.parametrize("is_absolute", [False, True])
def test_weights_in_a_named_folder_count_and_travel(hidden, tmp_path, is_absolute):
    (folder := tmp_path / "start").mkdir()
    path = hidden(f", lr: 1e-12, args: {{folder: '{folder if is_absolute else folder.name}'}}")
    tasks, store = [], TrialStore(tmp_path / "runs")
    for bias in (1.0, 2.0):
        save_file({"bias": torch.full((3,), bias)}, folder / "bias.safetensors")
        tasks.append(backlog(path).tasks[0])
    shutil.rmtree(folder)
    for bias, task in enumerate(tasks, start=1):
        do_task(task, store)
        assert (
            load_file(store[task.trial.id].path / "weights.safetensors")["network.bias"][0] == bias
        )


def test_a_network_of_another_shape_is_another_trial(hidden, monkeypatch):
    before = own_id(hidden())
    monkeypatch.setenv("SLURM_NTASKS", "3")
    assert own_id(hidden()) != before


def test_a_guess_at_the_output_is_told(hidden):
    assert (
        "output 0 is taken as its prediction"
        in backlog(hidden(", args: {twice: true}")).plan.warnings[0]
    )
    assert not backlog(hidden(", args: {twice: true}, output: -1")).plan.warnings


def test_a_longer_training_keeps_loss_buffers_and_pythons_random_numbers(hidden, tmp_path):
    stores, own = [TrialStore(tmp_path / name) for name in "ab"], ", loss: hidden:Ramp"
    short, long = (
        backlog(hidden(own, train=f"{{steps: {n}, size: 16}}")).tasks[0] for n in (41, 67)
    )
    for task, store in ((short, stores[0]), (long, stores[0]), (long, stores[1])):
        do_task(task, store)
    assert len({store[long.trial.id].outcome()["weights_hash"] for store in stores}) == 1
    assert load_file(stores[0].state(long.trial.lineage, 50))["loss/calls"] == 50
