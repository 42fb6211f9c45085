"""Many independent agents in one module: stacked weights, and hooks mapped over them."""

import copy
import traceback
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor, nn

from rl_lightning.engine.authors import blame
from rl_lightning.types import UsageError, map_tensors

EACH = "_for_each_member"  # names a module's buffers that are each member's own, though not saved


def own_tensors(module: nn.Module) -> dict[str, Tensor]:
    """What each member has its own of: parameters, persistent buffers, and those of `give_each`."""
    own = set(module.state_dict(keep_vars=True))
    for prefix, part in module.named_modules():
        own |= {f"{prefix}.{key}".lstrip(".") for key in vars(part).get(EACH, ())}
    tensors = [*module.named_parameters(), *module.named_buffers()]  # tied ones once
    return {name: tensor for name, tensor in tensors if name in own}


def give_each(part: nn.Module, key: str, values: Tensor) -> None:
    """Put in an attribute's place a buffer `[S]`, of which each member sees its own number."""
    vars(part).pop(key, None)
    part.register_buffer(key, values, persistent=False)
    vars(part)[EACH] = (*vars(part).get(EACH, ()), key)


def take_back(part: nn.Module, key: str) -> None:
    delattr(part, key)
    vars(part).pop(EACH, None)


def by_seed(value: float | Tensor) -> float | Tensor:
    """Outside a hook: a setting as it is or, if each member has its own, as a column `[S, 1]`."""
    return value[:, None] if isinstance(value, Tensor) and value.ndim else value


def stack(members: Sequence[dict[str, Tensor]], into: dict[str, Tensor]) -> None:
    """Give each tensor of `into` a new axis 0, along which lie all the members' values of it."""
    for name, tensor in into.items():
        own = [member[name].detach() for member in members]
        # Matrices lie column by column, as batched products read them and their gradients.
        is_matrix = tensor.ndim == 2 and isinstance(tensor, nn.Parameter)
        tensor.data = torch.stack([x.T for x in own]).mT if is_matrix else torch.stack(own)


_with_axis, _without_axis = methodcaller("unsqueeze", 0), methodcaller("squeeze", 0)


class _Caller(nn.Module):
    """`functional_call` calls only `forward`; this one calls any hook."""

    def __init__(self, agent: nn.Module) -> None:
        super().__init__()
        self.agent = agent

    def forward(self, hook: Callable[..., Any], *args: Any) -> Any:
        result = hook(*args)
        return () if result is None else result


class Population:
    def __init__(self, module: nn.Module, size: int) -> None:
        self.size = size
        self.caller = _Caller(module)
        self.tensors = tuple(own_tensors(self.caller).values())
        # Every place of each, worked out once: `functional_call` would look for ties at each call.
        index = {id(tensor): i for i, tensor in enumerate(self.tensors)}
        self.places = {
            name: index[id(tensor)]
            for prefix, part in self.caller.named_modules()
            for listing in (part.named_parameters, part.named_buffers)
            for name, tensor in listing(prefix, recurse=False, remove_duplicate=False)
            if id(tensor) in index
        }
        buffers = dict(self.caller.named_buffers(remove_duplicate=False))
        self.assignable = {name: i for name, i in self.places.items() if name in buffers}
        self.buffers = [
            (self.caller.get_submodule(path), key, self.tensors[i])
            for name, i in self.assignable.items()
            for path, _, key in [name.rpartition(".")]
        ]

    def follow(self) -> None:
        """Take in a buffer that was assigned anew, as one value for all members or one for each."""
        for part, key, tensor in self.buffers if self.size > 1 else ():
            if (now := getattr(part, key)) is not tensor:
                setattr(part, key, tensor.copy_(now))

    def some(self, members: Sequence[int]) -> "Population":
        """These members of several, with their weights as they are now."""
        some = copy.copy(self)
        some.tensors = tuple(tensor.detach()[list(members)] for tensor in self.tensors)
        return some

    def call(self, hook: Callable[[Any], Any], arg: Any) -> Any:
        """Run `hook` for each member. Tensors in and out have an axis 0 that it never sees."""
        if self.size > 1:
            return self.map(hook, arg)
        return map_tensors(_with_axis, hook(map_tensors(_without_axis, arg)))

    def map(self, hook: Callable[..., Any], *args: Any) -> Any:
        """Like `call`, but for one member there is no such axis. It is for the innermost loops."""
        if self.size == 1:  # vmap would triple the cost
            return hook(*args)

        def one_member(tensors: tuple[Tensor, ...], *own: Any) -> Any:
            named = {name: tensors[i] for name, i in self.places.items()}
            result = torch.func.functional_call(self.caller, named, (hook, *own), tie_weights=False)
            for name, i in self.assignable.items():
                if named[name] is not tensors[i]:  # the hook assigned it
                    tensors[i].copy_(named[name].detach())
            return result

        return batched(one_member, "", self.tensors, *args)


def batched(function: Callable[..., Any], env: str, *args: Any) -> Any:
    """`function` for each entry of axis 0: each of a tensor `env`'s envs, or else each seed."""
    try:
        return torch.vmap(function, randomness="different")(*args)
    except RuntimeError as error:
        if not any(sign in str(error) for sign in ("vmap", "Batching rule", "have storage")):
            raise
        frames = reversed(list(traceback.walk_tb(error.__traceback__)))
        over, other = (
            ("envs", "train on its `.gymnasium()`") if env else ("seeds", "run with seeds=1")
        )
        raise UsageError(
            f"{blame(frames) or env or 'a hook'} can't be batched over {over}: "
            f"{str(error).split('. ')[0]}. Use torch.where in place of `if`, masks and "
            f"`.item()`, or {other}"
        ) from error
