"""Building networks for each seed. Every tensor that a member uses is its own, and is saved."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from rl_lightning.core.copies import Copier
from rl_lightning.engine import population, randomness
from rl_lightning.types import UsageError


def build(
    module: Any,
    seeds: range,
    construct: Callable[[int], Any],
    shared: Callable[[], Collection[str]],
    alike: Collection[str],
    given: Callable[[Any], list[Any]],
    differ: bool,
) -> dict[str, bool]:
    """Run `build_networks` for each seed and, for several, stack their tensors along a new axis 0.

    Args:
        construct: Makes the module anew for a seed, as is needed if its constructor made tensors.
        shared: Names the attributes whose tensors are the same for every seed.
        alike: Names those whose tensors only start so.
        given: Gives those of a member's objects that the caller chose.
        differ: Is each member constructed with other arguments?

    Returns:
        The tensors that torch would not have saved, and whether the constructor made each.
    """
    early = tensors_of(module, [*shared(), *alike])
    tensors = []
    loose: list[dict[str, list[Any]]] = []
    for seed in seeds:
        member = construct(seed) if (early or differ) and seed != seeds[0] else module
        with randomness.everywhere(seed, 0):
            member.build_networks()
        tensors.append(tensors_of(member, shared()))
        if len(seeds) > 1 and len(loose) < 2:
            loose.append(_loose_numbers(member, [*given(member), *tensors[-1].values()]))
    for name in loose[0] if loose else ():
        if not all(map(same, loose[0][name], loose[1].get(name, ()))):
            raise UsageError(
                f"{name} holds numbers that are drawn for each seed, where seeds can't each have "
                "their own: in a list, a closure, an array or a float. Make them a tensor that is "
                "an attribute of a module, or run with seeds=1"
            )
    # What two members have in common came from outside, and is not ours to change.
    first, saved, adopted = tensors[0], module.state_dict(), {}
    lent = {name for name in first if tensors[1:] and first[name] is tensors[1].get(name)}
    lent = {name for name in lent if name.partition(".")[0] not in alike}
    for name, tensor in tensors_of(module, shared()).items():
        if name not in saved and name not in lent:
            part, key = place(module, name)
            vars(part).pop(key, None)
            part.register_buffer(key, tensor)
            adopted[name] = name in early
    if lent & saved.keys():
        copy = Copier({id(x): x for x in (module, *given(module))}, Tensor.clone)
        for name, child in list(module.named_children()):
            setattr(module, name, copy(child))
    if len(seeds) > 1:
        population.stack(tensors, population.own_tensors(module))
    return adopted


def reshape(module: nn.Module, state: Mapping[str, Tensor], adopted: Collection[str]) -> None:
    """A tensor that was a plain attribute may since have given way to one of another shape."""
    for name in state.keys() & adopted:
        if getattr(getattr(*place(module, name)), "shape", None) != state[name].shape:
            setattr(*place(module, name), state[name].clone())


def place(module: nn.Module, name: str) -> tuple[nn.Module, str]:
    path, _, key = name.rpartition(".")
    return module.get_submodule(path), key


def tensors_of(module: nn.Module, shared: Collection[str]) -> dict[str, Tensor]:
    """Parameters, buffers and plain attributes, but none in those attributes that are `shared`."""
    found: dict[str, Tensor] = {}
    for prefix, part in module.named_modules():
        plain = {k: x for k, x in vars(part).items() if isinstance(x, Tensor) and not x.grad_fn}
        found |= {f"{prefix}.{key}".lstrip("."): x for key, x in plain.items()}
        found |= dict(part.named_parameters(prefix, recurse=False, remove_duplicate=False))
        found |= dict(part.named_buffers(prefix, recurse=False, remove_duplicate=False))
    return {name: x for name, x in found.items() if name.partition(".")[0] not in shared}


def _loose_numbers(module: nn.Module, but: list[Any]) -> dict[str, list[Any]]:
    """For each attribute, the tensors, arrays and floats that lie somewhere inside it."""
    copy = Copier({id(x): x for x in (module, *but)}, lambda x: x)
    own = {k: x for k, x in vars(module).items() if k[0] != "_" and type(x) is not float}
    found: dict[str, list[Any]] = {}
    for name, value in (own | dict(module.named_children())).items():
        copy.numbers = found[name] = []
        copy(value)
    return found


def same(*pair: Any) -> bool:
    a, b = (x.numpy(force=True) if isinstance(x, Tensor) else x for x in pair)
    return np.shape(a) == np.shape(b) and bool(np.all((a == b) | (a != a)))
