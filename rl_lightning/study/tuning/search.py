"""The search: rounds of trials, a play-off among the best, an audit, and the confirmation."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from rl_lightning.algorithms import Episodic
from rl_lightning.study import text
from rl_lightning.study.auditing.auditor import audit
from rl_lightning.study.conditions import WEIGHT, as_json
from rl_lightning.study.tuning.brief import Brief, Point
from rl_lightning.study.tuning.proposals import Places, propose
from rl_lightning.study.tuning.stages import Runner, Stage, draw
from rl_lightning.study.tuning.trial import EARLY_MARKS, Scores
from rl_lightning.types import UsageError

ROUNDS = 3  # into which a budget of trials is cut
SMALLEST_ROUND, LARGEST_ROUND = 16, 256
FIRST_TIMED_ROUND = 8
WORTH_A_LOOK = 1 / 3  # of the trials must be likely to go, as the others begin again
FINALISTS = 4
MOST_AUDITS = 3
AUDIT_STEPS = range(4_096, 20_000)  # a search of shorter runs gets an audit to match

STARTING, TUNED = "starting", "tuned"
State = Literal["failed", "dropped", "finished"]


class Trial(NamedTuple):
    number: int  # from 1
    places: Places
    settings: Point
    state: State
    scores: Scores  # as far as it got

    def key(self, objective: str) -> tuple[Any, ...]:
        return self.state == "finished", *self.scores.key(objective)


class Found(NamedTuple):
    trials: list[Trial]
    winner: Trial
    best: Point  # the winner's settings, less any weight that the audit has lowered
    audits: list[dict[str, Any]]  # the last is of `best`
    confirmation: dict[str, Scores]
    seconds: float


def largest_round(brief: Brief) -> int:
    return min(max(SMALLEST_ROUND, math.ceil(brief.trials / ROUNDS)), LARGEST_ROUND, brief.trials)


def ranks(trials: Sequence[Trial], objective: str) -> np.ndarray:
    """From 0, for the worst. Ties share one."""
    keys = [trial.key(objective) for trial in trials]
    order = {key: rank for rank, key in enumerate(sorted(set(keys)))}
    return np.array([order[key] for key in keys], float)


class Search:
    def __init__(self, runner: Runner, progress: bool) -> None:
        self.runner, self.progress = runner, progress
        self.brief, self.ledger = runner.brief, runner.ledger
        self.trials: list[Trial] = []

    def run(self) -> Found:
        brief, ledger = self.brief, self.ledger
        number = 0
        while number < len(ledger.rounds) or self._plan_a_round():
            self._round(number := number + 1)
            ledger.ended[number - 1 :] = ledger.ended[number - 1 :] or [ledger.seconds]
            if all(trial.scores.error for trial in self.trials):
                break
        winner = self._play_off()
        best, audits = self._cleared(winner.settings) if brief.audits else (winner.settings, [])
        name = f"confirmation of {as_json(best)} after {len(self.trials)} trials"
        stage = Stage(name, {STARTING: {}, TUNED: best}, brief.confirm_seeds, confirms=True)
        confirmation = self._train(stage, "Confirming on fresh seeds")
        for side, scores in confirmation.items():
            if scores.error:
                raise UsageError(f"confirming the {side} settings failed with {scores.error}")
        return Found(self.trials, winner, best, audits, confirmation, ledger.seconds)

    def _train(self, stage: Stage, doing: str) -> dict[str, Scores]:
        with text.progress(doing, len(stage.points), " trials", self.progress) as bar:
            return self.runner.run(stage, bar.update)

    def _best_first(self, *states: State) -> list[Trial]:
        chosen = (trial for trial in self.trials if trial.state in states)
        return sorted(chosen, key=lambda trial: trial.key(self.brief.objective), reverse=True)

    def _plan_a_round(self) -> bool:
        """False if the budget is spent."""
        brief, done = self.brief, len(self.trials)
        count = largest_round(brief)
        if brief.minutes:
            count = min(count, self._fit_in(60 * brief.minutes - self.ledger.seconds))
        if (count := min(count, brief.trials - done)) < 1:
            return False
        tried, order = [x.places for x in self.trials], ranks(self.trials, brief.objective)
        seed = draw(brief, f"proposals after {done}")
        self.ledger.rounds.append(propose(brief.space, tried, order.tolist(), count, seed))
        self.ledger.save()
        return True

    def _fit_in(self, seconds: float) -> int:
        """How many trials, going by earlier rounds, than which no smaller one is much quicker."""
        if not self.trials:
            return FIRST_TIMED_ROUND
        taken, sizes = np.diff([0, *self.ledger.ended]), list(map(len, self.ledger.rounds))
        could = [int(n * seconds / t) for n, t in zip(sizes, taken) if t <= seconds]
        return min(max(could, default=0), 2 * len(self.trials))

    def _round(self, number: int) -> None:
        brief, first = self.brief, len(self.trials) + 1
        places = {str(first + i): x for i, x in enumerate(self.ledger.rounds[number - 1])}
        points = {
            trial: {name: brief.space[name].at(own[name]) for name in brief.space}
            for trial, own in places.items()
        }
        doing, early = f"Round {number}", {}
        for best in self._best_first("finished")[:1]:
            doing += f" (best so far {text.number(best.scores.key(brief.objective)[0])})"
        hopeless = set()
        if (least := self._least_promising()) is not None:
            stage = Stage(f"round {number}, early", points, brief.seeds, EARLY_MARKS)
            early = self._train(stage, f"{doing}, a first look")
            hopeless = {trial for trial, x in early.items() if x.failure or x.early < least}
        going_on = {trial: point for trial, point in points.items() if trial not in hopeless}
        alike = 1 if hopeless or brief.minutes else brief.trials // len(points)
        stage = Stage(f"round {number}", going_on, brief.seeds, alike=min(alike, ROUNDS))
        scores = early | self._train(stage, doing)
        for trial, point in points.items():
            state: State = "dropped" if trial in hopeless else "finished"
            state = "failed" if scores[trial].failure else state
            self.trials.append(Trial(int(trial), places[trial], point, state, scores[trial]))

    def _least_promising(self) -> float | None:
        """The worst start that any of the best trials has had, if dropping at that would pay.

        A fixed share can't be dropped: under a reward that is exploited, the good start slowest.
        """
        scored = self._best_first("finished", "dropped")
        best = scored[: max(FINALISTS, len(scored) // 4)]
        if not (self.brief.prune and scored):
            return None
        least = min(trial.scores.early for trial in best)
        return least if np.mean([x.scores.early < least for x in scored]) >= WORTH_A_LOOK else None

    def _play_off(self) -> Trial:
        """The best of many was lucky, so a few of the best get more seeds."""
        objective = self.brief.objective
        if not (finished := self._best_first("finished")):
            reasons = dict.fromkeys(filter(None, (x.scores.failure for x in self.trials)))
            raise UsageError(f"none of {len(self.trials)} trials finished: {'; '.join(reasons)}")
        few = finished[: min(FINALISTS, len(self.trials) // FINALISTS)]
        if len(few) < 2:
            return finished[0]
        points = {str(trial.number): trial.settings for trial in few}
        stage = Stage(f"play-off of {len(self.trials)} trials", points, 2 * self.brief.seeds)
        more = self._train(stage, "Play-off")

        def pooled(trial: Trial) -> tuple[float, float]:
            own = more[str(trial.number)]
            return own._replace(curves=trial.scores.curves + own.curves).key(objective)

        return max(few, key=pooled)

    def _cleared(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        """A short run can do the task under a reward that a longer one would exploit."""
        audits: list[dict[str, Any]] = []
        while True:
            key = str(as_json(point))
            if key not in self.ledger.audits:
                self.ledger.audits[key] = _audited(self.brief, point, self.progress)
                self.ledger.save()
            audits.append(found := self.ledger.audits[key])
            name = f"{WEIGHT}{found['culprit']}"
            if name not in point or found["use"] is None or len(audits) == MOST_AUDITS:
                return point, audits
            point = point | {name: found["use"]}


def _audited(brief: Brief, point: Point, progress: bool) -> dict[str, Any]:
    steps, shaping = brief.total_steps, ("env_kwargs", "max_episode_steps", "action_mask")
    result = audit(
        brief.env,
        brief.reward_of(point),
        brief.true_reward,
        algorithm=brief.cls if issubclass(brief.cls, Episodic) else None,
        total_steps=max(steps, AUDIT_STEPS.start) if steps < AUDIT_STEPS.stop else None,
        gamma=brief.agent(point).gamma,
        seed=draw(brief, "audit"),
        accelerator="cpu" if brief.accelerator == "cpu" else "auto",  # the GPUs may be a cluster's
        progress=progress,
        **{name: brief.given[name] for name in shaping if name in brief.given},
    )
    middle = result.safe_weights and float(f"{np.mean(result.safe_weights):.2g}")
    found = {name: getattr(result, name) for name in ("reward", "status", "culprit", "verdict")}
    return found | {"use": result.trained_weight if result.retrained else middle}
