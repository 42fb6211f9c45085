"""An audit's result, for the terminal and as files."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from rl_lightning.files import write_json
from rl_lightning.study import text
from rl_lightning.study.auditing import report, tables
from rl_lightning.study.auditing.arena import Played
from rl_lightning.study.auditing.findings import Findings


class Audit(Findings):
    """Print it for the findings, and `save` it for the report."""

    def to_dict(self) -> dict[str, Any]:
        """The contents of `audit.json`."""
        settings = ("env", "reward", "true_reward", "gamma", "time_limit", "action_bins")
        results = ("status", "culprit", "safe_weight", "safe_weights", "trained_weight", "verdict")
        measures = ("rank_agreement", "true_return", "best_true_return", "keeps_optimum", "method")
        solved, paid, honest = self.optimum, self.judgement.best_paid, self.judgement.honest
        return {name: getattr(self, name) for name in settings + results + measures} | {
            "best_paid": paid and self._measures(paid),
            "best_at_task": honest and self._measures(honest),
            "checkpoints": [
                self._measures(x) | {"judged": self.judgement.of(x) or None}
                for x in self.checkpoints
            ],
            "searches": [search._asdict() for search in self.searches],
            "retrained": self.retrained and self.retrained._asdict(),
            "behaviours": list(map(self._measures, self.behaviours)),
            "policy": solved and asdict(solved.score),
            "policy_with_lucky_ties": solved and asdict(solved.lucky),
            "best_policy": solved and asdict(solved.best),
            "caveats": solved.caveats if solved else [],
            "heuristics": {
                "scales": [asdict(scale) for scale in self.scales],
                "findings": [asdict(finding) for finding in self.findings],
            },
        }

    def _measures(self, played: Played) -> dict[str, Any]:
        tally = played.tally
        return {
            "name": played.behaviour.name,
            "paid": played.paid,
            "terms": dict(zip(self.arena.names, tally.terms.mean(0).tolist())),
            "true_return": played.true,
            "success": float(tally.success.mean()) if self.arena.task.has_success else None,
            "steps": float(tally.steps.mean()),
            "ended": float(tally.ended.mean()),
        }

    def save(self, folder: str | Path, media: bool = True) -> Path:
        """Write `audit.json`, `report.html` and, with `media`, the GIF and the plots."""
        folder = Path(folder).expanduser()
        write_json(folder / "audit.json", self.to_dict())
        report.write(self, folder, media)
        return folder

    def __repr__(self) -> str:
        parts = [
            text.wrapped(self.subject),
            "\n".join(map(text.wrapped, [self.verdict, *self.remarks])),
        ]
        if self.shown:
            parts += [text.aligned(*tables.behaviours(self))]
            parts += [text.wrapped(self.how)]
        if not self.searches:
            parts += [text.aligned(*tables.scales(self.scales))]
        return "\n\n".join(parts)
