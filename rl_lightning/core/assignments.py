"""Assigning a setting of a built agent, as a callback may: it holds everywhere, or it raises."""

import functools
import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from torch import nn
from torch.optim import Optimizer

from rl_lightning import rewards
from rl_lightning.core.settings import fitted
from rl_lightning.core.stored import PLAIN, readable
from rl_lightning.data import carried
from rl_lightning.engine.authors import is_ours
from rl_lightning.envs.task import Task
from rl_lightning.per_seed import PerSeed
from rl_lightning.types import UsageError

ASSIGNABLE = {
    *("total_steps", "total_episodes", "eval_every", "check_finite", "reward", "gamma"),
    *("lr", "max_grad_norm", "tau", "target_sync", "error", "policy_delay", "target_entropy"),
    *("exploration_noise", "target_noise", "target_noise_clip", "entropy_weight"),
    *("value_weight", "gae_lambda", "q_lambda", "clip", "normalize_advantage"),
}
"""The built-in settings that are read where they are used. The others shape what gets built."""


@functools.cache
def _built_in_hints(cls: type) -> dict[str, Any]:
    return {
        name: parameter.annotation
        for parent in reversed(cls.__mro__)
        if is_ours(parent.__module__) and "__init__" in vars(parent)
        for name, parameter in inspect.signature(vars(parent)["__init__"]).parameters.items()
    }


def is_setting(value: Any) -> bool:
    """A subclass is free to keep its own `self.optimizer`, `self.network` or `self.env`."""
    return not isinstance(value, Optimizer | nn.Module | gym.Env)


def note(agent: Any, **facts: Any) -> None:
    """Fill in `hparams`, and overrule the constructors' arguments with these `facts`."""
    for name, value in agent.settings.items():
        agent.hparams.setdefault(name, readable(value))
    for noted in (vars(agent), agent.settings, agent.arguments):
        noted.update({name: value for name, value in facts.items() if name in noted})
    agent.hparams.update({name: readable(x) for name, x in facts.items() if name in agent.hparams})
    cls: type = type(agent)
    names = agent.settings.keys() & {*_built_in_hints(cls), *vars(agent)}
    agent._hparams_seen = {name: agent.hparams[name] for name in names}


def follow_hparams(agent: Any) -> None:
    """`agent.hparams.lr = x` means `agent.lr = x`."""
    if not agent._hparams_seen.items() <= agent.hparams.items():
        for name, before in list(agent._hparams_seen.items()):
            if agent.hparams.setdefault(name, before) is not before:
                setattr(agent, name, agent.hparams[name])


def assign(agent: Any, name: str, value: Any) -> None:
    value, session = _admitted(agent, name, value), vars(agent).get("session")
    if name == "reward":
        agent.task = task_for(agent, value := rewards.resolve(value))
    if session and name == "lr":
        session.rates.rescale(agent.lr, value)
    take_on(agent, name, value)
    if session:
        session.follow(agent.fit_workload())


def task_for(agent: Any, reward: Any) -> Task:
    """The agent's task, carrying all that is read of `info` if it is paid `reward`."""
    if isinstance(agent.true_reward, rewards.Reward):
        agent.true_reward.require_one("true_reward, which judges every seed alike,")
    if (count := getattr(reward, "seeds", None)) not in (None, agent.seeds):
        raise UsageError(
            f"the reward {reward} has weights for {count} seed(s), and the agent has "
            f"{agent.seeds}; set seeds={count}"
        )
    every = (reward, agent.true_reward, *agent._logged)
    known = (x for x in every if isinstance(x, rewards.Reward))  # a loaded one may be only a name
    return carried.fitted_to(agent.task, agent.actions, *known)


def take_on(agent: Any, name: str, value: Any) -> None:
    if type(value) in PLAIN or isinstance(value, np.number):
        agent.assigned[name] = value if type(value) in PLAIN else value.item()
    nn.Module.__setattr__(agent, name, value)
    agent.hparams[name] = agent._hparams_seen[name] = readable(value)


def _admitted(agent: Any, name: str, value: Any) -> Any:
    """The value to assign, or an error if it would be passed over."""
    cls: type = type(agent)
    hints = _built_in_hints(cls)
    if name in agent.own_values.settings or PerSeed.read(value):
        raise UsageError(f"{name} can differ between seeds only as the constructor was told")
    if name not in hints and hasattr(agent, name):
        return value  # a subclass's own, which its hooks read
    if name not in hints or name not in ASSIGNABLE:
        raise UsageError(
            f"{name} can't be assigned, as the agent was built with it; give it to the constructor"
        )
    if name in agent.fixed_settings():
        way_out = "let a term read a weight that you change" if name == "reward" else "start anew"
        raise UsageError(
            f"{name} can't be assigned once training has begun, as the steps that are stored and "
            f"logged were paid with the old one; {way_out}"
        )
    if isinstance(value, str) and value == "auto":
        raise UsageError(f'{name} can be "auto" only in the constructor; assign a number')
    return fitted(name, value, hints[name])
