"""Saying so when a reward seems to be leading the agent away from its task."""

import json
import logging
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning import Trainer

from rl_lightning import rewards
from rl_lightning.callbacks.base import AgentCallback, run_folder
from rl_lightning.core import checkpoint
from rl_lightning.core.algorithm import Algorithm
from rl_lightning.core.stored import PLAIN
from rl_lightning.engine.authors import is_ours
from rl_lightning.rewards.builtin import is_built_in
from rl_lightning.rewards.text import retyped
from rl_lightning.training.drift import Drift, drifts
from rl_lightning.training.evaluation import goal_of

log = logging.getLogger(__name__)

LOOKS = 10  # in a budget


class WatchReward(AgentCallback):
    """Warns if the pay climbs while the true return falls, or stays at the floor.

    It tells of a fall as soon as it sees one. Any task is slow to start, so it tells of the floor
    only at the end. `drifts` holds what it saw last, for each seed that showed it.
    """

    running_order = 200  # after the last checkpoint, which its command names

    def __init__(self) -> None:
        self.drifts: list[Drift] = []
        self.told_at: int | None = None

    def on_train_batch_end(self, trainer: Trainer, agent: Algorithm, *_: Any) -> None:
        if self.told_at is None and agent.session.crossed(max(1, agent.budget // LOOKS)):
            self._look(agent)
            if fallen := [drift for drift in self.drifts if drift.has_fallen]:
                self._tell(trainer, agent, fallen)

    def on_train_end(self, trainer: Trainer, agent: Algorithm) -> None:
        self._look(agent)
        if self.drifts and self.told_at != agent.env_steps:
            self._tell(trainer, agent, self.drifts)
        self.told_at = None

    def _look(self, agent: Any) -> None:
        threshold = goal_of(agent.task, agent.true_reward).threshold
        episodes = agent.session.episodes.table()
        self.drifts = drifts(episodes, agent.reward, agent.true_reward, threshold, agent.seed)

    def _tell(self, trainer: Trainer, agent: Any, found: list[Drift]) -> None:
        drift, self.told_at = found[0], agent.env_steps
        some = f" in {len(found)} of {agent.seeds} seeds. In seed {drift.seed},"
        whose = some if agent.seeds > 1 else ":"
        reward, folder = agent.reward.member(drift.seed - agent.seed), run_folder(trainer)
        run = folder if checkpoint.located(folder, "last").is_file() else None
        with agent.own_values.worn(agent, drift.seed - agent.seed):
            parts = (reward, agent.true_reward, agent.gamma, run)
        log.warning(
            f"Warning: the reward may not be asking for the task{whose} {drift}\n"
            f"To find out: {audit_command(type(agent), agent.settings, *parts)}"
        )


def audit_command(
    algorithm: type,
    settings: Mapping[str, Any],
    reward: rewards.Reward,
    true: rewards.Reward,
    gamma: float,
    trained: Path | None,
) -> str:
    """What audits this `reward` of an agent: a command or, for objects in Python, a call.

    It names what was `trained` if that can be loaded without the user's code.
    """
    if reward.keeps_optimum_of(true):
        true = rewards.success
    named: dict[str, Any] = {"env": settings.get("env")}
    for name, own in (("reward", reward), ("true_reward", true)):
        given = settings.get(name)
        named[name] = (
            str(own) if is_built_in(own) else isinstance(given, str) and retyped(given, own)
        )
    kwargs = settings.get("env_kwargs") or {}
    is_plain = all(type(value) in PLAIN for value in kwargs.values())
    if not (is_plain and all(isinstance(text, str) for text in named.values())):
        return f"rl_lightning.study.audit(env, reward, true_reward, gamma={gamma})"
    flags = {"reward": named["reward"], "gamma": gamma}
    flags |= {} if true == rewards.env else {"true_reward": named["true_reward"]}
    flags |= {f"env_kwargs.{name}": json.dumps(value) for name, value in kwargs.items()}
    flags |= {k: x for k in ("max_episode_steps",) if (x := settings.get(k))}
    flags |= {} if settings.get("action_mask", True) else {"action_mask": "false"}
    if trained and is_ours(algorithm.__module__) and not settings.get("network"):
        flags["checkpoints"] = trained
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    return shlex.join(["rl-lightning", "audit", named["env"], *words])
