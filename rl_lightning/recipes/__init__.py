"""Tuned settings for each task: the one source for the scripts and for `rl-lightning train`."""

from typing import Any

from rl_lightning.algorithms import DQN, PPO, REINFORCE, SAC, Algorithm

Recipe = dict[str, Any]

REINFORCE_CARTPOLE: Recipe = {  # the lecture's settings, untuned
    "total_episodes": 500,
    "hidden_sizes": [128],
    "lr": 1e-3,
    "gamma": 0.99,
    "baseline": False,
    "normalize_returns": True,
    "obs_scale": None,
    "stop_when_solved": False,
}
DQN_CARTPOLE: Recipe = {"reward": "env + pole_angle", "total_steps": 10_000, "eval_every": 500}
DQN_MOUNTAIN_CAR: Recipe = {}
DQN_ACROBOT: Recipe = {}
DQN_PENDULUM: Recipe = {
    "action_bins": 5,
    "reward": "env + 0.05*swing_up",
    "total_steps": 20_000,
    "eval_every": 500,
    "epsilon_steps": 1000,
}
PPO_CARTPOLE: Recipe = {}
PPO_LUNAR_LANDER: Recipe = {}
SAC_PENDULUM: Recipe = {}
SAC_MOUNTAIN_CAR: Recipe = {}

RECIPES: dict[tuple[type[Algorithm], str], Recipe] = {
    (DQN, "Acrobot-v1"): DQN_ACROBOT,
    (DQN, "CartPole-v1"): DQN_CARTPOLE,
    (DQN, "MountainCar-v0"): DQN_MOUNTAIN_CAR,
    (DQN, "Pendulum-v1"): DQN_PENDULUM,
    (PPO, "CartPole-v1"): PPO_CARTPOLE,
    (PPO, "LunarLander-v3"): PPO_LUNAR_LANDER,
    (REINFORCE, "CartPole-v1"): REINFORCE_CARTPOLE,
    (SAC, "MountainCarContinuous-v0"): SAC_MOUNTAIN_CAR,
    (SAC, "Pendulum-v1"): SAC_PENDULUM,
}


def find(algorithm: type[Algorithm], env: str) -> Recipe:
    """The tuned settings for this very class on this env, or none."""
    return RECIPES.get((algorithm, env), {})
