"""The scheduling loop, with scripted workers. test_cluster.py loses real ones."""

import threading
from collections import Counter
from types import SimpleNamespace

import pytest
import ray
from conftest import backlog

from capsbench.errors import InputError
from capsbench.execution.events import Event
from capsbench.execution.ray import supervisor
from capsbench.execution.ray.supervisor import MOST_LOSSES, MOST_STALLS, SPARE_TEAMS, Supervisor
from capsbench.execution.ray.worker import CommunicationError, Report
from capsbench.execution.resources import Resources
from capsbench.store.trials import TrialStore

LOST = ray.exceptions.RayError("the actor died")


class Call:
    def __init__(self, answer):
        self.answer = answer

    def get(self):
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


class Rehearsal:
    """Runs four tasks. `script(trial_id, attempt)` yields a worker's answers, one a second."""

    def __init__(self, tasks, store, monkeypatch):
        self.tasks, self.store, self.monkeypatch = tasks, store, monkeypatch
        self.longest = max(tasks, key=lambda task: task.work).trial.id
        self.events, self.teams, self.attempts = [], [], Counter()
        self.now, self.stopping, self.cards = 0, threading.Event(), []

    def run(self, script, address=None, slots=1):
        rehearsal = self

        class Team:
            def __init__(self, *_):
                self.call, self.trial_id, self.is_killed = Call(None), None, False
                held = {team.card for team in rehearsal.teams if not team.is_killed}
                self.card = min(set(range(len(held) + 1)) - held)
                rehearsal.teams.append(self)

            def start(self, trial_id):
                rehearsal.attempts[trial_id] += 1
                rehearsal.cards.append(self.card)
                self.answers = iter(script(trial_id, rehearsal.attempts[trial_id]))
                self.call, self.trial_id, self.has_begun = Call(next(self.answers)), trial_id, False

            def poll(self, must_stop):
                saved = ending("paused", self.trial_id)
                self.call, self.has_begun = Call(saved if must_stop else next(self.answers)), True

            def vacate(self):
                self.start = None

            def kill(self):
                self.is_killed = True

        def sleep(seconds):
            self.now += 0.5

        def wait(calls, **_):
            sleep(0)
            return calls, []

        fake_ray = SimpleNamespace(put=id, wait=wait, get=Call.get, exceptions=ray.exceptions)
        clock = SimpleNamespace(monotonic=lambda: self.now, sleep=sleep)
        for name, fake in {"Team": Team, "ray": fake_ray, "time": clock}.items():
            self.monkeypatch.setattr(supervisor, name, fake)
        run = SimpleNamespace(store=self.store, resources=Resources(address))
        round = SimpleNamespace(run=run, allocation="", tasks={t.trial.id: t for t in self.tasks})
        self.nodes = nodes = SimpleNamespace(
            unfit={}, update=lambda warn: None, slots=slots, allocation=""
        )
        Supervisor(round, nodes, self.events.append, self.stopping).run()
        assert all(team.is_killed for team in self.teams)

    def endings(self, trial_id=None):
        kinds = ("paused", "finished", "failed")
        return [e for e in self.events if e.kind in kinds and trial_id in (None, e.trial)]


def started(trial_id, step=0):
    return Report([Event("started", trial_id, step)], 1)


def ending(kind, trial_id, must_exit=False, **details):
    return Report([], 1, must_exit, Event(kind, trial_id, **details))


def finishing(key, attempt):
    return [started(key), ending("finished", key)]


@pytest.fixture
def rehearsal(study, tmp_path, monkeypatch):
    return Rehearsal(backlog(study()).tasks, TrialStore(tmp_path / "runs"), monkeypatch)


def test_one_worker_does_the_longest_tasks_first(rehearsal):
    rehearsal.tasks.sort(key=lambda task: task.work)
    rehearsal.run(finishing)
    work = {task.trial.id: task.work for task in rehearsal.tasks}
    done = [work[event.trial] for event in rehearsal.endings()]
    assert done == sorted(work.values(), reverse=True) and done[0] > done[-1]
    assert len(rehearsal.teams) == 1


def test_a_cluster_is_asked_for_more_workers_than_fit_but_no_more_than_tasks(rehearsal):
    rehearsal.run(finishing, "head:1")
    assert len(rehearsal.teams) == len(rehearsal.tasks) < SPARE_TEAMS


def test_a_spent_worker_is_replaced(rehearsal):
    rehearsal.run(lambda key, _: [started(key), ending("finished", key, must_exit=True)])
    assert len(rehearsal.teams) == 4


def test_a_lost_trial_is_retried_until_losses_bring_no_new_checkpoint(rehearsal):
    def script(key, attempt):
        if key != rehearsal.longest:
            return finishing(key, attempt)
        return [started(key, min(attempt, 25)), LOST]

    rehearsal.run(script)
    kinds = [event.kind for event in rehearsal.endings(rehearsal.longest)]
    assert kinds == ["paused"] * (23 + MOST_LOSSES) + ["failed"]
    assert rehearsal.store.work.failures().keys() == {rehearsal.longest}


