"""The workers that do one task at a time: one actor, or several with --workers."""

from collections.abc import Collection
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from capsbench.execution.ray.worker import TrainingActor
from capsbench.execution.resources import Allocation

_Actor = ray.remote(TrainingActor)


class Team:
    """It waits until Ray has resources for all its actors, which makes an autoscaler add nodes."""

    def __init__(self, round: ray.ObjectRef, needs: Allocation, unfit: Collection[str]) -> None:
        selector = {"ray.io/node-id": f"!in({','.join(unfit)})"} if unfit else {}
        self._reservation = ray.util.placement_group(
            [needs.bundle] * needs.workers, bundle_label_selector=[selector] * needs.workers
        )
        self._actors: list[Any] = [
            _Actor.options(
                num_cpus=needs.cores,
                num_gpus=needs.gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(self._reservation, rank),
            ).remote(round, rank)
            for rank in range(needs.workers)
        ]
        self._leader, *self._followers = self._actors
        self.call: ray.ObjectRef | None = self._leader.__ray_ready__.remote()
        """The leader's next answer, which fails if any actor is lost. None while it is idle."""
        self.trial_id: str | None = None
        self.has_begun = False
        """Whether it has passed its checks, and taken up its task."""

    def start(self, trial_id: str) -> None:
        address = self._leader.listen.remote() if self._followers else None
        reports = [actor.start.remote(trial_id, address) for actor in self._followers]
        self.call = self._leader.start.remote(trial_id, address, *reports)
        self.trial_id, self.has_begun = trial_id, False

    def poll(self, must_stop: bool) -> None:
        reports = [actor.poll.remote(must_stop) for actor in self._followers]
        self.call = self._leader.poll.remote(must_stop, *reports)
        self.has_begun = True

    def vacate(self) -> None:
        """End the workers. The reservation stays, so Ray gives their GPUs to no other team."""
        for actor in self._actors:
            ray.kill(actor)

    def kill(self) -> None:
        self.vacate()
        ray.util.remove_placement_group(self._reservation)
