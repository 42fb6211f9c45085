"""Turning an algorithm's objectives into updates."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rl_lightning.encoders import encoding_once
from rl_lightning.engine import Accelerated, Engine, Optimizers, Population
from rl_lightning.engine.modes import InEval, unmoved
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


class Maths(NamedTuple):
    """An algorithm's hooks for learning."""

    objectives: Callable[[], Sequence[Objective]]
    periodic: Callable[[], Sequence[Periodic]]
    after_update: Callable[[], None] | None
    paces: Callable[[Any], Loss] | None  # the loss that `after_update` follows; else the last
    sensitive: Sequence[nn.Module]  # the modules whose mode may matter
    acting: Sequence[nn.Module]  # those of them that must stay as they were when they played


class Learner:
    """It follows what callbacks do between blocks: to settings, weights and optimizers."""

    def __init__(
        self, maths: Maths, optimizers: Optimizers, population: Population, engine: Engine
    ) -> None:
        self.maths, self.optimizers, self.population = maths, optimizers, population
        self.objectives, self.periodic = list(maths.objectives()), list(maths.periodic())
        self.loss_names = _names(self.objectives)
        self.hooks: list[list[Any]] = [[] for _ in self.objectives + self.periodic]  # one each
        self.losses = [functools.partial(_with_metrics, hook) for hook in self.hooks]
        pacing = [i for i, objective in enumerate(self.objectives) if objective.loss == maths.paces]
        self.pace = (pacing or [len(self.objectives) - 1])[-1]
        # After the last objective's step, it compiles with that. Else it waits for the others.
        after = [maths.after_update] if maths.after_update else []
        self.after_last = after if self.pace == len(self.objectives) - 1 else []
        job = functools.partial(self._run_job, after)
        self.after_all = after and not self.after_last and engine.accelerate(job, "after_update")
        self.steps = [
            engine.accelerate(
                functools.partial(self._step, i), name, self.hooks[i], *optimizers.watched
            )
            for i, name in enumerate(self.loss_names)
        ]
        self.jobs = [  # only frequent ones repay compiling
            (engine if every < 8 else Engine(engine.device)).accelerate(
                functools.partial(self._run_job, hook), _name(job), hook
            )
            for hook, (job, every) in zip(self.hooks[len(self.steps) :], self.periodic)
        ]
        for name in self.loss_names if optimizers.tell and engine.compile else ():
            engine.refuse(name, "a Lightning hook is to see each gradient or optimizer step")
        self.bound: dict[Accelerated, Callable[..., Any]] = {}
        self.updates, self.compiles = 0, engine.compile
        self.batch_type: Any = None
        self.names: list[list[str]] = [[] for _ in self.steps]  # of what each step returns
        self.member_axes = int(population.size > 1)
        self.is_outdated = False  # set it when a setting changes
        self.frozen: set[Tensor] = set()
        self._take_in()
        for name, parameters in zip(self.loss_names, self.candidates):
            if not (
                parameters and self.held.intersection(parameters) | self.frozen & {*parameters}
            ):
                raise UsageError(f"no optimizer holds a parameter that {name} moves")

    def refresh(self) -> None:
        """Before each block."""
        self._follow()
        self.population.follow()
        self.optimizers.refresh()
        self.bound.clear()

    def _follow(self) -> None:
        if self.is_outdated or self._arrangement() != self.arrangement:
            objectives, periodic = list(self.maths.objectives()), list(self.maths.periodic())
            if (_names(objectives), len(periodic)) != (self.loss_names, len(self.periodic)):
                raise UsageError(
                    "objectives() and periodic() must list the same work all through a fit"
                )
            self.objectives, self.periodic, self.is_outdated = objectives, periodic, False
            self._take_in()
            self.optimizers.refresh()

    def _arrangement(self) -> list[list[Any]]:
        held = [id(p) for group in self.optimizers.groups for p in group["params"]]
        return [held, [p.requires_grad for group in self.candidates for p in group]]

    def _take_in(self) -> None:
        for hook, (function, *_) in zip(self.hooks, self.objectives + self.periodic):
            if hook != [function]:
                hook[:] = [function]
        self.candidates = [_moved_by(objective) for objective in self.objectives]
        self.parameters = [tuple(p for p in group if p.requires_grad) for group in self.candidates]
        sensitive, acting = self.maths.sensitive, self.maths.acting
        self.in_eval = [[*acting, *unmoved(sensitive, moved)] for moved in self.parameters]
        groups = self.optimizers.groups
        self.held = {p for group in groups for p in group["params"]}
        trainable = dict.fromkeys(p for group in self.parameters for p in group)
        if thawed := [p for p in trainable if p in self.frozen and p not in self.held]:
            if len(groups) > 1:
                raise UsageError(
                    "a layer was unfrozen, but no optimizer holds it; give it to one with "
                    "add_param_group"
                )
            groups[0]["params"] += thawed
        self.frozen = {p for group in self.candidates for p in group if not p.requires_grad}
        self.arrangement = self._arrangement()

    def _step(self, i: int, *fields: Tensor) -> tuple[Tensor, ...]:
        """One step on objective `i`. Returns its loss and its metrics."""
        batch, parameters = self.batch_type(*fields), self.parameters[i]
        if self.in_eval[i]:
            with InEval(self.in_eval[i], gradients=True):
                loss, metrics = self.population.map(self.losses[i], batch)
        else:
            loss, metrics = self.population.map(self.losses[i], batch)
        is_number = isinstance(loss, Tensor) and loss.ndim == self.member_axes
        if not is_number or parameters and not loss.requires_grad and not self._has_frozen_part(i):
            raise UsageError(
                f"{self.loss_names[i]} must return one number that depends on the networks' "
                "weights, alone or with a dict of tensors"
            )
        if parameters and loss.requires_grad:
            self.optimizers.minimise(loss, parameters)
        if self.after_last and i == self.pace:
            self._run_job(self.after_last)
        self.names[i] = [self.loss_names[i], *metrics]
        return tuple(map(Tensor.detach, (loss, *metrics.values())))

    def _has_frozen_part(self, i: int) -> bool:
        return len(self.parameters[i]) < len(self.candidates[i])

    def _run_job(self, hook: list[Callable[[], None]]) -> tuple[()]:
        with InEval(self.maths.sensitive):
            self.population.map(hook[0])
        return ()

    def _call(self, function: Accelerated, *batch: Tensor) -> Any:
        if run := self.bound.get(function) if self.compiles else function.function:
            return run(*batch)
        # The first update is eager, as optimizers make their state on their first step.
        is_first = not self.updates and function in self.steps
        run = function.function if is_first else function.bind(*batch)
        if run is function or run is function.function:
            self.bound.clear()  # Python code is to run, and may change what the others read
        else:
            self.bound[function] = run
        return run(*batch)

    def learn(self, block: Any, start: int, end: int) -> dict[str, Sequence[Tensor]]:
        """Run a block's updates, which are spread over env steps `start` to `end`.

        Returns the losses and metrics of each update, for `stacked` to join if they are wanted.
        """
        self.batch_type, count = type(block), len(block[0])
        columns = list(map(self._by_update, block))
        results: list[list[tuple[Tensor, ...]]] = [[] for _ in self.steps]
        self.refresh()
        for u, batch in enumerate(zip(*columns)):
            for objective, step, outputs in zip(self.objectives, self.steps, results):
                if self.updates % objective.every == 0:
                    outputs.append(self._call(step, *batch))
            if self.after_all and self.updates % self.objectives[self.pace].every == 0:
                self._call(self.after_all)
            self.updates += 1
            if self.updates == 1:
                self.optimizers.refresh()
            before = start * count + u * (end - start)  # in 1/count of a step
            for job, (_, every) in zip(self.jobs, self.periodic):
                period = every * count
                if not period or (before + end - start) // period > before // period:
                    self._call(job)
                    if job not in self.bound:
                        self._follow()
        return {
            name: values
            for names, outputs in zip(self.names, results)
            for name, values in zip(names, zip(*outputs))
        }

    def _by_update(self, field: Tensor) -> Sequence[Tensor]:
        """`[U, S, B, ...]` as a tensor for each update, which has no axis for a single seed."""
        if self.member_axes:
            return field.unbind()
        return [field.squeeze((0, 1))] if field.shape[0] == 1 else field.squeeze(1).unbind()

    def stacked(self, values: Sequence[Tensor]) -> Tensor:
        """One metric of several updates, as `[updates, S, ...]`."""
        return (
            torch.stack(tuple(values)) if self.member_axes else torch.stack(tuple(values))[:, None]
        )


def _with_metrics(
    hook: list[Callable[[Any], Loss]], batch: Any
) -> tuple[Tensor, dict[str, Tensor]]:
    result = encoding_once(hook[0], batch)
    if not isinstance(result, tuple):
        return result, {}
    value, metrics = result
    return value, {
        name: x if isinstance(x, Tensor) else value.new_full((), x) for name, x in metrics.items()
    }


def _names(objectives: Sequence[Objective]) -> list[str]:
    """Each loss function's name, or "loss" if it has none; numbered where they repeat."""
    names = [_name(objective.loss) for objective in objectives]
    return [
        f"{name}_{names[: i + 1].count(name)}" if names.count(name) > 1 else name
        for i, name in enumerate(names)
    ]


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "loss").replace("<lambda>", "loss")


def _moved_by(objective: Objective) -> tuple[Tensor, ...]:
    groups = [x.parameters() if isinstance(x, nn.Module) else [x] for x in objective.moves]
    return tuple(dict.fromkeys(p for group in groups for p in group))
