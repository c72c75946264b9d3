import pytest
from conftest import backlog, content, do_task, stop_at, write_study
from stand_ins import write_encoder

from capsbench import InputError
from capsbench.models.dino.network import load_encoder
from capsbench.store.trials import TrialStore


@pytest.fixture
def planned(tmp_path, data):
    def plan(encoder="encoder", **train):
        load_encoder.cache_clear()
        method = {"model": "dino", "encoder": encoder, "side": 28, "train": train}
        return backlog(write_study(tmp_path, {"dino": method})).tasks[0]

    write_encoder(tmp_path / "encoder")
    return plan


def test_the_id_follows_the_weights_and_a_node_with_others_refuses(planned, tmp_path):
    task = planned()
    assert planned().trial.id == task.trial.id
    write_encoder(tmp_path / "encoder", seed=1)
    assert planned().trial.id != task.trial.id
    with pytest.raises(Exception, match="has other weights here"):
        do_task(task, TrialStore(tmp_path / "store"))


def test_the_encoder_is_neither_changed_nor_stored(planned, tmp_path):
    task, encoder = planned(), load_encoder(str(tmp_path / "encoder")).module
    before = [parameter.clone() for parameter in encoder.parameters()]
    do_task(task, store := TrialStore(tmp_path / "store"))
    assert all(old.equal(new) for old, new in zip(before, encoder.parameters(), strict=True))
    assert task.trial.frozen_params == sum(each.numel() for each in before)
    assert b"network.encoder." not in store[task.trial.id].model().content
    assert b"network.head." in store[task.trial.id].model().content


def test_a_machine_that_cannot_get_the_weights_says_how_to_provide_them(planned):
    with pytest.raises(InputError, match="hf download nobody/nothing --local-dir"):
        planned("nobody/nothing")


def test_the_encoder_sees_each_batch_once_and_a_resumed_trial_ends_the_same(planned, tmp_path):
    task, calls = planned(steps=40, batch=100), []
    load_encoder(str(tmp_path / "encoder")).module.register_forward_hook(
        lambda _, images, __: calls.append(len(images[0]))
    )
    do_task(task, straight := TrialStore(tmp_path / "a"))
    assert calls.count(100) == 6
    stop_at(19, task, stopped := TrialStore(tmp_path / "b"))
    do_task(task, stopped)
    assert content(stopped, task) == content(straight, task)
