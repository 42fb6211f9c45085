"""Terms, potentials and their weighted sums."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from rl_lightning import user_code
from rl_lightning.per_seed import PerSeed, of_member, values_of
from rl_lightning.types import Transition, UsageError, map_tensors, tensors_in

Weight = Any  # a float or, in a population's reward, a `PerSeed`


@dataclass(frozen=True)
class Term:
    """One named part of a reward: a function of transitions or, if a potential, of states."""

    name: str
    function: Callable[[Any], Tensor]
    is_potential: bool = False
    task: tuple[str, int] | None = None  # the env that a built-in reads, and its observation size

    def __call__(self, t: Transition, gamma: float | Tensor, bootstraps: bool = True) -> Tensor:
        if not self.is_potential:
            return self._value(t, t)
        ended = t.terminated if bootstraps else t.terminated | t.truncated
        after = torch.where(ended, 0.0, self._value(t.next_obs, t))
        return gamma * after - self._value(t.obs, t)

    @property
    def origin(self) -> Hashable:
        """The same for a function of a file that is named twice, and so has been run twice."""
        f: Any = self.function
        is_fetched = isinstance(f, FunctionType) and f.__module__ == user_code.MODULE
        if is_fetched and not (f.__closure__ or f.__defaults__ or f.__kwdefaults__):
            return self.name, f.__code__.co_filename, f.__code__
        return self

    def _value(self, argument: Any, t: Transition) -> Tensor:
        try:
            value = self.function(argument)
        except Exception as error:
            error.add_note(f"Raised by the reward term {self.name!r}.")
            raise
        if not isinstance(value, Tensor) or value.shape != t.reward.shape:
            got = (
                f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
            )
            raise UsageError(
                f"the reward term {self.name!r} must return a tensor with one number for each "
                f"transition, shape {tuple(t.reward.shape)} here, but returned {got}"
            )
        return value.to(t.reward.dtype)


class Reward:
    """A weighted sum of terms. Add, subtract and scale rewards to make new ones."""

    def __init__(self, weighted: Iterable[tuple[Weight, Term]]) -> None:
        self.weights: dict[Term, Weight] = {}
        for weight, part in weighted:
            own = weight if isinstance(weight, PerSeed) else float(weight)
            self.weights[part] = self.weights.get(part, 0.0) + own
            if not all(map(math.isfinite, values_of(self.weights[part]))):
                raise UsageError(f"the reward term {part.name!r} has the weight {weight}")
        counts = {len(w.values) for w in self.weights.values() if isinstance(w, PerSeed)}
        if len(counts) > 1:
            raise UsageError(f"the weights of {self} are for different numbers of seeds")
        self.seeds: int | None = max(counts, default=None)  # if any weight is a `PerSeed`

    @classmethod
    def per_seed(cls, rewards: Sequence["Reward"]) -> "Reward":
        """One that pays each seed of a population another of these."""
        parts = dict.fromkeys(part for reward in rewards for part in reward.weights)
        return cls((PerSeed(*(r.weights.get(part, 0) for r in rewards)), part) for part in parts)

    def member(self, index: int) -> "Reward":
        """With one seed's value in place of each `PerSeed`."""
        return Reward((of_member(w, index), part) for part, w in self.weights.items())

    def require_one(self, what: str) -> "Reward":
        if self.seeds:
            raise UsageError(f"{what} takes one weight for each term, not a PerSeed as in {self}")
        return self

    def reweighted(self, name: str, weight: Weight) -> "Reward":
        """The same, but with this weight for the term that has this name."""
        if name not in self.names:
            raise UsageError(f"{self} has no term {name!r}; its terms are {', '.join(self.names)}")
        named = zip(self.names, self.weights.items())
        return Reward((weight if own == name else w, part) for own, (part, w) in named)

    @property
    def names(self) -> list[str]:
        """The terms' names, numbered where two share one."""
        names: list[str] = []
        for part in self.weights:
            numbered = (f"{part.name}_{n}" if n > 1 else part.name for n in itertools.count(1))
            names.append(next(name for name in numbered if name not in names))
        return names

    @property
    def keeps_optimum(self) -> bool:
        return self.keeps_optimum_of(env)

    def keeps_optimum_of(self, true: "Reward") -> bool:
        """Is this a positive multiple of `true`, plus potentials (Ng et al. 1999)?"""
        if self.seeds:
            return all(self.member(i).keeps_optimum_of(true) for i in range(self.seeds))
        own, other = self._by_origin(), true._by_origin()
        if not own or own.keys() != other.keys():
            return False
        ratios = [w / other[part] for part, w in own.items()]
        return min(ratios) > 0 and math.isclose(min(ratios), max(ratios))

    def _by_origin(self) -> dict[Hashable, float]:
        """The weights of the terms that decide which policy is best."""
        summed: dict[Hashable, float] = {}
        for part, weight in self.weights.items():
            summed[part.origin] = summed.get(part.origin, 0.0) + (
                0 if part.is_potential else weight
            )
        return {origin: weight for origin, weight in summed.items() if weight}

    def shares(self, t: Transition, gamma: float | Tensor, bootstraps: bool = True) -> Tensor:
        """What each weighted term pays: `[..., terms]`.

        For an agent that never `bootstraps`, a time limit ends a potential as a termination does.
        """
        self.require_one("a reward that is called outside training")
        return torch.stack([w * part(t, gamma, bootstraps) for part, w in self.weights.items()], -1)

    def __call__(self, t: Transition, gamma: float = 1.0) -> Tensor:
        """The reward for each transition. Only potentials use `gamma`."""
        return self.shares(t, gamma).sum(-1)

    def check(self, sample: Transition) -> None:
        """Refuse a term that doesn't fit the env from which `sample` `[N, ...]` was drawn."""
        for part in self.weights:
            obs_shape = getattr(sample.obs, "shape", ())[1:]
            if part.task and obs_shape != (part.task[1],):
                raise UsageError(
                    f"the reward term {part.name!r} is for {part.task[0]}, whose observations "
                    f"are {part.task[1]} numbers; this environment's are not"
                )
            copy = map_tensors(torch.clone, sample)
            part(copy, 1.0)
            if not all(map(torch.equal, tensors_in(copy), tensors_in(sample))):
                raise UsageError(
                    f"the reward term {part.name!r} changes its argument in place; "
                    "write `r = t.reward + x`, not `r += x`"
                )
            if _depends_on_the_batch(part, sample):
                raise UsageError(
                    f"the reward term {part.name!r} pays a step according to the others in its "
                    "batch, which mixes times, envs and seeds; reduce over the last axis only, "
                    "as in `.sum(-1)`"
                )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reward) and self.weights == other.weights

    def __hash__(self) -> int:
        return hash(frozenset(self.weights))

    def __add__(self, other: "Reward") -> "Reward":
        if not isinstance(other, Reward):
            return NotImplemented
        return Reward((w, part) for r in (self, other) for part, w in r.weights.items())

    def __mul__(self, factor: float | PerSeed) -> "Reward":
        if not isinstance(factor, Real | PerSeed):
            return NotImplemented
        return Reward((factor * w, part) for part, w in self.weights.items())

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Reward":
        return self * (1 / divisor)

    def __neg__(self) -> "Reward":
        return self * -1

    def __sub__(self, other: "Reward") -> "Reward":
        return self + -other

    def __str__(self) -> str:
        return write_sum((weight, part.name) for part, weight in self.weights.items())

    def __repr__(self) -> str:
        return f"Reward({str(self)!r})"

    def relabel(self, **fields: Any) -> "Reward":
        """The same reward, with these fields of every `Term` replaced."""
        return Reward((w, replace(part, **fields)) for part, w in self.weights.items())


