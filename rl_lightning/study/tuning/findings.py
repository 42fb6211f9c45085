"""What a search found: as numbers and in plain words."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from rl_lightning.core.stored import readable
from rl_lightning.study import statistics
from rl_lightning.study.conditions import WEIGHT
from rl_lightning.study.text import Table, number
from rl_lightning.study.tuning.brief import Brief, Point
from rl_lightning.study.tuning.search import STARTING, TUNED, Found, Trial, ranks
from rl_lightning.study.tuning.space import Choice

MEASURES = {"final": "final true return", "area": "mean true return over training"}
BINS = 4


class Effect(NamedTuple):
    share: float  # of the variance in the trials' ranks
    is_clear: bool


@dataclass(frozen=True, repr=False)
class Findings:
    brief: Brief
    found: Found
    folder: Path | None

    @property
    def best(self) -> Point:
        """The searched settings' winning values."""
        return self.found.best

    @property
    def trials(self) -> list[Trial]:
        return self.found.trials

    @property
    def baseline(self) -> list[float | None]:
        """Each fresh seed's final true return with the starting settings; None if it diverged."""
        return self.found.confirmation[STARTING].finals

    @property
    def tuned(self) -> list[float | None]:
        """The same with the best settings."""
        return self.found.confirmation[TUNED].finals

    def measured(self, objective: str) -> np.ndarray:
        """`[2, seeds]`: the starting settings, then the tuned ones. NaN where a seed diverged."""
        sides = [self.found.confirmation[side] for side in (STARTING, TUNED)]
        if objective == "final":
            return np.array([side.finals for side in sides], float)
        return np.array([side.curves for side in sides], float).mean(-1)

    @functools.cached_property
    def _test(self) -> tuple[float, np.ndarray]:
        scores = np.nan_to_num(self.measured(self.brief.objective), nan=-math.inf)
        p, beats = statistics.pairwise_tests(scores)
        return float(p[0, 1]), beats

    @property
    def p_value(self) -> float:
        return self._test[0]

    @property
    def improved(self) -> bool:
        """Are the best settings clearly better than the starting ones, on fresh seeds?

        A rank test alone could overlook a few seeds that end far worse.
        """
        starting, tuned = self.measured(self.brief.objective)
        return bool(
            self._test[1][1, 0] and tuned.mean() > np.nan_to_num(starting.mean(), nan=-math.inf)
        )

    @functools.cached_property
    def effects(self) -> dict[str, Effect]:
        """How much each setting matters, the most first: Kruskal and Wallis over its bins."""
        order, tests = ranks(self.trials, self.brief.objective), {}
        for name, own in self.brief.space.items():
            places = np.array([trial.places[name] for trial in self.trials])
            bins = places if isinstance(own, Choice) else (places * BINS).clip(max=BINS - 1) // 1
            groups = [order[bins == x] for x in np.unique(bins)]
            tests[name] = 0.0, 1.0
            if 1 < len(groups) < len(order) and order.any():
                h, p = stats.kruskal(*groups)
                tests[name] = max(0.0, (h - len(groups) + 1) / (len(order) - len(groups))), p
        shares, p_values = np.transpose(list(tests.values()))
        clear = statistics.holm(p_values) <= statistics.ALPHA
        effects = zip(tests, map(Effect, shares.tolist(), clear.tolist()))
        return dict(sorted(effects, key=lambda pair: -pair[1].share))

    @property
    def verdict(self) -> str:
        brief = self.brief
        starting, tuned = (_typical(x) for x in self.measured(brief.objective))
        facts = (
            f"On {brief.confirm_seeds} fresh seeds each, the median {MEASURES[brief.objective]} is "
            f"{tuned} with the best settings found, and {starting} with the starting ones "
            f"(p = {self.p_value:.2g})."
        )
        if self.improved:
            return f"Better. {facts}" + f" The audit: {self._cleared}." * bool(self._cleared)
        opening = "Worse" if self._test[1][0, 1] else "Not clearly better"
        return f"{opening}. {facts} A search always has a lucky trial: keep the starting settings."

    @property
    def _cleared(self) -> str | None:
        """The status of the best weights' audit, if it is a good one."""
        last = (x["status"] for x in self.found.audits[-1:])
        return next((x for x in last if x in ("sound", "no exploit found")), None)

    @property
    def remarks(self) -> list[str]:
        audits = self.found.audits
        remarks = [
            f"{x['reward']} can be exploited, so the weight of {x['culprit']} went to {x['use']:g}."
            for x in audits[:-1]
        ]
        if audits and not self._cleared:
            remarks.append(f"The audit of {audits[-1]['reward']}: {audits[-1]['verdict']}")
        for side, finals in (("starting", self.baseline), ("best", self.tuned)):
            if lost := finals.count(None):
                remarks.append(f"With the {side} settings, {lost} of those seeds diverged.")
        return remarks

    @property
    def subject(self) -> str:
        brief, states = self.brief, [trial.state for trial in self.trials]
        others = [f"{states.count(x)} {x}" for x in ("dropped", "failed") if x in states]
        true = (
            "" if str(brief.true_reward) == "env" else f"; the true reward is {brief.true_reward}"
        )
        return (
            f"{brief.cls.__name__} on {brief.task.name}{true}. {len(states)} trials"
            f"{f' ({", ".join(others)})' if others else ''} of {brief.seeds} seed(s) and "
            f"{brief.total_steps:,} steps, in {number(self.found.seconds / 60)} minutes."
        )

    @property
    def starting(self) -> Point:
        """The searched settings' values before the search."""
        arm = self.brief.starting
        weights = {WEIGHT + k: x for k, x in zip(arm.reward.names, arm.reward.weights.values())}
        return {name: (arm.arguments | weights).get(name) for name in self.brief.space}

    def settings_table(self) -> Table:
        rows = [
            [name, str(self.brief.space[name]), shown(self.starting[name]), shown(self.best[name])]
            + [f"{effect.share:.0%}" if effect.is_clear else "not clearly"]
            for name, effect in self.effects.items()
        ]
        headings = ["Setting", "Searched", "Starting", "Best", "Matters"]
        return headings, [[(cell, "") for cell in row] for row in rows]

    def confirmation_table(self) -> Table:
        def cell(scores: np.ndarray) -> tuple[str, str]:
            kept = np.sort(scores[np.isfinite(scores)]).tolist() or [None]
            return _typical(scores), f"({number(kept[0])} to {number(kept[-1])})"

        columns = zip(*(map(cell, self.measured(objective)) for objective in MEASURES))
        rows = [[(name, ""), *own] for name, own in zip(("Starting", "Best"), columns)]
        return ["Settings", *(words.capitalize() for words in MEASURES.values())], rows


def _typical(scores: np.ndarray) -> str:
    median = np.median(np.nan_to_num(scores, nan=-math.inf, neginf=-math.inf))
    return number(float(median)) if np.isfinite(median) else "lost to divergence"


def shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(readable(value))
