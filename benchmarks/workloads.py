"""The timed work. Each function returns (seconds to get going, microseconds a step a seed)."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# The peers' networks and updates. Running statistics stay on, though the peers have none.
PLAIN = {"hidden_sizes": [64, 64], "activation": "relu", "layer_norm": False, "n_step": 1}
PLAIN |= {"hold_steps": 1, "lr_decay_steps": None}
SETTINGS = {
    "DQN": {
        **PLAIN,
        "env": "CartPole-v1",
        "batch_size": 64,
        "buffer_size": 10_240,
        "learning_starts": 64,
        "double": False,
        "dueling": False,
        "error": "huber",
        "target_sync": 128,
        "steps_per_block": 32,
        "updates_per_block": 32,
    },
    "PPO": {
        "env": "CartPole-v1",
        "num_envs": 16,
        "rollout_steps": 128,
        "epochs": 4,
        "minibatches": 4,
        "lr_decay_steps": None,
    },
    "SAC": PLAIN
    | {"env": "Pendulum-v1", "batch_size": 256, "learning_starts": 100, "steps_per_block": 1},
}


def settings_of(algorithm, steps, **changes):
    from rl_lightning import recipes

    lecture = {"env": "CartPole-v1", **recipes.REINFORCE_CARTPOLE.settings, "total_episodes": None}
    return SETTINGS.get(algorithm, lecture) | {"total_steps": steps, "eval_every": 0} | changes


def ours(algorithm, steps, seeds=1, device="cpu", subclass=None, **changes):
    """Through a stock Trainer, with TensorBoard logging on and evaluation off."""
    import lightning
    import torch
    from lightning.pytorch.loggers import TensorBoardLogger

    import rl_lightning
    from rl_lightning import quiet

    class Clock(lightning.Callback):
        warm = None

        def now(self, agent):
            if device == "gpu":
                torch.cuda.synchronize()
            return time.perf_counter(), agent.env_steps

        def on_train_batch_end(self, trainer, agent, *_):
            if (
                self.warm is None
                and agent.env_steps >= steps / 5
                and agent.session.learner.updates > 2
            ):
                self.warm = self.now(agent)
            if trainer.should_stop:
                self.end = self.now(agent)

    cls = subclass or getattr(rl_lightning, algorithm)
    agent = cls(**settings_of(algorithm, steps, seeds=seeds, **changes))
    clock, start = Clock(), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, quiet.libraries():
        off = {
            f"enable_{part}": False for part in ("checkpointing", "progress_bar", "model_summary")
        }
        logger = TensorBoardLogger(folder)
        lightning.Trainer(accelerator=device, logger=logger, callbacks=[clock], **off).fit(agent)
    if agent.session.engine.refused:
        raise RuntimeError(f"not compiled: {agent.session.engine.refused}")
    each = (clock.end[0] - clock.warm[0]) / (clock.end[1] - clock.warm[1])
    return max(0, clock.warm[0] - start - each * clock.warm[1]), each / seeds * 1e6


def mellow(algorithm, steps, **changes):
    from mellow import MellowDQN

    return 0.0, ours(algorithm, steps, subclass=MellowDQN, **changes)[1]


def own_env(algorithm, steps, **changes):
    from users_cartpole import CartPole

    return ours(algorithm, steps, env=CartPole(), **changes)


def script(algorithm, steps, seeds=1, device="cpu", **changes):
    """Through the command line, with its progress bar, `episodes.csv` and checkpoints."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    settings = settings_of(algorithm, steps, seeds=seeds, accelerator=device, **changes)
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        config.write_text(json.dumps(settings | {"stop_when_solved": False, "media": False}))
        train = [sys.executable, "-m", "rl_lightning", "train", algorithm.lower(), settings["env"]]
        flags = ["--config", config, "--log_dir", folder]
        subprocess.run([*train, *flags], check=True, capture_output=True)
        (run,) = Path(folder).glob("*/version_0")
        points = EventAccumulator(str(run)).Reload().Scalars("speed/steps_per_second")
    first, *_, last = (point for point in points if point.step >= steps / 5)
    return 0.0, (last.wall_time - first.wall_time) / (last.step - first.step) / seeds * 1e6


