"""Tuned settings for each task: the one source for the scripts and for `rl-lightning train`.

Each holds only what differs from its class's defaults. They were tuned on seeds from 1000.
"""

from rl_lightning.algorithms import DQN, PPO, PQN, REINFORCE, SAC, Algorithm
from rl_lightning.recipes.recipe import Recipe as Recipe

# On a tensor env, a hundred episodes of evaluation cost little more than ten.
_EARLY = {"learning_starts": 100, "steps_per_block": 25, "eval_every": 500, "eval_episodes": 100}
_LIGHT = _EARLY | {"batch_size": 64, "activation": "relu"}
_SMALL = _LIGHT | {"hidden_sizes": [64, 64]}
_DQN = _SMALL | {"lr": 2e-3, "target_sync": 25, "epsilon_steps": 1_000}
_PENDULUM = {"reward": "env + pendulum_potential + 0.02*swing_up", "gamma": 0.98}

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
        "reward_scale": None,
        "lr_decay_steps": None,
    },
    {"stop_when_solved": False},
)
DQN_CARTPOLE = Recipe(
    DQN,
    "CartPole-v1",
    _DQN
    | {"reward": "env + pole_potential", "total_steps": 20_000, "epsilon_steps": 500}
    | {"dueling": False, "hold_steps": 1, "n_step": 1, "activation": "tanh"},
    {"expected_steps": 2_000},
    # With no potential to guide it, it must explore, and look further ahead.
    with_other_rewards={"epsilon_steps": 3_000, "n_step": 3, "activation": "relu"},
)
DQN_MOUNTAIN_CAR = Recipe(
    DQN,
    "MountainCar-v0",
    _DQN
    | {"reward": "env + car_potential", "total_steps": 30_000, "target_sync": 50, "dueling": False},
    {"expected_steps": 6_000},
)
DQN_ACROBOT = Recipe(
    DQN,
    "Acrobot-v1",
    _LIGHT
    | {"reward": "env + acrobot_potential", "gamma": 0.98, "n_step": 2}
    | {"epsilon_end": 0.01},
    {"expected_steps": 6_000},
)
DQN_PENDULUM = Recipe(
    DQN,
    "Pendulum-v1",
    _DQN
    | _PENDULUM
    | {"total_steps": 50_000, "action_bins": 5, "lr": 3e-3, "n_step": 2}
    | {"epsilon_end": 0.1, "hold_steps": 1},
    {"expected_steps": 3_000},
)
PPO_CARTPOLE = Recipe(
    PPO,
    "CartPole-v1",
    {"total_steps": 60_000, "rollout_steps": 32, "minibatches": 1, "lr": 2e-3}
    | {"eval_every": 1_024, "eval_episodes": 100},
    {"expected_steps": 10_000},
)
PPO_LUNAR_LANDER = Recipe(
    PPO,
    "LunarLander-v3",
    {"total_steps": 1_000_000, "num_envs": 16, "rollout_steps": 256}
    | {"eval_every": 40_960, "eval_episodes": 20},
    {"expected_steps": 300_000},
)
SAC_PENDULUM = Recipe(
    SAC,
    "Pendulum-v1",
    _SMALL
    | _PENDULUM
    | {"total_steps": 20_000, "tau": 0.05, "initial_alpha": 0.3}
    | {"updates_per_block": 75, "learning_starts": 400, "n_step": 1, "hold_steps": 1},
    {"expected_steps": 1_500},
)
SAC_MOUNTAIN_CAR = Recipe(
    SAC,
    "MountainCarContinuous-v0",
    _SMALL
    | {"reward": "env + car_potential", "total_steps": 15_000, "gamma": 0.999}
    | {"tau": 0.03, "n_step": 3, "initial_alpha": 0.01},
    {"expected_steps": 2_000},
    with_other_rewards={"learning_starts": 2_500},  # random play must find the flag
)
# These two only set a budget that suits the game.
DQN_PONG = Recipe(
    DQN, "ALE/Pong-v5", {"total_steps": 1_000_000, "eval_every": 100_000, "eval_episodes": 5}
)
PQN_BREAKOUT = Recipe(PQN, "MinAtar/Breakout-v1", {"total_steps": 2_000_000, "eval_every": 100_000})

NAMED = {name: recipe for name, recipe in dict(vars()).items() if isinstance(recipe, Recipe)}
ALL = list(NAMED.values())


def find(algorithm: type[Algorithm], env: str) -> Recipe | None:
    """The recipe for this very class on this env."""
    return next((r for r in ALL if (r.algorithm, r.env) == (algorithm, env)), None)


def name_of(recipe: Recipe) -> str:
    return next((name for name, known in NAMED.items() if known is recipe), "of this script")
