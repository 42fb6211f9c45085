"""Any Gymnasium env behind the batched interface."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning.engine import Engine
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.batched import Envs, Policy
from rl_lightning.envs.group import group_of
from rl_lightning.envs.layout import Rows
from rl_lightning.envs.masks import Flags
from rl_lightning.envs.task import Task

log = logging.getLogger(__name__)

CHUNK, CHUNK_BYTES = 256, 2**23  # the most steps of whole episodes to hand over at a time


class GymnasiumEnvs(Envs):
    """Each episode is reset with a seed of its own, and its actions are remembered.

    Replaying them restores an env exactly, which pickling doesn't: Box2D's envs refuse to be
    pickled, and MuJoCo's lose their state.
    """

    def __init__(
        self,
        task: Task,
        shape: tuple[int, int],
        policy: Policy,
        actions: Actions,
        engine: Engine,
        name: str,
        seed: int = 0,
        workers: int = 0,
    ) -> None:
        self.task, self.shape, self.policy, self.actions = task, shape, policy, actions
        self.device, self.convert = engine.device, actions.converter()
        self.everyone = list(range(shape[0] * shape[1]))
        self.layout, self.group = task.layout(actions), group_of(task, workers, seed)
        streams = [np.random.SeedSequence([seed + s, 1]) for s in range(shape[0])]
        self.seeds = [int(n) for stream in streams for n in stream.generate_state(shape[1])]
        self.history: list[list[Any]] = [[] for _ in self.everyone]  # this episode's actions
        self.first_obs = np.zeros((len(self.everyone), task.obs_size), task.flat_dtype)
        self.resets = [0] * len(self.everyone)
        self.obs_tensor = torch.zeros(*shape, task.obs_size, dtype=task.obs_dtype)
        self.obs = self.obs_tensor.flatten(0, 1).numpy()  # the same memory, by env
        self.started, self.on_cpu = False, self.device.type == "cpu"
        self.act = engine.accelerate(self._act, name)

    def _act(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        action = self.policy(obs)
        return action, self.actions.forward(action)

    def _bound_act(self) -> Callable[..., Any]:
        return self.act.bind(self.obs_tensor.to(self.device), among_users_code=True)

    def _reset(self, numbers: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        for i, number in enumerate(numbers):
            self.seeds[number] = seeds[i] if seeds else (self.seeds[number] + 1) % 2**31
            self.history[number] = []
            self.resets[number] += 1
        orders = [(n, self.seeds[n]) for n in numbers]
        self.obs[numbers] = self.first_obs[numbers] = self.group.reset_some(orders)

    def _choose(self, act: Callable[..., Any], columns: dict[str, Any], time: int) -> np.ndarray:
        """Every env's action, in its own units. It fills in that much of `columns`."""
        chosen, mapped = act(self.obs_tensor if self.on_cpu else self.obs_tensor.to(self.device))
        env_actions = self._by_env(mapped)
        columns["obs"][time] = self.obs
        columns["action"][time] = env_actions if chosen is mapped else self._by_env(chosen)
        return env_actions

    def _step(
        self, act: Callable[..., Any], numbers: list[int], columns: dict[str, Any], time: int
    ) -> list[int]:
        """Step these envs, fill in `columns` `[T, S * E, ...]`, and return those that ended."""
        env_actions = self._choose(act, columns, time)
        orders, ended, rewards = [], [], columns["reward"]
        for number in numbers:
            action = env_actions[number]
            self.history[number].append(action)
            orders.append((number, self.convert(action)))
        for n, stepped in zip(numbers, self.group.step_some(orders)):
            self.obs[n], rewards[time, n], terminated, truncated, info = stepped
            if info:
                columns["info"][time, n] = info
            if terminated or truncated:
                ended.append(n)
                columns["terminated"][time, n] = bool(terminated)
                columns["truncated"][time, n] = bool(truncated)
        columns["next_obs"][time] = self.obs
        return ended

    def _by_env(self, values: Tensor) -> np.ndarray:
        array = (values if self.on_cpu else values.cpu()).numpy()
        return array.reshape(-1, *array.shape[2:])

    def _blank(self, steps: int) -> tuple[Rows, dict[str, Any]]:
        rows = self.layout.zeros(steps, len(self.everyone))
        return rows, self.layout.arrays(rows)

    def _by_seed(self, values: Tensor) -> Tensor:
        return values.unflatten(1, self.shape).to(self.device)

    def rollout(self, steps: int) -> Rows:
        if not self.started:
            self._reset(self.everyone)
            self.started = True
        act, (rows, columns) = self._bound_act(), self._blank(steps)
        for time in range(steps):
            if ended := self._step(act, self.everyone, columns, time):
                self._reset(ended)
        return tuple(map(self._by_seed, rows))

    def episodes(
        self, starts: list[int] | None = None, members: np.ndarray | None = None
    ) -> Iterator[tuple[Rows, Tensor]]:
        width, count = self.shape[1], len(self.everyone)
        playing = [n for n in self.everyone if members is None or members[n // width]]
        self._reset(playing, starts and [starts[n % width] for n in playing])
        act, fitting = self._bound_act(), max(1, CHUNK_BYTES // (count * self.layout.step_bytes))
        while playing:
            valid = np.zeros((min(CHUNK, fitting, self.task.time_limit), count), bool)
            (rows, columns), steps = self._blank(len(valid)), 0
            while playing and steps < len(valid):
                valid[steps][playing] = True
                if ended := set(self._step(act, playing, columns, steps)):
                    playing = [n for n in playing if n not in ended]
                steps += 1
            *played, real = (self._by_seed(x[:steps]) for x in (*rows, torch.from_numpy(valid)))
            yield tuple(played), real

    def check(self) -> None:
        self.task.info_keys.update(self.group.info_keys())

    def state_dict(self) -> dict[str, Any]:
        history = [torch.from_numpy(np.array(actions)) for actions in self.history]
        return {
            "seeds": list(self.seeds),
            "history": history if self.started else None,
            "obs": self.obs_tensor.clone(),
            "first_obs": torch.from_numpy(self.first_obs.copy()),
            "resets": list(self.resets),
        }

    def load_state_dict(self, state: dict[str, Any]) -> Tensor:
        self.seeds, self.started = list(state["seeds"]), state["history"] is not None
        if self.task.habits.ignores_seed:  # a feed is wound on to where it was
            for number, resets in enumerate(state["resets"]):
                while self.resets[number] < resets - self.started:
                    self._reset([number], [self.seeds[number]])
        lost = np.array([self.started and not self._restore(n, state) for n in self.everyone])
        if lost.any():
            self._reset(np.flatnonzero(lost).tolist())
        return self._told_of(lost)

    def _restore(self, number: int, state: dict[str, Any]) -> bool:
        """Play an unfinished episode again. It stops at the first sign that this one differs."""

        def is_at(saved: Tensor | None) -> bool:
            now = torch.from_numpy(self.obs[number]).float()
            return saved is None or torch.equal(now, saved.flatten(0, -2)[number].float().cpu())

        self._reset([number], [self.seeds[number]])
        if not is_at(state["first_obs"]):
            return False
        flags, size = Flags(self.task.action_space), self.task.mask_size
        for action in (actions := state["history"][number].numpy(force=True)):
            if size and not flags.allows(self.obs[number, -size:], action):
                return False
            stepped = self.group.step_some([(number, self.convert(action))])[0]
            self.obs[number], _, terminated, truncated, _ = stepped
            if terminated or truncated:
                return False
        self.history[number] = list(actions)
        return is_at(state["obs"])

    def _told_of(self, lost: np.ndarray) -> Tensor:
        if lost.any():
            log.warning(
                f"{self.task.name} can't be restored to the middle of its episode: the same seed "
                "and actions led somewhere else. Beginning a new episode."
            )
        return torch.from_numpy(lost).view(self.shape).to(self.device)

    def close(self) -> None:
        self.group.close()
