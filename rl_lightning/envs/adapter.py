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
from rl_lightning.envs.group import EnvGroup, WorkerGroup
from rl_lightning.envs.task import Task

log = logging.getLogger(__name__)

CHUNK, CHUNK_BYTES = 256, 2**23  # the most steps of whole episodes to hand over at a time


def _by_env(values: Tensor) -> np.ndarray:
    """`[S, E, ...]` as `[S * E, ...]`."""
    array = values.cpu().numpy()
    return array.reshape(-1, *array.shape[2:])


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
        self.group = WorkerGroup(task, workers) if workers else EnvGroup(task)
        streams = [np.random.SeedSequence([seed + s, 1]) for s in range(shape[0])]
        self.seeds = [int(n) for stream in streams for n in stream.generate_state(shape[1])]
        self.history: list[list[Any]] = [[] for _ in self.everyone]  # this episode's actions
        self.obs = np.zeros((len(self.everyone), task.obs_size), np.float32)
        self.obs_tensor = torch.from_numpy(self.obs).view(*shape, -1)  # shares its memory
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

    def _step(self, act: Callable[..., Any], numbers: list[int], rows: np.ndarray) -> list[int]:
        """Step these envs, fill in their `rows` `[S * E, W]`, and return those that ended."""
        size, count = self.task.obs_size, len(rows)
        chosen, mapped = act(self.obs_tensor if self.on_cpu else self.obs_tensor.to(self.device))
        env_actions = _by_env(mapped)
        orders = []
        for number in numbers:
            action = env_actions[number]
            self.history[number].append(action)
            orders.append((number, self.convert(action)))
        results = self.group.step_some(orders)
        which = slice(None) if len(numbers) == count else numbers
        rows[:, :size] = self.obs
        own_actions = env_actions if chosen is mapped else _by_env(chosen)
        rows[:, size : -size - 3] = own_actions.reshape(count, -1)
        rows[which, -size - 3 :] = results
        self.obs[which] = results[:, :size]
        return [n for n, flags in zip(numbers, results[:, -2:].tolist()) if any(flags)]

    def _rows(self, steps: int) -> np.ndarray:
        width = 2 * self.task.obs_size + self.actions.size + 3
        return np.zeros((steps, len(self.everyone), width), np.float32)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).unflatten(1, self.shape).to(self.device)

    def rollout(self, steps: int) -> Tensor:
        if not self.started:
            self._reset(self.everyone)
            self.started = True
        act, rows = self._bound_act(), self._rows(steps)
        for row in rows:
            if finished := self._step(act, self.everyone, row):
                self._reset(finished)
        return self._tensor(rows)

    def episodes(
        self, starts: list[int] | None = None, members: np.ndarray | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        width = self.shape[1]
        playing = [n for n in self.everyone if members is None or members[n // width]]
        self._reset(playing, starts and [starts[n % width] for n in playing])
        act, fitting = self._bound_act(), max(1, CHUNK_BYTES // self._rows(1).nbytes)
        while playing:
            rows = self._rows(min(CHUNK, fitting, self.task.time_limit))
            valid = np.zeros(rows.shape[:2], bool)
            steps = 0
            while playing and steps < len(rows):
                valid[steps][playing] = True
                if finished := set(self._step(act, playing, rows[steps])):
                    playing = [n for n in playing if n not in finished]
                steps += 1
            yield self._tensor(rows[:steps]), self._tensor(valid[:steps])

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
            lost |= (self.obs_tensor != state["obs"].cpu()).any(-1).flatten().numpy()
        if lost.any():
            log.warning(
                f"{self.task.name} can't be restored to the middle of its episode: the same seed "
                "and actions led somewhere else. Beginning a new episode."
            )
            self._reset(np.flatnonzero(lost).tolist())
        return self._tensor(lost[None])[0]

    def _replay(self, number: int, actions: np.ndarray) -> bool:
        """Play an unfinished episode's actions again. False if it ends, as it didn't before."""
        for action in actions:
            result = self.group.step_some([(number, self.convert(action))])[0]
            self.obs[number] = result[:-3]
            if result[-2:].any():
                return False
        self.history[number] = list(actions)
        return True

    def close(self) -> None:
        self.group.close()
