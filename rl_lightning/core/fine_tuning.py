"""Starting a new run from a trained agent's weights."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from gymnasium.spaces import flatdim
from torch import Tensor

from rl_lightning.core import checkpoint, formats
from rl_lightning.core.stored import NotStored
from rl_lightning.envs import spaces
from rl_lightning.types import UsageError

OF_THE_RUN = {
    *("env", "env_kwargs", "max_episode_steps", "env_workers", "env_copies", "tensor_env"),
    *("reward", "true_reward", "log_info", "reward_scale", "seed", "seeds", "compile"),
    *("total_steps", "total_episodes", "eval_every", "eval_episodes", "lr_decay_steps"),
    *("lr_final_factor", "epsilon_start", "epsilon_delay", "optimizer"),
}
"""The settings that a fine-tuned agent doesn't inherit."""

EXPLORING = {"epsilon_start": 0.1, "random_warm_up": False}
REMEMBERED_STEPS = 10_000  # the most that the old observations weigh in the statistics


class Start(NamedTuple):
    path: str
    saved: dict[str, Any]
    weights: dict[str, Tensor]

    @classmethod
    def read(cls, path: str | Path) -> "Start":
        """A checkpoint, or a run folder for its best one."""
        path = checkpoint.located(path).resolve()
        contents = checkpoint.read(path)
        saved = {k: x for k, x in contents[checkpoint.KEY].items() if k != "training"}
        return cls(str(path), saved, contents["state_dict"])

    def settings(
        self, algorithm: type, accepted: set[str], given: dict[str, Any]
    ) -> dict[str, Any]:
        """The checkpoint's, with less exploring: those `accepted`, to lie beneath the `given`."""
        checkpoint.require_class(self.saved, algorithm)
        own = self.saved["defaults"] | checkpoint.arguments_in(self.saved)
        own = {k: x for k, x in own.items() if k not in OF_THE_RUN} | EXPLORING
        own = {k: x for k, x in own.items() if k in accepted and k not in given}
        for name, value in own.items():
            if isinstance(value, NotStored):
                raise UsageError(f"{name} was your own code or data ({value}); give it again")
        return own

    def apply(self, agent: Any) -> None:
        """Give a new agent the weights and the observations' statistics."""
        self._require_same_shapes(agent)
        weights, before = dict(self.weights), agent.state_dict()
        formats.match_names({"state_dict": weights}, {}, before)
        seeds = self.saved["identity"].get("seeds", self.saved["settings"]["seeds"])
        if seeds not in (1, agent.seeds):
            raise UsageError(
                f"{self.path} holds {seeds} seeds, and this run has {agent.seeds}; give it {seeds}"
            )
        if seeds < agent.seeds:
            weights = {k: x.expand(agent.seeds, *x.shape) for k, x in weights.items()}
        anew = tuple(f"{part}." for part in agent.equipment if part != "obs_scaling")
        weights = {k: x for k, x in weights.items() if not k.startswith(anew)}
        weights |= {k: x for k, x in before.items() if k.startswith(anew)}
        try:
            agent.load_state_dict(weights)
        except RuntimeError as error:
            raise UsageError(f"the weights in {self.path} don't fit this agent: {error}") from None
        with torch.no_grad():
            agent.reward_scaling.heard.fill_(1)  # there is a policy to exploit already
            agent.obs_scaling.weigh_at_most(REMEMBERED_STEPS)

    def _require_same_shapes(self, agent: Any) -> None:
        """Bounds may have changed with the env."""
        task = self.saved["task"]
        for name in ("observation_space", "action_space"):
            old, new = spaces.rebuild(task[name]), getattr(agent.task, name)
            forms = [(type(x), x.shape, flatdim(x)) for x in (old, new)]
            if forms[0] != forms[1]:
                raise UsageError(
                    f"{self.path} was trained with the {name} {old}, "
                    f"but {agent.task.name} has {new}"
                )
        checkpoint.require_same_mask(bool(task["habits"]["mask"]), agent.task)
