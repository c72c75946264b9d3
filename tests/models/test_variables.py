"""Environment variables that a user's code reads are part of its trials."""

import os
import pickle

import pytest
from conftest import backlog, cli, do_task, run_in_process

from capsbench.store.trials import TrialStore

OWN = """\
import os, torch
from os import environ as env
from torch import nn

NAME = "ga".upper() + "IN"
AT_IMPORT = {at_import}

class Net(nn.Conv2d):
    def __init__(self, classes):
        super().__init__(1, classes, 1)
        self.gain, self.calls = float(AT_IMPORT) * float({built}), 0

    def forward(self, images):
        self.calls += 1
        late = {late} if self.calls > 10 and torch.is_grad_enabled() else 1
        return super().forward(images) * self.gain * float({forward}) * float(late)

def loss(logits, target):
    return nn.functional.cross_entropy(logits * float({loss}), target)

def change(images, labels):
    return images * float({augment}), labels
"""
PLACES = ("at_import", "built", "forward", "loss", "augment", "late")
COMPUTED = "env.get(NAME, 1)"


@pytest.fixture
def reading(study, tmp_path):
    def write(depends_on="", **reads):
        (tmp_path / "own.py").write_text(OWN.format(**dict.fromkeys(PLACES, 1) | reads))
        return study(
            capsnet=f"{{model: own:Net, loss: own:loss, depends_on: [{depends_on}]}}",
            unet="{model: unet_res, widths: [2, 2]}",
            train="{steps: 20, size: 16, augment: {custom: own:change}}",
        )

    return write


def own_id(path):
    return backlog(path).tasks[0].trial.id


@pytest.mark.parametrize(
    ("place", "read"),
    [
        *((place, "env.get('GAIN', 1)") for place in PLACES),
        ("late", "os.environ['GAIN'] if 'GAIN' in os.environ else 1"),
        ("built", "os.path.expandvars('$GAIN').replace('$' + NAME, '1')"),
        ("at_import", "env.setdefault('GAIN', '1')"),
        ("late", COMPUTED),
    ],
)
def test_a_variable_enters_the_id_and_travels(reading, monkeypatch, tmp_path, place, read):
    path = reading("$GAIN" if read == COMPUTED else "", **{place: read})
    store = TrialStore(tmp_path / "store")
    unset = pickle.dumps(backlog(path).tasks[0])
    assert "GAIN" not in os.environ
    monkeypatch.setenv("GAIN", "3")
    tasks = [pickle.loads(unset), pickle.loads(pickle.dumps(backlog(path).tasks[0]))]
    monkeypatch.delenv("GAIN")
    for task in tasks:
        do_task(task, store)
    assert len({store[task.trial.id].outcome()["weights_hash"] for task in tasks}) == 2
    assert own_id(path) == tasks[0].trial.id


@pytest.mark.parametrize("place", PLACES[:-1])
def test_a_variable_that_is_not_named_changes_the_trace(reading, monkeypatch, place):
    path, ids = reading(**{place: COMPUTED}), []
    for value in "232":
        monkeypatch.setenv("GAIN", value)
        ids.append(own_id(path))
    assert ids[0] == ids[2] != ids[1]


def test_a_workers_own_value_is_not_seen(reading, monkeypatch, tmp_path):
    task, stores = backlog(reading(forward="env.get('GAIN', 1)")).tasks[0], []
    for value in "23":
        monkeypatch.setenv("GAIN", value)
        stores.append(TrialStore(tmp_path / value))
        do_task(task, stores[-1])
        assert os.environ["GAIN"] == value
    assert len({store[task.trial.id].outcome()["weights_hash"] for store in stores}) == 1


@pytest.mark.parametrize(
    ("name", "read"),
    [
        *(
            (name, f"len(os.getenv('{name}', 'x'))")
            for name in ("RANK", "SLURM_JOB_ID", "HF_TOKEN")
        ),
        ("UNRELATED", "bool(env.copy())"),
        ("COLUMNS", "bool(__import__('shutil').get_terminal_size())"),
    ],
)
def test_the_machines_and_libraries_variables_do_not_count(reading, monkeypatch, name, read):
    path = reading(built=read)
    monkeypatch.setenv(name, "77")
    assert not any(plugin.code.variables for plugin in backlog(path).tasks[0].trial.plugins)


def test_an_augmentations_id_is_stored_under_its_old_key(reading):
    custom = backlog(reading()).tasks[0].trial.settings["train"]["augment"]["custom"]
    assert custom.keys() == {"target", "arguments", "code"}


def test_a_file_that_a_variable_names_travels(reading, monkeypatch, tmp_path):
    (file := tmp_path / "gain").write_text("2")
    monkeypatch.setenv("GAIN", str(file))
    task = backlog(reading(built="open(env['GAIN']).read()")).tasks[0]
    file.unlink()
    do_task(task, store := TrialStore(tmp_path / "store"))
    assert store[task.trial.id].outcome()["weights_hash"]


def test_values_are_never_stored_and_predict_names_the_variable(reading, monkeypatch, tmp_path):
    monkeypatch.setenv("GAIN", secret := "s3cr3t-value")
    results = run_in_process(reading(built="len(env['GAIN']) / 12"))
    files = [file for file in (tmp_path / "runs").rglob("*") if file.is_file()]
    assert files and not any(secret.encode() in file.read_bytes() for file in files)
    monkeypatch.setenv("GAIN", "other")
    command = ("predict", results.folder, tmp_path / "data", "--method", "capsnet")
    assert "an environment variable (GAIN)" in cli(*command, "--to", tmp_path / "new").stderr
