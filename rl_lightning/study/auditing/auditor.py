"""`audit`: what a reward asks for."""

import contextlib
from collections.abc import Sequence
from typing import Annotated, Any

from gymnasium.spaces import Box

from rl_lightning import algorithms, rewards
from rl_lightning.algorithms import PPO, Algorithm, Episodic
from rl_lightning.core.settings import (
    Count,
    Fraction,
    Natural,
    Within,
    checking,
    default_of,
    global_seed,
)
from rl_lightning.data import carried
from rl_lightning.envs.actions import STUDY_BINS, enumerated, native
from rl_lightning.envs.task import Task
from rl_lightning.study.auditing import behaviours, exact
from rl_lightning.study.auditing.arena import Arena
from rl_lightning.study.auditing.attempt import Setting, attempts
from rl_lightning.study.auditing.judgement import FINALS, Judgement
from rl_lightning.study.auditing.models import NoModel, has_grid, model_of
from rl_lightning.study.auditing.optimum import optimum
from rl_lightning.study.auditing.result import Audit
from rl_lightning.study.auditing.scales import scales
from rl_lightning.study.auditing.search import Found, search
from rl_lightning.study.auditing.yardstick import Yardstick
from rl_lightning.study.rollouts import random_episodes
from rl_lightning.training import plan
from rl_lightning.types import EnvLike, UsageError

DEFAULT_GAMMA = 0.99
BEST_EPISODES = 20  # for the terms' scales, as random play may never see the goal


@checking
def audit(
    env: EnvLike,
    reward: rewards.RewardLike = "env",
    true_reward: rewards.RewardLike = "env",
    algorithm: Any = None,
    total_steps: Count | None = None,
    checkpoints: Any = (),
    *,
    gamma: Fraction | None = None,
    seed: Natural | None = None,
    solver: bool = True,
    env_kwargs: dict[str, Any] | None = None,
    max_episode_steps: Count | None = None,
    action_bins: Annotated[int, Within("a whole number, 2 or more", 2)] | None = None,
    action_mask: bool = True,
    rollout_steps: Count = 10_000,
    accelerator: plan.Accelerator = "auto",
    progress: bool = True,
) -> Audit:
    """Find out whether `reward` pays most for doing the task: by proof, or else by a search.

    Args:
        env: A Gymnasium id, or file.py:make_env.
        reward: A weighted sum of names, such as "env + 10*car_energy"; or file.py:name.
        true_reward: What the task really is, such as "success".
        algorithm: What the search trains: a built-in one, or file.py:Class. By default PPO and,
            if that finds no skill, DQN or SAC.
        total_steps: The search's budget for each variant of the reward; by default it stops once
            it has settled.
        checkpoints: Your own agents, to be judged too: checkpoints or run folders.
        gamma: The discount that the agent will use: that of `algorithm` or the first checkpoint,
            or else both 0.99 and PPO's 0.995. With 1, the time limit ends the return.
        seed: The search's first seed.
        solver: Solve the env exactly where that is possible; false searches there too.
        env_kwargs: Arguments for the env's constructor.
        max_episode_steps: The time limit, if not the env's own.
        action_bins: Cut each dimension of a Box into this many actions; 5 where a grid is solved.
        action_mask: Leave out the actions that the env's mask forbids, as training does.
        rollout_steps: About how many random steps to play for the terms' scales.
        accelerator: Where the search trains: cpu or gpu; "auto" takes the faster one.
        progress: Show the search's progress.
    """
    given, reward = reward, rewards.resolve(reward).require_one("an audit")
    true = rewards.resolve(true_reward).require_one("true_reward")
    if not reward.weights:
        raise UsageError("the reward has no terms")
    plan.require_device(accelerator)
    cls = None if algorithm is None else algorithms.find(algorithm)
    task = Task.of(env, env_kwargs, max_episode_steps, action_mask)
    is_many = isinstance(checkpoints, Sequence) and not isinstance(checkpoints, str)
    agents = behaviours.load_agents(checkpoints if is_many else [checkpoints], task, cls)
    other_gamma = None if gamma is not None or cls or agents else default_of(PPO, "gamma")
    gamma, bootstraps = _discounting(gamma, cls, next(iter(agents.values()), None))

    space = task.action_space
    if solver and has_grid(task) and isinstance(space, Box):
        action_bins = action_bins or STUDY_BINS
    actions = task.masking(enumerated(space, action_bins) if action_bins else native(space))
    task = carried.fitted_to(task, actions, reward, true)
    episodes = random_episodes(task, actions, rollout_steps)
    carried.require_reported(task)
    try:
        if not solver:
            raise NoModel("the solver is off")
        model = model_of(task, actions, episodes, true)
    except NoModel as reason:
        solved, method = None, str(reason)
    else:
        solved, method = optimum(model, reward, gamma), model.method
        episodes += solved.best_episodes[:BEST_EPISODES]
    sizes = scales(reward, gamma, episodes)

    arena = Arena(task, reward, true, gamma, bootstraps, other_gamma)
    with contextlib.closing(arena):
        own = behaviours.of_agents(agents)
        if solved:
            yardstick = Yardstick.of(arena, actions, FINALS)
            judgement, solved = exact.judge(arena, model, solved, yardstick)
            found = Found(judgement)
        elif reward.keeps_optimum_of(true):
            found = Found(Judgement("sound"))
        else:
            setting = Setting(env, global_seed() if seed is None else seed, accelerator, progress)
            tries = attempts(task, cls, total_steps, action_bins)
            found = search(arena, Yardstick.of(arena, actions, FINALS), own, tries, setting)
        judged = [arena.play(behaviour, found.judgement.starts) for behaviour in own]
    return Audit(
        arena=arena,
        reward=given if isinstance(given, str) else str(reward),
        action_bins=action_bins,
        **found._asdict(),
        optimum=solved,
        method=method,
        checkpoints=judged,
        scales=sizes,
    )


def _discounting(
    gamma: float | None, cls: type[Algorithm] | None, agent: Algorithm | None
) -> tuple[float, bool]:
    """The discount, and whether the agent that is meant counts on pay past a time limit."""
    if gamma is None and cls:
        gamma = default_of(cls, "gamma")
    if gamma is None:
        gamma = agent.member(0).gamma if agent else DEFAULT_GAMMA
    return gamma, not (issubclass(cls, Episodic) if cls else isinstance(agent, Episodic))
