"""Which settings to try next: spread evenly at first, and then as Optuna proposes."""

import logging
import warnings
from collections.abc import Sequence
from types import ModuleType

from scipy import stats

from rl_lightning import quiet
from rl_lightning.study.tuning.space import Choice, Space
from rl_lightning.types import UsageError

Places = dict[str, float]


def require_optuna() -> ModuleType:
    try:
        import optuna
    except ImportError:
        raise UsageError("tune needs Optuna: pip install optuna") from None
    return optuna


def propose(
    space: Space, tried: Sequence[Places], ranks: Sequence[float], count: int, seed: int
) -> list[Places]:
    """Optuna is told ranks, so that dropped and failed trials steer it too, and units don't."""
    if not tried:
        rows = stats.qmc.LatinHypercube(len(space), rng=seed).random(count).tolist()
        return [{k: x.along(share) for (k, x), share in zip(space.items(), row)} for row in rows]
    optuna = require_optuna()
    kinds = {
        name: optuna.distributions.CategoricalDistribution(range(len(own.values)))
        if isinstance(own, Choice)
        else optuna.distributions.FloatDistribution(0, 1)
        for name, own in space.items()
    }
    with quiet.below(logging.WARNING, "optuna"), warnings.catch_warnings(action="ignore"):
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=0, multivariate=True, constant_liar=True, seed=seed
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for places, rank in zip(tried, ranks):
            study.enqueue_trial(places)
            study.tell(study.ask(kinds), rank)
        return [study.ask(kinds).params for _ in range(count)]
