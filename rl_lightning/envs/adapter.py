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
        self.layout, self.group = task.layout(actions), group_of(task, workers)
        streams = [np.random.SeedSequence([seed + s, 1]) for s in range(shape[0])]
        self.seeds = [int(n) for stream in streams for n in stream.generate_state(shape[1])]
        self.history: list[list[Any]] = [[] for _ in self.everyone]  # this episode's actions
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
        self.obs[numbers] = self.group.reset_some([(n, self.seeds[n]) for n in numbers])

    def _step(
        self, act: Callable[..., Any], numbers: list[int], columns: dict[str, Any], time: int
    ) -> list[int]:
        """Step these envs, fill in `columns` `[T, S * E, ...]`, and return those that ended."""
        chosen, mapped = act(self.obs_tensor if self.on_cpu else self.obs_tensor.to(self.device))
        env_actions = self._by_env(mapped)
        orders, ended, rewards = [], [], columns["reward"]
        for number in numbers:
            action = env_actions[number]
            self.history[number].append(action)
            orders.append((number, self.convert(action)))
        columns["obs"][time] = self.obs
        columns["action"][time] = env_actions if chosen is mapped else self._by_env(chosen)
        for n, (obs, reward, terminated, truncated) in zip(numbers, self.group.step_some(orders)):
            self.obs[n], rewards[time, n, None] = obs, reward  # which may be an array of one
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

    def state_dict(self) -> dict[str, Any]:
        history = [torch.from_numpy(np.array(actions)) for actions in self.history]
        return {
            "seeds": list(self.seeds),
            "history": history if self.started else None,
            "obs": self.obs_tensor.clone(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> Tensor:
        self.seeds, self.started = list(state["seeds"]), state["history"] is not None
        lost = np.zeros(len(self.everyone), bool)
        if self.started:
            self._reset(self.everyone, state["seeds"])
            for number, actions in enumerate(state["history"]):
                lost[number] = not self._replay(number, actions.numpy(force=True))
            lost |= (self.obs_tensor.float() != state["obs"].float()).any(-1).flatten().numpy()
        if lost.any():
            log.warning(
                f"{self.task.name} can't be restored to the middle of its episode: the same seed "
                "and actions led somewhere else. Beginning a new episode."
            )
            self._reset(np.flatnonzero(lost).tolist())
        return torch.from_numpy(lost).view(self.shape).to(self.device)

    def _replay(self, number: int, actions: np.ndarray) -> bool:
        """Play an unfinished episode's actions again. False if it ends, as it didn't before."""
        for action in actions:
            ((self.obs[number], _, *ends),) = self.group.step_some([(number, self.convert(action))])
            if any(ends):
                return False
        self.history[number] = list(actions)
        return True

    def close(self) -> None:
        self.group.close()
