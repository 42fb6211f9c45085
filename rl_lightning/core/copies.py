"""Copying a module with all that its constructors put in it, closures included."""

import copy
import functools
import io
import random
from collections import deque
from collections.abc import Callable
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.optim import Optimizer

from rl_lightning.engine.authors import is_users

HOLDERS = (nn.Module, Optimizer, Distribution, SimpleNamespace)  # libraries' that may hold weights


class Copier:
    """Unlike `copy.deepcopy`, it leaves no closure pointing at the original.

    It copies modules, containers, functions and the user's own objects. All else, such as an open
    file or a lock, is shared.

    Args:
        made: What to put in place of some objects, by their `id`.
        of_tensor: Copies a tensor's values.
    """

    def __init__(self, made: dict[int, Any], of_tensor: Callable[[Tensor], Tensor]) -> None:
        self.made, self.of_tensor = made, of_tensor
        self.originals: list[Any] = []  # kept alive, so that no id is used twice
        self.numbers: list[Any] = []  # the tensors, arrays and floats that it has met

    def __call__(self, value: Any) -> Any:
        if id(value) not in self.made:
            if isinstance(value, Tensor | np.ndarray | float):
                self.numbers.append(value)
            self.originals.append(value)
            try:
                self.made.setdefault(id(value), self._copy(value))
            except Exception:  # a stranger's object may raise at any touch, or be endlessly deep
                if isinstance(value, nn.Module | Tensor):
                    raise
                self.made[id(value)] = value
        return self.made[id(value)]

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        new: Any
        if isinstance(value, Tensor):
            return _like(value, self.of_tensor(value.detach()))
        if isinstance(value, list | deque | set | dict):
            self.made[id(value)] = new = copy.copy(value)
            new.clear()
            if isinstance(value, dict):
                for key, item in value.items():
                    new[self(key)] = self(item)
            else:
                (new.update if isinstance(new, set) else new.extend)(map(self, value))
            return new
        if kind is tuple or isinstance(value, tuple) and hasattr(kind, "_make"):
            return getattr(kind, "_make", tuple)(map(self, value))
        if kind is MethodType:
            return MethodType(self(value.__func__), self(value.__self__))
        if kind is functools.partial:
            return kind(self(value.func), *self(value.args), **self(value.keywords))
        if kind is FunctionType and "<locals>" in value.__qualname__:
            return self._function(value)
        if kind is CellType:
            self.made[id(value)] = new = CellType()
            if value != new:  # it has a value
                new.cell_contents = self(value.cell_contents)
            return new
        if isinstance(value, np.ndarray | np.random.Generator | random.Random | torch.Generator):
            return copy.deepcopy(value)
        return self._object(value)

    def _function(self, function: FunctionType) -> FunctionType:
        cells = self(function.__closure__)
        new = FunctionType(function.__code__, function.__globals__, function.__name__, None, cells)
        self.made.setdefault(id(function), new)
        new.__defaults__ = self(function.__defaults__)
        new.__kwdefaults__ = self(function.__kwdefaults__)
        vars(new).update(vars(function))
        return new

    def _object(self, value: Any) -> Any:
        kind: Any = type(value)
        is_own = is_users(kind.__module__) and kind.__new__ is object.__new__
        is_plain = is_own and not (isinstance(value, gym.Env) or hasattr(kind, "__del__"))
        if not (is_plain or isinstance(value, HOLDERS)):
            return value
        if isinstance(value, torch.jit.ScriptModule):  # its weights lie outside Python
            torch.jit.save(value, file := io.BytesIO())
            new = torch.jit.load(io.BytesIO(file.getvalue()), "cpu")
            for name, old in value.state_dict(keep_vars=True).items():
                new.state_dict(keep_vars=True)[name].data = self(old).detach()
            return new
        self.made[id(value)] = new = kind.__new__(kind)
        state = object.__getstate__(value)
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        if attributes:
            vars(new).update(self(dict(attributes)))
        for name, item in slots.items():
            object.__setattr__(new, name, self(item))
        if isinstance(new, Optimizer):
            new.state.clear()  # a copy starts a run of its own
        return new


def copy_of[M: nn.Module](
    module: M,
    state: dict[str, Any],
    shared: list[Any],
    index: int | None,
    weights: dict[str, Tensor] | None,
) -> M:
    """A module with a copy of `state`, on the CPU: all members, or the one at `index`."""
    twin = type(module).__new__(type(module))
    own = module.state_dict(keep_vars=True)
    made = {id(x): x for x in shared} | {id(module): twin}
    copier = Copier(made, lambda x: x.to("cpu", copy=True))
    for name, tensor in own.items():
        if isinstance(tensor, Tensor):
            values = (weights or {}).get(name, tensor).detach().cpu()
            values = values.clone() if index is None else values[index].clone().contiguous()
            made[id(tensor)] = _like(tensor, values)
    vars(twin).update(copier(state))
    return twin


def _like(tensor: Tensor, values: Tensor) -> Tensor:
    wrap = nn.Parameter if isinstance(tensor, nn.Parameter) else Tensor.requires_grad_
    return wrap(values, tensor.requires_grad and tensor.is_leaf)
