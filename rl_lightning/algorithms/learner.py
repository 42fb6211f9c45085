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
        self.loss_names = _names(objectives)
        self.hooks = [functools.partial(_with_metrics, o.loss) for o in objectives]
        self.optimizers, self.population = optimizers, population
        self.parameters = [_trainable(objective) for objective in objectives]
        held = {id(p) for group in optimizers.groups for p in group["params"]}
        for name, parameters in zip(self.loss_names, self.parameters):
            if not any(id(p) in held for p in parameters):
                raise UsageError(f"no optimizer holds a parameter that {name} moves")
        self.steps = [
            engine.accelerate(functools.partial(self._step, i), name, optimizers.watched)
            for i, name in enumerate(self.loss_names)
        ]
        self.jobs: list[tuple[Callable[[], Any], int]] = []
        for job, every in periodic:
            run = functools.partial(self._run_job, job)
            self.jobs.append((engine.accelerate(run, job.__name__) if every < 8 else run, every))
        self.updates = 0
        self.batch_type: Any = None
        self.names: list[list[str]] = [[] for _ in objectives]  # of what each step returns
        self.member_axes = int(population.size > 1)

    def _step(self, i: int, *fields: Tensor) -> tuple[Tensor, ...]:
        """One step on objective `i`. Returns its loss and its metrics."""
        loss, metrics = self.population.map(self.hooks[i], self.batch_type(*fields))
        if not (isinstance(loss, Tensor) and loss.ndim == self.member_axes and loss.requires_grad):
            raise UsageError(
                f"{self.loss_names[i]} must return one number that depends on the networks' "
                "weights, alone or with a dict of tensors"
            )
        self.optimizers.minimise(loss, self.parameters[i])
        if self.after_update and i == len(self.objectives) - 1:
            self._run_job(self.after_update)
        self.names[i] = [self.loss_names[i], *metrics]
        return tuple(map(Tensor.detach, (loss, *metrics.values())))

    @torch.no_grad()
    def _run_job(self, job: Callable[[], None]) -> tuple[()]:
        self.population.map(job)
        return ()

    def learn(self, block: Any, start: int, end: int) -> dict[str, Sequence[Tensor]]:
        """Run a block's updates, which are spread over env steps `start` to `end`.

        Returns the losses and metrics of each update, for `stacked` to join if they are wanted.
        """
        self.batch_type, count = type(block), len(block[0])
        columns = [(field if self.member_axes else field.squeeze(1)).unbind() for field in block]
        results: list[list[tuple[Tensor, ...]]] = [[] for _ in self.steps]
        steps: list[Callable[..., Any]] = []
        for u, batch in enumerate(zip(*columns)):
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
                period = every * count
                if not period or (before + end - start) // period > before // period:
                    job()
        return {
            name: values
            for names, outputs in zip(self.names, results)
            for name, values in zip(names, zip(*outputs))
        }

    def stacked(self, values: Sequence[Tensor]) -> Tensor:
        """One metric of several updates, as `[updates, S, ...]`."""
        return (
            torch.stack(tuple(values)) if self.member_axes else torch.stack(tuple(values))[:, None]
        )


def _with_metrics(loss: Callable[[Any], Loss], batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
    result = loss(batch)
    if not isinstance(result, tuple):
        return result, {}
    value, metrics = result
    return value, {
        name: x if isinstance(x, Tensor) else value.new_full((), x) for name, x in metrics.items()
    }


def _names(objectives: Sequence[Objective]) -> list[str]:
    """Each loss function's name, or "loss" if it has none; numbered where they repeat."""
    names = [getattr(o.loss, "__name__", "loss").replace("<lambda>", "loss") for o in objectives]
    return [
        f"{name}_{names[: i + 1].count(name)}" if names.count(name) > 1 else name
        for i, name in enumerate(names)
    ]


def _trainable(objective: Objective) -> tuple[Tensor, ...]:
    groups = [x.parameters() if isinstance(x, nn.Module) else [x] for x in objective.moves]
    return tuple(dict.fromkeys(p for group in groups for p in group if p.requires_grad))
