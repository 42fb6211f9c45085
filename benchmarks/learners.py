"""One seed of one library's defaults on one env, as a curve of greedy return against time."""

import contextlib
import os

import gymnasium as gym
import natural_units  # noqa: F401 (it registers its envs)
import numpy as np

POINTS, EPISODES, FINAL_EPISODES = 10, 10, 50
FIRST_START = 900_000_000  # no run trains, selects or confirms on these


class Curve:
    """Every library is scored by this loop, on the same starts, with its clock stopped.

    The clock is of one core, and counts the compiler's processes.
    """

    def __init__(self, env, budget):
        self.env, self.budget, self.points = gym.make(env), budget, []
        self.started = sum(os.times()[:4])

    @contextlib.contextmanager
    def paused(self):
        now = sum(os.times()[:4])
        yield now - self.started
        self.started += sum(os.times()[:4]) - now

    def follow(self, steps, predict):
        if len(self.points) + 1 < POINTS and steps >= (len(self.points) + 1) * self.budget / POINTS:
            self.add(steps, predict, EPISODES)

    def add(self, steps, predict, episodes=FINAL_EPISODES):
        with self.paused() as seconds:
            returns = [self._play(predict, FIRST_START + i) for i in range(episodes)]
            self.points.append((steps, seconds, float(np.mean(returns))))

    def _play(self, predict, start):
        (obs, _), total, ends = self.env.reset(seed=start), 0.0, ()
        while not any(ends):
            obs, reward, *ends, _ = self.env.step(predict(obs))
            total += reward
        return total


def stable_baselines(algorithm, env, budget, seed, normalize=False):
    import stable_baselines3 as sb3
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    curve, envs = Curve(env, budget), DummyVecEnv([lambda: gym.make(env)])
    envs = VecNormalize(envs) if normalize else envs
    model = getattr(sb3, algorithm)("MlpPolicy", envs, seed=seed, device="cpu")

    def predict(obs):
        action = model.predict(envs.normalize_obs(obs) if normalize else obs, deterministic=True)[0]
        return action if action.ndim else action.item()

    model.learn(budget, lambda *_: curve.follow(model.num_timesteps, predict) or True)
    curve.add(model.num_timesteps, predict)
    return {"curve": curve.points}


def ours(algorithm, env, budget, seed):
    """Its own evaluation is off, as the peer has none, unless there is a threshold to meet."""
    from lightning.pytorch.callbacks import LambdaCallback

    import rl_lightning
    from rl_lightning import quiet
    from rl_lightning.callbacks import StopWhenSolved

    curve = Curve(env, budget)
    agent = getattr(rl_lightning, algorithm)(env, total_steps=budget, seed=seed)
    solved = StopWhenSolved(stop=False)
    follow = LambdaCallback(
        on_train_batch_end=lambda *_: curve.follow(agent.env_steps, agent.predict)
    )
    with quiet.libraries():
        quiet.trainer(callbacks=[follow, *[solved] * bool(agent.task.threshold)]).fit(agent)
    curve.add(agent.env_steps, agent.predict)
    return {"curve": curve.points, "solved_at": next(iter(solved.solved_at), None)}
