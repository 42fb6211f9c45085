"""What an audit found: as numbers and in plain words."""

import math
from dataclasses import dataclass
from typing import Literal

from scipy import stats

from rl_lightning.study.auditing import wording
from rl_lightning.study.auditing.arena import Arena, Played
from rl_lightning.study.auditing.judgement import Judgement, Status
from rl_lightning.study.auditing.optimum import Optimum
from rl_lightning.study.auditing.retraining import Retrained
from rl_lightning.study.auditing.scales import Scale
from rl_lightning.study.auditing.search import Summary

LONGER = 1.2  # times as many steps


@dataclass(frozen=True)
class Finding:
    kind: Literal["stalling", "ending_early"]
    message: str


@dataclass(frozen=True, repr=False)
class Findings:
    arena: Arena
    reward: str
    action_bins: int | None
    judgement: Judgement
    optimum: Optimum | None
    method: str  # how it was solved, or why it wasn't
    retrained: Retrained | None
    searches: list[Summary]
    behaviours: list[Played]  # all that the searches found, on the same few starts
    checkpoints: list[Played]  # the user's, on the starts of the deciding pair
    scales: list[Scale]

    @property
    def env(self) -> str:
        return self.arena.task.name

    @property
    def true_reward(self) -> str:
        return str(self.arena.true)

    @property
    def gamma(self) -> float:
        return self.arena.gamma

    @property
    def time_limit(self) -> int:
        return self.arena.task.time_limit

    @property
    def keeps_optimum(self) -> bool:
        return self.arena.reward.keeps_optimum_of(self.arena.true)

    @property
    def status(self) -> Status:
        return self.judgement.status

    @property
    def culprit(self) -> str | None:
        """The term that makes the exploit pay."""
        return self.judgement.blame and self.arena.names[self.judgement.blame.term]

    @property
    def safe_weights(self) -> tuple[float, float] | None:
        """The culprit's, between which the task pays more; the one nearer to 0 comes first."""
        return self.judgement.blame and self.judgement.blame.weights(self.arena)

    @property
    def safe_weight(self) -> float | None:
        """The culprit's weight at which, on the way to 0, the task begins to pay more."""
        return self.safe_weights and self.safe_weights[1]

    @property
    def trained_weight(self) -> float | None:
        """A safe weight with which training has done the task: the one to use."""
        return self.retrained and self.retrained.weight

    @property
    def true_return(self) -> float | None:
        """The mean true return of the reward's optimal policy; None if the env wasn't solved."""
        return self.optimum.score.true_return if self.optimum else None

    @property
    def best_true_return(self) -> float | None:
        """The same under the best policy for the task, and never below `true_return`."""
        return self.optimum.best.true_return if self.optimum else None

    @property
    def rank_agreement(self) -> float | None:
        """Kendall's tau-b between pay and true return, over all the behaviours found."""
        if not self.behaviours:
            return None
        tau = stats.kendalltau(*zip(*((x.paid, x.true) for x in self.behaviours))).statistic
        return float(tau) if math.isfinite(tau) else None

    @property
    def findings(self) -> list[Finding]:
        """What kind of exploit it is, if the length of its episodes tells."""
        exploit, honest = self.judgement.best_paid, self.judgement.honest
        if not (self.status == "exploited" and exploit and honest):
            return []
        own, usual = exploit.tally.steps.mean(), honest.tally.steps.mean()
        lengths = f"the exploit's episodes last {own:,.0f} steps, and the other's {usual:,.0f}."
        if own > LONGER * usual:
            return [Finding("stalling", f"It pays for stalling: {lengths}")]
        if usual > LONGER * own:
            return [Finding("ending_early", f"It pays for ending early: {lengths}")]
        return []

    @property
    def verdict(self) -> str:
        sentences = [f"{self.status.capitalize()}."]
        if self.optimum:
            sentences += wording.of_solution(self.optimum)
        elif self.searches:
            sentences += wording.of_search(self.arena, self.judgement)
        sentences += wording.of_blame(self.arena, self.judgement, self.safe_weights)
        sentences += wording.of_retraining(self.retrained) if self.retrained else []
        sentences += wording.of_doubt(self.arena, self.judgement)
        if self.keeps_optimum:
            sentences += wording.of_proof(self.arena, self.optimum)
        return " ".join(sentences)

    @property
    def subject(self) -> str:
        bins = f", {self.action_bins} action bins" if self.action_bins else ""
        true = "" if self.true_reward == "env" else f"; the true reward is {self.true_reward}"
        return f"{self.reward} on {self.env}, gamma {self.gamma}{bins}{true}"

    @property
    def remarks(self) -> list[str]:
        remarks = [x.message for x in self.findings] + (
            self.optimum.caveats if self.optimum else []
        )
        reached = max((search.as_given for search in self.searches), default=math.inf)
        if self.status == "no exploit found" and reached < self.judgement.least:
            remarks.append(
                "The reward may be hard to learn from: the search did the task with variants of "
                f"it, and with it as given got a true return of {wording.figure(reached)} at best."
            )
        if self.arena.gamma > self.arena.other_gamma:
            remarks.append(
                f"That is at PPO's gamma of {self.gamma}. At {self.arena.other_gamma}, which the "
                "other algorithms have, no exploit was found."
            )
        return remarks

    @property
    def how(self) -> str:
        """How the behaviours in the table were come by."""
        means = f"Means of {len(self.judgement.starts)} episodes"
        if self.optimum:
            return f"By {self.method}. {means} in Gymnasium."
        if not self.searches:
            return f"{means}."
        tried = ", then ".join(
            f"{x.algorithm} on {x.rewards} rewards for {x.steps:,} steps each"
            for x in self.searches
        )
        ranked = ""
        if (tau := self.rank_agreement) is not None:
            ranked = f", over which pay and true return have a Kendall's tau-b of {tau:.2f}"
        played = f"It played {len(self.behaviours)} behaviours{ranked}."
        return f"{means} from fresh starts. The search trained {tried}. {played}"

    @property
    def shown(self) -> dict[str, Played]:
        """The deciding pair, and the user's own agents."""
        paid, honest = self.judgement.best_paid, self.judgement.honest
        pair = {"Best paid": paid, "Best at the task": honest} if paid and honest else {}
        if paid and paid is honest:
            pair = {"Best paid": paid}
        return pair | {x.behaviour.name: x for x in self.checkpoints}
