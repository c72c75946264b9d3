"""Propose a search's next candidates with Optuna. The same scores always give the same ones."""

import math
import warnings
from functools import lru_cache
from typing import TYPE_CHECKING

from capsbench.config.tuning import Point, Space
from capsbench.store.plan import Range

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

# Half of the candidates are spread evenly. The others follow in this many batches, each in the
# light of all the scores so far. It must not depend on how many trials can run at once.
GUIDED_BATCHES = 4
MOST_DRAWS_FOR_ONE = 50


@lru_cache(maxsize=4096)
def next_points(space: Space, scores: tuple[tuple[Point, float], ...]) -> tuple[Point, ...]:
    """New points, given the validation Dice of all earlier ones."""
    import optuna
    from optuna.samplers import QMCSampler, RandomSampler, TPESampler

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {key: _distribution(setting) for key, setting in space.settings.items()}
    study, known = optuna.create_study(direction="maximize"), [point for point, _ in scores]
    optuna.logging.set_verbosity(verbosity)
    for point, dice in scores:
        params = dict(zip(distributions, point, strict=True))
        study.add_trial(optuna.create_trial(params=params, distributions=distributions, value=dice))
    spread = math.ceil(space.trials / 2)
    batch = math.ceil((space.trials - spread) / GUIDED_BATCHES)
    wanted = min(len(known) + batch, space.trials) if scores else spread
    seed, points = space.seed * 1009 % 2**31 + len(known), known or [space.first]
    with warnings.catch_warnings(action="ignore"):
        even = QMCSampler(scramble=True, seed=seed)
    study.sampler = TPESampler(seed=seed, n_startup_trials=1) if scores else even
    random = RandomSampler(seed)
    for _ in range(wanted * MOST_DRAWS_FOR_ONE):
        if len(points) == wanted:
            break
        params = study.ask(distributions).params
        point = tuple(
            setting.rounded(params[key]) if isinstance(setting, Range) else params[key]
            for key, setting in space.settings.items()
        )
        if point in points:
            study.sampler = random
        else:
            points.append(point)
    return tuple(points[len(scores) :])


def _distribution(setting: Range | int) -> "BaseDistribution":
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if isinstance(setting, int):
        return CategoricalDistribution(range(setting))
    if setting.is_whole:
        return IntDistribution(int(setting.low), int(setting.high), setting.is_log)
    return FloatDistribution(setting.low, setting.high, setting.is_log)
