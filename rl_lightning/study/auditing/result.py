"""What an audit found: as numbers, in plain words, and as files."""

import json
import textwrap
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rl_lightning.files import write_text, write_whole
from rl_lightning.media import maps
from rl_lightning.study.auditing.heuristics import Finding, Scale
from rl_lightning.study.auditing.optimum import Optimum, Score


@dataclass(frozen=True, repr=False)
class Audit:
    """Print it for the report. The returns are `None` where the env can't be solved."""

    env: str
    reward: str
    true_reward: str
    gamma: float
    time_limit: int
    action_bins: int | None
    keeps_optimum: bool
    optimum: Optimum | None
    method: str  # how it was solved, or why it wasn't
    scales: list[Scale]
    findings: list[Finding]

    @property
    def true_return(self) -> float | None:
        """The mean true return under the policy that is optimal for the reward."""
        return self.optimum.score.true_return if self.optimum else None

    @property
    def best_true_return(self) -> float | None:
        """The same under the best policy for the task, and never below `true_return`."""
        return self.optimum.best.true_return if self.optimum else None

    @property
    def verdict(self) -> str:
        if self.optimum:
            sentences = _compared(self.optimum)
        else:
            sentences = [f"The best policy for this reward wasn't worked out: {self.method}."]
        if self.keeps_optimum:
            whose = "env's" if self.true_reward == "env" else "task's"
            if any(scale.is_potential for scale in self.scales):
                sentences.append(
                    f"The reward is {self.true_reward} + potentials, "
                    f"so it keeps the {whose} optimum."
                )
            if self.optimum and self.optimum.score.falls_short_of(self.optimum.best):
                sentences.append(f"The gap comes from discounting with gamma {self.gamma}.")
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        """The contents of `audit.json`."""
        settings = ("env", "reward", "true_reward", "gamma", "time_limit", "action_bins")
        results = ("verdict", "true_return", "best_true_return", "keeps_optimum", "method")
        solved = self.optimum
        return {name: getattr(self, name) for name in settings + results} | {
            "policy": solved and asdict(solved.score),
            "policy_with_lucky_ties": solved and asdict(solved.lucky),
            "best_policy": solved and asdict(solved.best),
            "caveats": solved.caveats if solved else [],
            "heuristics": {
                "scales": [asdict(scale) for scale in self.scales],
                "findings": [asdict(finding) for finding in self.findings],
            },
        }

    def save(self, folder: str | Path) -> Path:
        """Write `audit.json` and, if the env was solved, three maps in `media/`."""
        folder = Path(folder).expanduser()
        text = json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"
        write_text(folder / "audit.json", text)
        if self.optimum:
            subject = f"{self.env}, gamma {self.gamma}: {self.reward}"
            for name, figure in maps.figures(self.optimum.maps, subject).items():
                write_whole(folder / "media" / f"{name}.png", figure.savefig)
        return folder

    def __repr__(self) -> str:
        bins = f", {self.action_bins} action bins" if self.action_bins else ""
        lines = [f"{self.reward} on {self.env}, gamma {self.gamma}{bins}", "", _wrap(self.verdict)]
        if solved := self.optimum:
            lines += map(_wrap, solved.caveats)
            lines += [
                "",
                f"By {self.method}; means of 100 episodes in Gymnasium:",
                f"  {'best policy for':<15} {'true return':>12} {'steps':>8} {'ended':>6}",
            ]
            for name, s in (("this reward", solved.score), ("the task", solved.best)):
                lines.append(f"  {name:<15} {s.true_return:12.2f} {s.steps:8.1f} {s.finished:6.0%}")
        width = max(len("pay a step"), *(len(scale.name) for scale in self.scales))
        columns = "".join(f"{name:>11}" for name in ("mean", "deviation", "lowest", "highest"))
        lines += ["", "Heuristics, from rollouts:", f"  {'pay a step':<{width}}{columns}  share"]
        for t in self.scales:
            numbers = "".join(f"{x:11.3g}" for x in (t.mean, t.deviation, t.low, t.high))
            lines.append(f"  {t.name:<{width}}{numbers}{t.share:7.0%}")
        warnings = [f"Warning: {finding.message}" for finding in self.findings]
        quiet = "No sign of a term that drowns the others, or of pay for stalling or ending early."
        return "\n".join(lines + [_wrap(text, "  ") for text in warnings or [quiet]])


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent)


def _compared(solved: Optimum) -> list[str]:
    own, lucky, best = solved.score, solved.lucky, solved.best
    timed = best.finished == 1 and all(s.true_return == -s.steps for s in (own, best))
    if not own.finished and best.finished and own.falls_short_of(best):
        possible = (
            f"finishing in {best.steps:.0f} steps" if timed else f"a true return of {_figure(best)}"
        )
        text = f"never finishes; {possible} is possible"
    elif timed:
        text = f"takes {own.steps:.0f} steps; {best.steps:.0f} is possible"
    else:
        random = any(abs(s.expected_return - s.true_return) > 1e-4 for s in (own, best))
        kind = "an expected true return" if random else "a true return"
        text = f"gets {kind} of {_figure(own)}; {_figure(best)} is possible"
    sentences = [f"The best policy for this reward {text}."]
    if not own.falls_short_of(best):
        sentences.append("That is the best there is, to within 1%.")
    elif own.finished and own.finished < best.finished - (0 if timed else 0.1):
        sentences.append(f"It runs out of time in {1 - own.finished:.0%} of its episodes.")
    if own.falls_short_of(lucky):
        sentences.append(
            "That is the worst of several policies that the reward can't tell apart; "
            f"another gets a true return of {_figure(lucky)}."
        )
    return sentences


def _figure(score: Score) -> str:
    value = score.expected_return + 0.0
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"
