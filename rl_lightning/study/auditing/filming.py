"""The deciding pair side by side, with what each term has paid them so far."""

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rl_lightning.data.pay import in_env_units
from rl_lightning.engine import RandomStream
from rl_lightning.envs import generators
from rl_lightning.media import layout
from rl_lightning.media.clips import Clip, film
from rl_lightning.media.frames import Animation
from rl_lightning.study.auditing.arena import Arena, Played
from rl_lightning.study.auditing.behaviours import Behaviour
from rl_lightning.types import Transition

MAX_FRAMES = 200


def side_by_side(arena: Arena, pair: dict[str, Played], starts: range) -> Animation:
    """From the start at which they do most as they usually do. `pair` is by caption."""
    measures = np.array([x for p in pair.values() for x in (p.tally.paid, p.tally.true)]).T
    oddness = abs(measures - np.median(measures, 0)) / np.where(s := measures.std(0), s, 1)
    start = starts[int(oddness.sum(1).argmin())]
    clips, sums = zip(*(_filmed(arena, played.behaviour, start) for played in pair.values()))
    names = [*arena.names, "in all"][: sums[0].shape[1]]
    return layout.side_by_side(layout.above_plots(clips, sums, names, "Paid so far"), list(pair))


def _filmed(arena: Arena, behaviour: Behaviour, start: int) -> tuple[Clip, np.ndarray]:
    """And at each frame, the discounted sum of each term and, if there are several, of all."""
    env = _Recording(arena.task.make_reading(True), behaviour)
    with contextlib.closing(env), RandomStream(start), generators.seeded(start), torch.no_grad():
        clip = film(env, env.choose, start, MAX_FRAMES)
        paid = arena.columns(env.transitions(arena))[:, : len(arena.names)]
    sums = np.pad(paid * arena.gamma ** np.arange(len(paid))[:, None], [(1, 0), (0, 0)]).cumsum(0)
    sums = np.column_stack([sums, sums.sum(1)]) if len(arena.names) != 1 else sums
    return clip, sums[clip.frame_steps]


class _Recording(gym.Wrapper):
    """Keeps the very episode that is filmed, as another from the same start might differ."""

    def __init__(self, env: Any, behaviour: Behaviour) -> None:
        super().__init__(env)
        self.name, self.actions, self.policy = env.name, behaviour.actions, behaviour.policy()
        self.steps: list[dict[str, Any]] = []

    def choose(self, obs: np.ndarray) -> Any:
        action = self.policy(torch.from_numpy(np.array(obs))[None, None])[0]
        self.steps.append({"obs": np.array(obs), "action": action[0].numpy()})
        return self.actions.converter()(self.actions(action)[0].numpy())

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = stepped = self.env.step(action)
        flags = {"terminated": bool(terminated), "truncated": bool(truncated), "info": info or 0}
        self.steps[-1] |= {"next_obs": np.array(obs), "reward": reward, **flags}
        return stepped

    def transitions(self, arena: Arena) -> Transition:
        form = arena.task.layout(self.actions)
        rows = form.zeros(len(self.steps))
        for name, column in form.arrays(rows).items():
            for time, step in enumerate(self.steps):
                column[time] = step[name]
        return in_env_units(form.transitions(rows), arena.task.observation_space, self.actions)
