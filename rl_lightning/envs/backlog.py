"""Steps that were played early, for envs that can't all step at once."""

from typing import Any

import numpy as np
import torch

from rl_lightning.envs.layout import Layout, Rows


class Backlog:
    """A queue for each env."""

    def __init__(self, layout: Layout, envs: int) -> None:
        self.queues = [x.numpy() for x in layout.zeros(0, envs)]
        self.counts = np.zeros(envs, np.int64)

    def add(self, step: list[np.ndarray], numbers: Any) -> None:
        """Of a step of every env, `[N, ...]`, keep those of these envs."""
        places = self.counts[numbers]
        if np.max(places, initial=-1) >= len(self.queues[0]):
            self._grow()
        for queue, values in zip(self.queues, step):
            queue[places, numbers] = values[numbers]
        self.counts[numbers] += 1

    def _grow(self) -> None:
        self.queues = [np.pad(x, [(0, len(x) + 16), (0, 0), (0, 0)]) for x in self.queues]

    def take(self, steps: int) -> Rows:
        """Each env's oldest, `[steps, N]`; zeros past the end of a shorter queue."""
        taken = tuple(torch.from_numpy(queue[:steps].copy()) for queue in self.queues)
        longest = int(self.counts.max())
        for queue in self.queues:
            queue[: longest - steps] = queue[steps:longest]
            queue[longest - steps : longest] = 0
        self.counts = np.maximum(self.counts - steps, 0)
        return taken

    def state_dict(self) -> dict[str, Any]:
        queues = [torch.from_numpy(x[: self.counts.max()].copy()) for x in self.queues]
        return {"queues": queues, "counts": self.counts.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.queues = [x.numpy(force=True).copy() for x in state["queues"]]
        self.counts = np.array(state["counts"])
