"""A study as data for other programs: `study.json` and `study.csv`."""

import csv
import io
from typing import Any

from rl_lightning.core.formats import FORMAT
from rl_lightning.study.comparison.measures import ArmResult
from rl_lightning.study.comparison.results import Study
from rl_lightning.study.conditions import Arm

FORMULA_STARTS = ("=", "+", "-", "@")


def as_json(study: Study) -> dict[str, Any]:
    design = study.design
    arms = [_named(arm.arm, arm.label) | {"error": None} | _measures(arm) for arm in study.arms]
    arms += [
        _named(arm.arm, arm.label) | {"error": arm.error, "traceback": arm.traceback}
        for arm in study.failed
    ]
    return {
        "format": FORMAT,
        "env": design.task.name,
        "seeds": design.seeds,
        "total_steps": design.total_steps,
        "threshold": design.threshold,
        "winner": study.winner,
        "winning_arm": study.winning_arm.arm.number if study.winning_arm else None,
        "verdict": study.verdict,
        "warnings": study.warnings,
        "pairs": [
            {
                "a": pair.a.arm.number,
                "b": pair.b.arm.number,
                "difference": pair.difference._asdict(),
                "probability_of_improvement": pair.probability_of_improvement._asdict(),
                "p_value": pair.p_value,
                "is_clear": pair.is_clear,
            }
            for pair in study.pairs
        ],
        "arms": sorted(arms, key=lambda arm: arm["number"]),
    }


def _named(arm: Arm, label: str) -> dict[str, Any]:
    names = {"number": arm.number, "label": label, "name": arm.name, "reward": arm.text}
    return names | {"grid": arm.variant, "settings": arm.settings}


def _measures(arm: ArmResult) -> dict[str, Any]:
    return {
        "area": arm.area._asdict(),
        "final_return": arm.final_return._asdict(),
        "solved": arm.solved,
        "steps_to_solve": arm.steps_to_solve._asdict(),
        "scale": arm.outcome.scale,
        "terms": [term._asdict() for term in arm.terms],
        "success": arm.success,
        "misaligned": arm.misaligned,
        "evidence": arm.evidence and arm.evidence._asdict(),
        "train_seconds": arm.outcome.seconds,
        "areas": arm.areas.tolist(),
        "final_returns": arm.outcome.final_returns,
        "solved_at": arm.outcome.solved_at,
        "steps": arm.outcome.steps,
        "curves": arm.outcome.curves,
        "final_successes": arm.outcome.final_successes,
        "success_curves": arm.outcome.success_curves,
    }


def as_csv(study: Study) -> str:
    """A row for each seed, and one for each arm that failed."""
    rows: list[list[Any]] = []
    for result in study.arms:
        arm, outcome = result.arm, result.outcome
        successes: list[Any] = outcome.final_successes or [None] * len(result.areas)
        seeds = zip(result.areas.tolist(), outcome.final_returns, outcome.solved_at, successes)
        rows += [
            [arm.number, arm.text, *arm.variant.values(), seed, *measures, None, success, arm.name]
            for seed, (*measures, success) in enumerate(seeds, arm.settings["seed"])
        ]
    for arm, _, error, _ in study.failed:
        rows.append(
            [arm.number, arm.text, *arm.variant.values(), *[None] * 4, error, None, arm.name]
        )
    headings = ["arm", "reward", *study.design.arms[0].variant, "seed", "area", "final_return"]
    headings += ["solved_at", "error", "final_success", "name"]
    text = io.StringIO()
    rows.sort(key=lambda row: row[0])
    csv.writer(text).writerows(map(_as_text, row) for row in [headings, *rows])
    return text.getvalue()


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run `-env` or `=cmd` as a formula; an apostrophe keeps it text."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
