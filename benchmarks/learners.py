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

    The clock is of one core, and counts the compiler's processes. A point is steps, seconds, the
    mean return, and the mean on those starts that all points share.
    """

    def __init__(self, env, budget):
        self.env, self.budget, self.points = env, budget, []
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
            self.points.append((steps, seconds, np.mean(returns), np.mean(returns[:EPISODES])))

    def _play(self, predict, start):
        (obs, info), total, ends = self.env.reset(seed=start), 0.0, ()
        while not any(ends):
            obs, reward, *ends, info = self.env.step(predict(obs, info.get("action_mask")))
            total += reward
        return total


def stable_baselines(algorithm, env, budget, seed, normalize=False):
    import stable_baselines3 as sb3
    from sb3_contrib import MaskablePPO
    from sb3_contrib.common.wrappers import ActionMasker
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    is_masked = env.startswith("Taxi")

    def make():
        """Normalised, it also gets actions from -1 to 1, as its docs advise."""
        made = gym.make(env)
        if is_masked:
            return ActionMasker(made, lambda e: e.unwrapped.action_mask(e.unwrapped.s))
        is_box = isinstance(made.action_space, gym.spaces.Box)
        one = np.float32(1)
        return gym.wrappers.RescaleAction(made, -one, one) if normalize and is_box else made

    curve, envs = Curve(make(), budget), DummyVecEnv([make])
    envs = VecNormalize(envs) if normalize else envs
    cls = MaskablePPO if is_masked else getattr(sb3, algorithm)
    model = cls("MlpPolicy", envs, seed=seed, device="cpu")

    def predict(obs, mask):
        obs = envs.normalize_obs(obs) if normalize else obs
        masks = {"action_masks": mask} if is_masked else {}
        action = model.predict(obs, deterministic=True, **masks)[0]
        return action if action.ndim else action.item()

    model.learn(budget, lambda *_: curve.follow(model.num_timesteps, predict) or True)
    curve.add(model.num_timesteps, predict)
    return {"curve": curve.points}


def ours(algorithm, env, budget, seed):
    """Its own evaluations are on its clock. Confirming that it has solved the task is not."""
    from lightning.pytorch.callbacks import LambdaCallback

    import rl_lightning
    from rl_lightning import quiet
    from rl_lightning.callbacks import StopWhenSolved

    class Untimed(StopWhenSolved):
        vouches_for_best = False

        def _screen(self, agent):
            with curve.paused():
                super()._screen(agent)

    curve = Curve(gym.make(env), budget)
    agent = getattr(rl_lightning, algorithm)(env, total_steps=budget, seed=seed)
    solved = Untimed(stop=False)
    follow = LambdaCallback(
        on_train_batch_end=lambda *_: curve.follow(agent.env_steps, agent.predict)
    )
    # A walker's threshold is for millions of steps, and looking for it would take most of the time.
    is_judged = agent.task.threshold and not env.startswith(("Hopper", "HalfCheetah"))
    with quiet.libraries():
        quiet.trainer(callbacks=[follow, solved] if is_judged else [follow]).fit(agent)
    curve.add(agent.env_steps, agent.predict)
    return {"curve": curve.points} | ({"solved_at": solved.solved_at[0]} if is_judged else {})