def _depends_on_the_batch(part: Term, sample: Transition) -> bool:
    """A term that draws random numbers never repeats itself, and is taken on trust."""
    some = map_tensors(lambda x: x[:3], sample)
    among_all, again, alone, alone_again = (part(t, 1.0)[:3] for t in (sample, sample, some, some))
    same = functools.partial(
        torch.allclose,
        rtol=1e-3,
        atol=1e-4 * float(among_all.nan_to_num().abs().max()),
        equal_nan=True,
    )
    return same(among_all, again) and same(alone, alone_again) and not same(among_all, alone)


def write_sum(parts: Iterable[tuple[Weight, str]]) -> str:
    """Weights and names as text: `env - 0.5*effort`."""
    text = ""
    for weight, name in parts:
        if isinstance(weight, PerSeed):
            text += f" + {weight}*{name}"
            continue
        factor = "" if abs(weight) == 1 else f"{abs(weight)!r}".removesuffix(".0") + "*"
        text += f" {'-' if weight < 0 else '+'} {factor}{name}"
    return text[3:] if text.startswith(" + ") else f"-{text[3:]}"


def term(function: Callable[[Transition], Tensor]) -> Reward:
    """Make a reward from a pure function of a batched `Transition`, in the env's own units."""
    return Reward([(1.0, Term(_name(function), function))])


def potential(function: Callable[[Tensor], Tensor]) -> Reward:
    """Make `gamma * phi(next_obs) - phi(obs)` from `phi`, which counts as 0 once terminated."""
    return Reward([(1.0, Term(_name(function), function, is_potential=True))])


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def _own_reward(t: Transition) -> Tensor:
    return t.reward


env = Reward([(1.0, Term("env", _own_reward))])
"""The environment's own reward."""
