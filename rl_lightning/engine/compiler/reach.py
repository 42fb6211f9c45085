"""Following the names that code uses to every Python value that it could read.

A value gets an entry in the guard. If it can't have one, as nothing tells when it has changed,
and inspected code can reach it, then that code can't be traced: the search fails closed.
"""

import collections
import contextlib
import functools
import inspect
import re
import types
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from types import CodeType
from typing import Any

import numpy as np
from lightning import LightningModule
from torch import Tensor, nn

from rl_lightning.engine.authors import is_ours, is_users
from rl_lightning.engine.compiler import kinds
from rl_lightning.engine.compiler.guard import PLAIN, Guard, parts_of

MAX_VALUES, MAX_ARRAY_BYTES = 20_000, 2**20  # checking more would take longer than a block

TRAVERSALS = ("named_modules", "named_children", "get_submodule", "functional_call")
REGISTRIES = {key for key, value in vars(nn.Module()).items() if isinstance(value, dict)}
IN_A_CALL = {key for key in REGISTRIES if not re.search("state_dict|kwargs|always", key)}
MISSING = object()

Edge = Callable[[bool], None]
"""Follows an attribute, or enters a function. It is told whether inspected code does so."""


class Reach:
    """Grows as code runs, so a value is noted before the code that names it can change it."""

    def __init__(self, opaque: Callable[[str, Any], None], ignored: Iterable[Any]) -> None:
        self.guard, self.opaque = Guard(), opaque
        self.addresses = Guard()  # of every tensor, to see if the call itself moves one
        self.used: dict[str | CodeType, bool] = {}  # names and code, and whether inspected
        self.edges: defaultdict[str | CodeType, list[Edge]] = defaultdict(list)
        self.seen: dict[int, tuple[Any, bool]] = {id(value): (value, True) for value in ignored}
        self.modules: set[int] = set()
        self.queue: deque[tuple[Any, str, bool]] = deque()

    def use(self, keys: Iterable[str | CodeType], inspected: bool) -> None:
        """Code that has these names, or is this code, has begun to run."""
        for key in keys:
            if key not in self.used or inspected > self.used[key]:
                self.used[key] = inspected
                for edge in self.edges.get(key, ()):
                    edge(inspected)
        self._spread()

    def add(self, value: Any, name: str, inspected: bool = False) -> None:
        """Follow a value that is itself taken to stay where it is."""
        self.queue.append((value, name, inspected))
        self._spread()

    def variable(self, scope: dict[str, Any], name: str, inspected: bool) -> None:
        self._entry(scope, scope, name, inspected)
        self._spread()

    def _spread(self) -> None:
        while self.queue:
            value, name, inspected = self.queue.popleft()
            if id(value) not in self.seen or inspected > self.seen[id(value)][1]:
                self.seen[id(value)] = value, inspected
                if len(self.guard) > MAX_VALUES:
                    self.queue.clear()
                    self.opaque(name, value)
                elif not self._open(value, name, inspected) and inspected:
                    self.opaque(name, value)

    def _follow(self, holder: Any, attribute: str, name: str, inspected: bool) -> None:
        self.guard.same_attribute(holder, attribute, name, MISSING)
        self.queue.append((getattr(holder, attribute, MISSING), name, inspected))

    def _entry(self, holder: Any, members: Any, name: str, inspected: bool) -> None:
        if name in members:
            self.guard.same_entry((id(holder), name), name, members)
            self.queue.append((members[name], name, inspected))
        else:
            self.guard.same_length((id(holder), vars), name, members)

    def _when_used(self, key: str | CodeType, edge: Edge) -> None:
        self.edges[key].append(edge)
        if key in self.used:
            edge(self.used[key])

    def _open(self, value: Any, name: str, inspected: bool) -> bool:
        """Guard what `value` holds. False if there may be more to it than that."""
        kind = type(value)
        if value is MISSING or isinstance(value, kinds.IMMUTABLE) and not is_users(kind.__module__):
            return True
        if kind in kinds.WRAPPERS:
            self.queue += ((getattr(value, part), name, inspected) for part in kinds.WRAPPERS[kind])
            return True
        if isinstance(value, types.FunctionType):
            self._when_used(value.__code__, functools.partial(self._enter, value, name))
            if is_users(value.__module__):
                self._attributes(value, vars(value))
            return True
        if isinstance(value, types.BuiltinFunctionType):
            return self._builtin(value, name, inspected)
        if kinds.is_library_module(value):  # it leads everywhere, unless code names a part
            return False
        if isinstance(value, types.ModuleType):
            self._attributes(value, vars(value))
            return True
        if isinstance(value, type):
            return self._class(value)
        if kind.__module__ == "torch._ops" or kinds.is_numpy_function(value):
            return True
        return self._instance(value, name, inspected)

    def _enter(self, function: Any, name: str, inspected: bool) -> None:
        is_editable = is_users(function.__globals__.get("__name__"))
        for part in ("__code__", "__defaults__", "__kwdefaults__") if is_editable else ():
            self._follow(function, part, name, inspected and part != "__code__")
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # a variable that has no value yet
                is_read_in_full = not kinds.is_library_module(cell.cell_contents)
                self._follow(cell, "cell_contents", variable, inspected and is_read_in_full)

    def _builtin(self, function: Any, name: str, inspected: bool) -> bool:
        owner = function.__self__
        if owner is None or isinstance(owner, types.ModuleType):
            return kinds.is_pure_function(function)
        self.queue.append((owner, name, inspected))
        return True

    def _class(self, cls: type) -> bool:
        for parent in cls.__mro__:
            module, members = parent.__module__, vars(parent)
            if is_users(module) or is_ours(module) and issubclass(parent, nn.Module):
                self._attributes(parent, members)
            else:  # of a library's class, only plain values that the user may have put there
                for key in [key for key, member in members.items() if type(member) in PLAIN]:
                    self._when_used(key, functools.partial(self._named_entry, parent, key))
            if is_users(module):  # Python calls `__getitem__` and the like by no name
                for key, member in members.items():
                    if inspect.isroutine(member) or isinstance(member, property):
                        self._entry(parent, members, key, False)
        return all(
            parent in kinds.TRANSPARENT
            or kinds.is_pure_class(parent)
            or not kinds.is_written_in_c(parent)
            for parent in cls.__mro__
        )

    def _named_entry(self, cls: type, key: str, inspected: bool) -> None:
        if inspected:
            self._entry(cls, vars(cls), key, False)

    def _instance(self, value: Any, name: str, inspected: bool) -> bool:
        kind = type(value)
        if any(kinds.is_written_in_c(cls) for cls in kind.__mro__ if cls not in kinds.TRANSPARENT):
            return False
        self.queue.append((kind, name, False))
        if is_users(kind.__module__) or is_ours(kind.__module__):
            self.guard.same_attribute(value, "__class__", name)
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject or value.nbytes > MAX_ARRAY_BYTES:
                return False
            self.guard.same_number(id(value), name, lambda: (value.shape, value.tobytes()))
        elif isinstance(value, Tensor):
            self._tensor(value, name, inspected)
        elif isinstance(value, (dict, *kinds.COLLECTIONS)):
            if len(value) > MAX_VALUES:
                return False
            if not isinstance(value, tuple | frozenset):
                self.guard.same_items(name, value)
            self.queue += ((item, name, inspected) for part in parts_of(value) for item in part)
        if isinstance(value, nn.Module):
            self._module(value)
        elif kind.__dictoffset__ and kind is not collections.OrderedDict:
            self._attributes(value, vars(value))
        for cls in kind.__mro__:
            for key, slot in vars(cls).items():
                if isinstance(slot, types.MemberDescriptorType):
                    self._when_used(key, functools.partial(self._follow, value, key, key))
        return True

    def _attributes(self, holder: Any, members: Any, but: Collection[str] = ()) -> None:
        self.guard.same_length((id(holder), vars), "a new attribute", members)
        for key in [key for key in members if key not in but]:
            self._when_used(key, functools.partial(self._entry, holder, members, key))

    def _look_at(self, value: Any, name: str, inspected: bool) -> None:
        self.queue.append((value, name, inspected))

    def _module(self, module: nn.Module) -> None:
        """Torch finds submodules, weights and hooks in dicts, and not always by name."""
        if id(module) in self.modules:  # and a population may by now have swapped its weights
            return
        self.modules.add(id(module))
        members = vars(module)
        self._attributes(module, members, but=REGISTRIES)
        for key in IN_A_CALL & members.keys():
            if "hook" in key and members[key]:
                self._entry(module, members, key, False)
            for name, item in members[key].items() if "hook" not in key else ():
                self._when_used(name, functools.partial(self._look_at, item, name))
            if key == "_modules" and isinstance(module, LightningModule):
                # Most hooks use few of an agent's networks, and a smaller guard is quicker.
                self.guard.same_items(key, members[key])
                for word in (*TRAVERSALS, key, "state_dict"):
                    self._when_used(
                        word, functools.partial(self._children, module, word in TRAVERSALS)
                    )
            else:
                self.queue.append((members[key], key, False))

    def _children(self, module: nn.Module, is_traversal: bool, inspected: bool) -> None:
        if is_traversal or inspected:
            self.queue.append((vars(module)["_modules"], "_modules", False))

    def _tensor(self, tensor: Tensor, name: str, inspected: bool) -> None:
        """Compiled code reads its values from its memory, and `guard_tensor` sees to the rest."""
        self.addresses.same_number(id(tensor), name, tensor.data_ptr)
        self.queue.append((getattr(tensor, "_backward_hooks", None), "a tensor's hooks", False))
        if inspected:
            self.guard.same_number(
                (id(tensor), "shape"), name, functools.partial(getattr, tensor, "shape")
            )
        for key in ("grad", "requires_grad") if tensor.is_leaf else ():
            self._when_used(key, functools.partial(self._tensors_attribute, tensor, key))

    def _tensors_attribute(self, tensor: Tensor, key: str, inspected: bool) -> None:
        if inspected:
            self._follow(tensor, key, key, False)

    def guard_tensor(self, tensor: Tensor) -> None:
        """For one that a trace has turned out to use."""
        self.guard.same_number((id(tensor), "data"), "a tensor's data", tensor.data_ptr)
        if isinstance(tensor, nn.Parameter) or tensor.requires_grad:
            for key in ("requires_grad", "_backward_hooks"):
                self._follow(tensor, key, key, False)
        self._spread()
