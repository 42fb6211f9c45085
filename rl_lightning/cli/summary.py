"""What a run says of itself: a line as it begins, and a line and `summary.json` as it ends."""

import json
from pathlib import Path

import numpy as np
import torch

from rl_lightning import files, rewards
from rl_lightning.algorithms import Algorithm
from rl_lightning.callbacks import StopWhenSolved
from rl_lightning.core import playing
from rl_lightning.training.evaluation import goal_of


def opening(agent: Algorithm, source: str, solved: StopWhenSolved | None) -> str:
    task = agent.task
    line = f"{type(agent).__name__} on {task.name}, with {source}. Reward: {agent.reward}."
    line += "" if agent.true_reward == rewards.env else f" True reward: {agent.true_reward}."
    line += " Actions are masked." if task.mask_size else ""
    if (why := goal_of(task, agent.true_reward).why_none) and not solved:
        return f"{line} {why}, so only a --threshold can make it solved."
    return line


def closing(agent: Algorithm, solved: StopWhenSolved | None, folder: Path) -> str:
    """Write `summary.json`, and return the result in words."""
    best = agent.best()
    of_best = of_last = playing.scores(best, 100)
    weights = zip(best.state_dict().values(), agent.state_dict().values())
    if not all(torch.equal(a, b.cpu()) for a, b in weights):
        best.load_state_dict(agent.state_dict())
        of_last = playing.scores(best, 100)
    (returns, success), (last_returns, last_success) = np.mean([of_best, of_last], -1)
    solved_at: list[int | None] = [None] * agent.seeds
    if solved:  # real Gymnasium has the last word, where a tensor version did the confirming
        solved_at = [n if x >= solved.goal else None for n, x in zip(solved.solved_at, returns)]
    summary = {
        "env_steps": agent.env_steps,
        "episodes": int(agent.session.episodes.counts().min()),
        "train_seconds": round(agent.session.train_seconds, 3),
        "solved_at": solved_at,
        "eval_return": returns.tolist(),
        "last_return": last_returns.tolist(),
    }
    if agent.task.has_success:
        summary |= {"eval_success": success.tolist(), "last_success": last_success.tolist()}
    text = json.dumps(summary, indent=2) + "\n"
    files.write_text(folder / "summary.json", text)
    final = {"final/best_return": np.median(returns), "final/last_return": np.median(last_returns)}
    for logger in agent.trainer.loggers:
        logger.log_metrics(final, agent.env_steps)
        logger.finalize("success")
    steps = [n for n in solved_at if n is not None]
    if not solved:
        result = f"Trained for {agent.env_steps:,} steps"
    elif agent.seeds > 1:
        result = f"{len(steps)} of {agent.seeds} seeds solved in {agent.env_steps:,} steps"
    else:
        result = (
            f"Solved at step {steps[0]:,}" if steps else f"Not solved in {agent.env_steps:,} steps"
        )
    scores = f"best return {figure(np.median(returns))}, last {figure(np.median(last_returns))},"
    if agent.task.has_success:
        scores += f" success {np.median(success):.0%} and {np.median(last_success):.0%},"
    scores = f"median {scores}" if agent.seeds > 1 else scores
    return f"{result} ({summary['train_seconds']:.1f} s); {scores} over 100 fresh episodes."


def figure(value: float) -> str:
    """With enough digits for a return in any units."""
    return f"{value:.1f}" if abs(value) >= 1 or value == 0 else f"{value:#.3g}"