def test_a_worker_that_fails_its_checks_is_no_fault_of_the_trial(rehearsal):
    rehearsal.run(lambda key, attempt: [LOST] if attempt < 15 else finishing(key, attempt))
    assert [event.kind for event in rehearsal.endings()] == ["finished"] * 4
    with pytest.raises(RuntimeError, match=r"keep failing to start: .*the actor died"):
        rehearsal.run(lambda *_: [LOST])


def test_a_trial_that_exhausts_its_node_is_not_repeated(rehearsal):
    rehearsal.run(lambda key, _: [started(key), ray.exceptions.OutOfMemoryError("killed")])
    assert [event.kind for event in rehearsal.endings()] == ["failed"] * 4
    assert rehearsal.store.work.failure(rehearsal.longest).kind == "memory"


def on_full_cards(rehearsal, *full, seconds=1):
    def script(key, attempt):
        if (card := rehearsal.cards[-1]) in full:
            return [ending("failed", key, text=f"GPU {card} is full; free it", is_card_full=True)]
        return [*[started(key)] * seconds, ending("finished", key)]

    return script


def test_a_full_card_is_named_and_gets_no_further_trial(rehearsal):
    rehearsal.run(on_full_cards(rehearsal, 0), slots=2)
    assert [event.kind for event in rehearsal.endings()] == ["paused"] + ["finished"] * 4
    warnings = [event.text for event in rehearsal.events if event.kind == "warning"]
    assert warnings == ["GPU 0 is full. It is set aside for now"]
    assert rehearsal.cards == [0, 1, 1, 1, 1]


def test_so_is_a_card_that_fails_its_check(rehearsal):
    error = ray.exceptions.RayTaskError("start", "", InputError("GPU 0 is broken"))
    rehearsal.run(lambda *attempt: finishing(*attempt) if rehearsal.cards[-1] else [error], slots=2)
    assert [event.kind for event in rehearsal.endings()] == ["finished"] * 4
    warnings = [event.text for event in rehearsal.events if event.kind == "warning"]
    assert warnings == ["GPU 0 is broken. It is set aside for now"]
    assert rehearsal.cards == [0, 1, 1, 1, 1]


def test_a_card_that_was_full_is_tried_again_later(rehearsal):
    rehearsal.run(on_full_cards(rehearsal, 0, seconds=170), slots=2)
    assert rehearsal.cards.count(0) == 2
    assert Counter(event.kind for event in rehearsal.endings()) == {"finished": 4, "paused": 2}


@pytest.mark.parametrize("slots", [1, 3])
def test_trials_fail_and_do_not_wait_when_every_card_is_full(rehearsal, slots):
    rehearsal.run(on_full_cards(rehearsal, *range(slots)), slots=slots)
    kinds = Counter(event.kind for event in rehearsal.endings())
    assert kinds == Counter(failed=4, paused=slots - 1)


def test_a_card_that_was_set_aside_is_used_when_the_others_are_lost(rehearsal):
    def script(key, attempt):
        if len(rehearsal.cards) == 1:
            return on_full_cards(rehearsal, 0)(key, attempt)
        if rehearsal.cards[-1] == 1:
            rehearsal.nodes.slots = 1
            return [started(key), LOST]
        return finishing(key, attempt)

    rehearsal.run(script, slots=2)
    assert rehearsal.cards == [0, 1, 0, 0, 0, 0]


def test_what_nccl_said_is_the_cause_and_memory_is_not_blamed(rehearsal):
    error = ray.exceptions.RayTaskError("poll", "", CommunicationError("no socket interface"))
    rehearsal.run(lambda key, _: [started(key), error])
    cause = rehearsal.store.work.failure(rehearsal.longest).cause
    assert "(no socket interface)" in cause and "NCCL_DEBUG" in cause and "memory" not in cause


def test_a_full_disk_starts_no_further_trial(rehearsal):
    rehearsal.run(lambda key, _: [ending("failed", key, text="full", is_disk_full=True)])
    assert [(event.kind, event.text) for event in rehearsal.endings()] == [("failed", "full")] * 4
    assert rehearsal.attempts.total() == 1


@pytest.mark.parametrize(
    ("silence", "kinds"), [(179, ["finished"]), (182, ["paused"] * (MOST_STALLS - 1) + ["failed"])]
)
def test_only_a_worker_without_progress_for_the_whole_limit_is_ended(rehearsal, silence, kinds):
    def script(key, attempt):
        for activity in range(3):
            yield from [Report([], activity)] * (silence + 1)
        yield ending("finished", key)

    assert rehearsal.tasks[0].trial.train.stall_seconds == 180
    rehearsal.run(script)
    assert [event.kind for event in rehearsal.endings(rehearsal.longest)] == kinds


def test_time_for_which_the_loop_was_held_up_is_no_stall(rehearsal):
    def script(key, attempt):
        yield started(key)
        rehearsal.now += 1000
        yield from finishing(key, attempt)

    rehearsal.run(script)
    assert [event.kind for event in rehearsal.endings()] == ["finished"] * 4


def test_after_a_request_to_stop_the_running_trial_saves_and_no_other_starts(rehearsal):
    def script(key, attempt):
        rehearsal.stopping.set()
        return finishing(key, attempt)

    rehearsal.run(script)
    assert rehearsal.endings() == [Event("paused", rehearsal.longest)]
