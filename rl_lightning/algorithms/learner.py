"""Turning an algorithm's objectives into updates."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rl_lightning.engine import Engine, Optimizers, Population
from rl_lightning.types import Loss, UsageError


class Objective(NamedTuple):
    """A loss, the modules or parameters that it moves, and on which updates (every n-th)."""

    loss: Callable[[Any], Loss]
    moves: Sequence[nn.Module | nn.Parameter]
    every: int = 1


class Periodic(NamedTuple):
    """Work done between updates, each time `env_steps` more steps have passed (0: every update)."""

    job: Callable[[], None]
    env_steps: int


class Learner:
    def __init__(
        self,
        objectives: Sequence[Objective],
        after_update: Callable[[], None] | None,
        periodic: Sequence[Periodic],
        optimizers: Optimizers,
        population: Population,
        engine: Engine,
    ) -> None:
        self.objectives, self.after_update = objectives, after_update
        self.optimizers, self.population = optimizers, population
        self.parameters = [_trainable(objective) for objective in objectives]
        held = {id(p) for group in optimizers.groups for p in group["params"]}
        for objective, parameters in zip(objectives, self.parameters):
            if not any(id(p) in held for p in parameters):
                raise UsageError(f"no optimizer holds a parameter that {_name(objective)} moves")
        self.steps = [
            engine.accelerate(functools.partial(self._step, i), _name(o), optimizers.watched)
            for i, o in enumerate(objectives)
        ]
        self.jobs: list[tuple[Callable[[], Any], int]] = []
        for job, every in periodic:
            run = functools.partial(self._run_job, job)
            self.jobs.append((engine.accelerate(run, job.__name__) if every < 8 else run, every))
        self.loss_names = [_name(objective) for objective in objectives]
        self.updates = 0
        self.batch_type: Any = None
        self.names: list[tuple[list[str], list[str]]] = [([], []) for _ in objectives]

    def _step(self, i: int, *fields: Tensor) -> tuple[Tensor, ...]:
        """One step on objective `i`: its scalar metrics `[K, S]`, then its per-sample ones."""
        objective = self.objectives[i]
        result = self.population.call(objective.loss, self.batch_type(*fields))
        loss, metrics = result if isinstance(result, tuple) else (result, {})
        if not isinstance(loss, Tensor) or loss.ndim != 1 or not loss.requires_grad:
            raise UsageError(
                f"{_name(objective)} must return one number that depends on the networks' weights, "
                "alone or with a dict of metrics"
            )
        self.optimizers.minimise(loss, self.parameters[i])
        with torch.no_grad():
            if self.after_update and i == len(self.objectives) - 1:
                self.population.call(self.after_update)
            scalars = {_name(objective): loss} | {k: v for k, v in metrics.items() if v.ndim == 1}
            per_sample = {k: v.detach() for k, v in metrics.items() if v.ndim > 1}
            self.names[i] = list(scalars), list(per_sample)
            return torch.stack(list(scalars.values())), *per_sample.values()

    @torch.no_grad()
    def _run_job(self, job: Callable[[], None]) -> None:
        self.population.call(job)

    def learn(self, block: Any, start: int, end: int) -> dict[str, Tensor]:
        """Run a block's updates, which are spread over env steps `start` to `end`.

        Returns each metric as `[updates, S]`, or `[updates, S, B]` if it is per sample.
        """
        self.batch_type, count = type(block), len(block[0])
        results: list[list[tuple[Tensor, ...]]] = [[] for _ in self.steps]
        steps: list[Callable[..., Any]] = []
        for u, batch in enumerate(zip(*(field.unbind() for field in block))):
            if self.updates == 0:  # eager, as optimizers make their state on their first step
                steps = [step.function for step in self.steps]
            elif u == 0 or self.updates == 1:
                self.optimizers.refresh()
                steps = [step.bind(*batch) for step in self.steps]
            for objective, step, outputs in zip(self.objectives, steps, results):
                if self.updates % objective.every == 0:
                    outputs.append(step(*batch))
            self.updates += 1
            before = start * count + u * (end - start)  # in 1/count of a step
            for job, every in self.jobs:
                if not every or (before + end - start) // (every * count) > before // (
                    every * count
                ):
                    job()
        metrics: dict[str, Tensor] = {}
        for (scalar_names, sample_names), outputs in zip(self.names, results):
            if outputs:
                scalars, *per_sample = map(torch.stack, zip(*outputs))
                metrics |= zip(scalar_names + sample_names, [*scalars.unbind(1), *per_sample])
        return metrics


def _name(objective: Objective) -> str:
    return getattr(objective.loss, "__name__", "loss")


def _trainable(objective: Objective) -> list[Tensor]:
    groups = [x.parameters() if isinstance(x, nn.Module) else [x] for x in objective.moves]
    return list(dict.fromkeys(p for group in groups for p in group if p.requires_grad))
