"""`audit`: what a reward asks for, before any training."""

from typing import Annotated, Any

from gymnasium.spaces import Box

from rl_lightning import rewards
from rl_lightning.core.settings import Count, Fraction, Within, checking
from rl_lightning.data import carried
from rl_lightning.envs.actions import enumerated, native
from rl_lightning.envs.task import Task
from rl_lightning.study.auditing.heuristics import examine
from rl_lightning.study.auditing.models import NoModel, has_grid, model_of
from rl_lightning.study.auditing.optimum import optimum
from rl_lightning.study.auditing.result import Audit
from rl_lightning.study.rollouts import random_episodes
from rl_lightning.types import EnvLike, UsageError

DEFAULT_BINS = 5
BEST_EPISODES = 20  # shown to the heuristics, as random play may never see the goal


@checking
def audit(
    env: EnvLike,
    reward: rewards.RewardLike = "env",
    gamma: Fraction = 0.99,
    *,
    true_reward: rewards.RewardLike = "env",
    env_kwargs: dict[str, Any] | None = None,
    max_episode_steps: Count | None = None,
    action_bins: Annotated[int, Within("a whole number, 2 or more", 2)] | None = None,
    action_mask: bool = True,
    rollout_steps: Count = 10_000,
) -> Audit:
    """Solve for the policy that is optimal under `reward`, where possible, and look for faults.

    Args:
        env: A Gymnasium id, or file.py:make_env.
        reward: A weighted sum of names, such as "env + 10*car_energy"; or file.py:name.
        gamma: The discount that the agent will use. With 1, the time limit ends the return.
        true_reward: What the task really is, such as "success".
        env_kwargs: Arguments for the env's constructor.
        max_episode_steps: The time limit, if not the env's own.
        action_bins: Cut each dimension of a Box into this many actions; 5 where a grid is solved.
        action_mask: Leave out the actions that the env's mask forbids, as training does.
        rollout_steps: About how many random steps to play for the heuristics.
    """
    given, reward = reward, rewards.resolve(reward)
    if not reward.weights:
        raise UsageError("the reward has no terms")
    task, true = (
        Task.of(env, env_kwargs, max_episode_steps, action_mask),
        rewards.resolve(true_reward),
    )
    space = task.action_space
    if has_grid(task) and isinstance(space, Box):
        action_bins = action_bins or DEFAULT_BINS
    actions = task.masking(enumerated(space, action_bins) if action_bins else native(space))
    task = carried.fitted_to(task, actions, reward, true)

    episodes = random_episodes(task, actions, rollout_steps)
    carried.require_reported(task)
    try:
        model = model_of(task, actions, episodes, true)
    except NoModel as reason:
        solved, method, can_end = None, str(reason), True
    else:
        solved, method = optimum(model, reward, gamma), model.method
        can_end = bool(model.everywhere.steps.terminated.any())
        episodes += solved.best_episodes[:BEST_EPISODES]
    return Audit(
        task.name,
        given if isinstance(given, str) else str(reward),
        str(true),
        gamma,
        task.time_limit,
        action_bins,
        reward.keeps_optimum_of(true),
        solved,
        method,
        *examine(reward, true, gamma, episodes, task.time_limit, can_end),
    )
