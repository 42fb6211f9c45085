"""Tuned settings for each task: the one source for the scripts and for `rl-lightning train`.

They were tuned on seeds from 1000. The scripts' engineered rewards are scaled by 0.1 where values
would otherwise be in the hundreds, far from where a new network starts.
"""

from typing import Any

from rl_lightning.algorithms import DQN, PPO, REINFORCE, SAC, Algorithm
from rl_lightning.recipes.recipe import Recipe as Recipe


def _budget(steps: int) -> dict[str, Any]:
    """The learning rate falls over the budget, which is what settles the final return."""
    return {"total_steps": steps, "lr_decay_steps": steps, "lr_final_factor": 0.03}


# On a tensor env, a hundred episodes of evaluation cost little more than ten.
_EARLY = {"learning_starts": 100, "steps_per_block": 25, "eval_every": 500, "eval_episodes": 100}
_DQN = _EARLY | {
    "lr": 2e-3,
    "n_step": 3,
    "error": "squared",
    "target_sync": 25,
    "epsilon_steps": 1_000,
}
_CAR = {"reward": "0.1*env + 0.1*car_potential", "obs_scale": [0.5, 0.03], "obs_centre": [-0.4, 0]}
_PENDULUM = {
    "reward": "0.1*env + 0.1*pendulum_potential + 0.002*swing_up",
    "obs_scale": [1, 1, 4],
    "layer_norm": True,
    "gamma": 0.98,
}

REINFORCE_CARTPOLE = Recipe(  # the lecture's settings, untuned
    REINFORCE,
    "CartPole-v1",
    {
        "total_episodes": 500,
        "hidden_sizes": [128],
        "lr": 1e-3,
        "gamma": 0.99,
        "baseline": False,
        "normalize_returns": True,
        "obs_scale": None,
    },
    {"stop_when_solved": False},
)
DQN_CARTPOLE = Recipe(
    DQN,
    "CartPole-v1",
    _DQN
    | _budget(20_000)
    | {"reward": "env + pole_potential", "obs_scale": [1.2, 1, 0.1, 1], "epsilon_steps": 500},
    {"expected_steps": 2_000},
    with_other_rewards={"epsilon_steps": 3_000},  # with no potential to guide it, it must explore
)
DQN_MOUNTAIN_CAR = Recipe(
    DQN,
    "MountainCar-v0",
    _DQN | _budget(30_000) | _CAR | {"layer_norm": True, "target_sync": 50},
    {"expected_steps": 6_000},
)
DQN_ACROBOT = Recipe(
    DQN,
    "Acrobot-v1",
    _DQN
    | _budget(100_000)
    | {
        "reward": "0.1*env + 0.1*acrobot_potential",
        "obs_scale": [1, 1, 1, 1, 4, 8],
        "hidden_sizes": [128, 128],
        "layer_norm": True,
        "dueling": True,
        "lr": 1e-3,
        "gamma": 0.98,
        "n_step": 2,
        "target_sync": 200,
        "epsilon_steps": 2_000,
        "epsilon_end": 0.01,
    },
    {"expected_steps": 6_000},
)
DQN_PENDULUM = Recipe(
    DQN,
    "Pendulum-v1",
    _DQN
    | _budget(50_000)
    | _PENDULUM
    | {
        "action_bins": 5,
        "dueling": True,
        "lr": 3e-3,
        "n_step": 2,
        "epsilon_end": 0.1,
    },
    {"expected_steps": 3_000},
)
PPO_CARTPOLE = Recipe(
    PPO,
    "CartPole-v1",
    _budget(60_000)
    | {
        "rollout_steps": 32,
        "minibatches": 1,
        "lr": 2e-3,
        "eval_every": 1_024,
        "eval_episodes": 100,
    },
    {"expected_steps": 10_000},
)
PPO_LUNAR_LANDER = Recipe(
    PPO,
    "LunarLander-v3",
    _budget(1_000_000)
    | {
        "num_envs": 16,
        "rollout_steps": 256,
        "minibatches": 8,
        "gamma": 0.995,
        "gae_lambda": 0.97,
        "eval_every": 40_960,
        "eval_episodes": 20,
    },
    {"expected_steps": 300_000},
)
SAC_PENDULUM = Recipe(
    SAC,
    "Pendulum-v1",
    _EARLY
    | _budget(20_000)
    | _PENDULUM
    | {
        "lr": 2e-3,
        "tau": 0.05,
        "batch_size": 64,
        "updates_per_block": 75,
        "learning_starts": 400,
    },
    {"expected_steps": 1_500},
)
SAC_MOUNTAIN_CAR = Recipe(
    SAC,
    "MountainCarContinuous-v0",
    _EARLY
    | _budget(15_000)
    | _CAR
    | {"gamma": 0.999, "tau": 0.03, "n_step": 3, "batch_size": 64, "initial_alpha": 0.05},
    {"expected_steps": 2_000},
)

NAMED = {name: recipe for name, recipe in dict(vars()).items() if isinstance(recipe, Recipe)}
ALL = list(NAMED.values())


def find(algorithm: type[Algorithm], env: str) -> Recipe | None:
    """The recipe for this very class on this env."""
    return next((r for r in ALL if (r.algorithm, r.env) == (algorithm, env)), None)


def name_of(recipe: Recipe) -> str:
    return next((name for name, known in NAMED.items() if known is recipe), "of this script")
