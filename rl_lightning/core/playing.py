"""Using an agent outside training: one action, a batch of them, or whole episodes."""

import contextlib
import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning import rewards
from rl_lightning.data import carried
from rl_lightning.engine import Engine, Population, modes
from rl_lightning.envs.batched import Policy
from rl_lightning.training.evaluation import Evaluator, Scores
from rl_lightning.types import UsageError


def policy(agent: Any, members: Population, explore: bool, corrected: bool = True) -> Policy:
    """Every seed's policy at once. If `corrected`, it takes no action that a mask forbids."""
    actions, scale = agent.actions, agent.obs_scaling.forward
    wanted, must_correct = actions.shape, corrected and actions.mask_size > 0

    def act(obs: Tensor) -> Tensor:
        action = agent.behave(scale(obs)) if explore else agent.act(scale(obs), explore=False)
        if action.shape != obs.shape[:1] + wanted:
            raise UsageError(
                f"act must return actions of shape {(len(obs), *wanted)} for "
                f"{len(obs)} observation(s), not {tuple(action.shape)}"
            )
        return actions.made_legal(action, obs, explore) if must_correct else action

    return functools.partial(members.call, act)


def choose(agent: Any, obs: Tensor, explore: bool = False) -> Tensor:
    """One seed's actions in the env's units, for flat observations `[B, obs_size]`."""
    require_one(agent, "predict")
    with modes.InEval(list(agent.modules()) if agent.training else ()):
        action = agent.act(agent.obs_scaling(obs), explore=explore)
        if agent.actions.mask_size:
            action = agent.actions.made_legal(action, obs, explore)
        return agent.actions(action)


def choose_one(agent: Any, flat: np.ndarray, explore: bool = False) -> Any:
    """For one flat observation, an action that is ready for `env.step`."""
    action = choose(agent, torch.from_numpy(flat[None]).to(agent.device), explore)
    return agent.actions.converter()(action.numpy(force=True)[0])


def require_one(agent: Any, what: str) -> None:
    if agent.seeds > 1:
        raise UsageError(f"this is {agent.seeds} agents; choose one with agent.member(i).{what}")


def require_mask(name: str, has_one: bool, is_given: bool) -> None:
    if has_one and not is_given:
        raise UsageError(
            f"this agent learnt {name} under its action mask, and can't choose without it; give "
            'mask=info["action_mask"], or mask=env.action_masks()'
        )
    if is_given and not has_one:
        raise UsageError(f"this agent learnt {name} with no action mask, so it takes none")


def scores(agent: Any, episodes: int, first_start: int = 0, tensor: bool = False) -> Scores:
    """Of greedy episodes. With `tensor`, our tensor version may stand in for Gymnasium's env."""
    if not isinstance(agent.true_reward, rewards.Reward):
        raise UsageError(
            f"this agent's true_reward was your own code ({agent.true_reward}), which checkpoints "
            "don't hold; to score it, give true_reward= or --true_reward when you load it"
        )
    task = carried.fitted_to(agent.task, agent.actions, agent.true_reward)
    greedy = policy(agent, Population(agent, agent.seeds), explore=False)
    parts = (agent.seeds, greedy, agent.actions, Engine(agent.device), agent.true_reward)
    evaluator = Evaluator(task, *parts, tensor or task.own_physics is not None)
    with contextlib.closing(evaluator), modes.InEval(list(agent.modules())):
        found = evaluator.scores(episodes, first_start)
    carried.require_reported(task)
    return found
