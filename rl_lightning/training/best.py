"""Each seed's best weights so far, and the evaluations that chose them."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


class Best:
    def __init__(self, module: nn.Module, seeds: int) -> None:
        self.module, self.seeds = module, seeds
        self.weights: dict[str, Tensor] = {}  # empty until the first evaluation
        self.score = np.full(seeds, -np.inf)
        self.steps: list[list[int]] = []  # of each evaluation, for each seed
        self.scores: list[list[float]] = []
        self.version = 0  # goes up whenever the weights change

    def consider(self, steps: np.ndarray, score: np.ndarray) -> None:
        """Note an evaluation. A tie goes to the later policy, which has trained for longer."""
        self.steps.append(steps.tolist())
        self.scores.append(score.tolist())
        self.keep(score >= self.score, score)

    def keep(self, members: np.ndarray, score: np.ndarray) -> None:
        """Make the present weights of these members their best."""
        if not members.any():
            return
        self.score = np.where(members, score, self.score)
        self.version += 1
        for name, now in self.module.state_dict().items():
            if self.seeds == 1 or name not in self.weights:
                self.weights[name] = now.clone()
            else:
                mask = torch.as_tensor(members, device=now.device).view(-1, *[1] * (now.ndim - 1))
                self.weights[name] = torch.where(mask, now, self.weights[name].to(now.device))

    @contextlib.contextmanager
    def worn(self, weights: dict[str, Tensor] | None = None) -> Iterator[None]:
        """Inside, the module has these weights, or else the best ones."""
        own = {name: x.clone() for name, x in self.module.state_dict().items()}
        try:
            self.module.load_state_dict(weights or self.weights or own)
            yield
        finally:
            self.module.load_state_dict(own)

    def state_dict(self) -> dict[str, Any]:
        history = {"steps": list(self.steps), "scores": list(self.scores)}
        return {"weights": dict(self.weights), "score": self.score.tolist(), **history}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weights, self.score = dict(state["weights"]), np.array(state["score"])
        self.steps, self.scores = list(state["steps"]), list(state["scores"])
        self.version += 1