def sb3(algorithm, steps, device="cpu", env=None, hidden_sizes=(64, 64)):
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)  # its fastest setting at these sizes
    envs, settings = {
        "DQN": (
            1,
            {
                "batch_size": 64,
                "buffer_size": 10_240,
                "learning_starts": 64,
                "train_freq": 32,
                "gradient_steps": 32,
                "target_update_interval": 128,
            },
        ),
        "PPO": (16, {"n_steps": 128, "batch_size": 512, "n_epochs": 4}),
        "SAC": (1, {"batch_size": 256}),
    }[algorithm]
    model = getattr(sb3, algorithm)(
        "MlpPolicy",
        make_vec_env(env or SETTINGS[algorithm]["env"], envs),
        policy_kwargs={"net_arch": list(hidden_sizes)},
        device="cuda" if device == "gpu" else "cpu",
        **settings,
    )
    model.learn(steps // 5)
    start, before = time.perf_counter(), model.num_timesteps
    model.learn(steps, reset_num_timesteps=False)
    return 0.0, (time.perf_counter() - start) / (model.num_timesteps - before) * 1e6


def rejax(algorithm, steps, seeds=1, device="cpu"):
    """The better of two runs of the compiled training function, which logs nothing."""
    import jax
    import rejax

    jax.config.update("jax_platforms", "cuda" if device == "gpu" else "cpu")
    relu, sizes = {"activation": "relu"}, {"hidden_layer_sizes": (64, 64)}
    settings = {
        "DQN": {
            "batch_size": 64,
            "buffer_size": 10_240,
            "fill_buffer": 64,
            "ddqn": False,
            "target_update_freq": 128,
            "polyak": 0.0,
            "num_envs": 1,
            "num_epochs": 1,
            "agent_kwargs": relu,
        },
        "PPO": {
            "num_envs": 16,
            "num_steps": 128,
            "num_epochs": 4,
            "num_minibatches": 4,
            "agent_kwargs": sizes | {"activation": "tanh"},
        },
        "SAC": {
            "batch_size": 256,
            "fill_buffer": 100,
            "num_envs": 1,
            "num_epochs": 1,
            **sizes,
        },
    }[algorithm]
    agent = getattr(rejax, algorithm).create(
        env=SETTINGS[algorithm]["env"],
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        **settings,
    )
    train = agent.replace(eval_callback=lambda *_: 0).train
    key = jax.random.PRNGKey(0)
    if seeds > 1:
        train, key = jax.vmap(train), jax.random.split(key, seeds)
    start = time.perf_counter()
    compiled = jax.jit(train).lower(key).compile()
    marks = [time.perf_counter()]
    for _ in range(2):
        jax.block_until_ready(compiled(key))
        marks.append(time.perf_counter())
    return marks[0] - start, min(marks[1] - marks[0], marks[2] - marks[1]) / steps / seeds * 1e6


def plain(algorithm, steps, device="cpu"):
    """REINFORCE as tutorials write it, keeping an autograd graph for every step."""
    import gymnasium
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(0)
    env = gymnasium.make("CartPole-v1", max_episode_steps=500)
    env.reset(seed=0)
    policy = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 2), nn.Softmax(-1))
    optimizer = torch.optim.Adam(policy.parameters(), 1e-3)
    start, played = time.perf_counter(), 0
    while played < steps:
        obs, done, log_probs = env.reset()[0], False, []
        while not done:
            choice = torch.distributions.Categorical(policy(torch.from_numpy(obs)))
            action = choice.sample()
            log_probs.append(choice.log_prob(action))
            obs, _, terminated, truncated, _ = env.step(action.item())
            done = terminated or truncated
        returns = (1 - 0.99 ** torch.arange(len(log_probs), 0, -1)) / 0.01
        returns = (returns - returns.mean()) / (returns.std() + 1e-9)
        optimizer.zero_grad()
        (-(torch.stack(log_probs) * returns).sum()).backward()
        optimizer.step()
        played += len(log_probs)
    return 0.0, (time.perf_counter() - start) / played * 1e6
