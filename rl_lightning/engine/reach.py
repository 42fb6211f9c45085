"""Following the names that code uses to every Python value that it could read.

A value gets an entry in the guard. If it can't have one, as nothing tells when it has changed,
and inspected code can reach it, then that code can't be traced: the search fails closed.
"""

import builtins
import collections
import functools
import inspect
import types
import typing
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rl_lightning.engine.authors import is_ours, is_trusted, is_users
from rl_lightning.engine.guard import Guard
from rl_lightning.types import Transition

MAX_VALUES, MAX_ARRAY_BYTES = 20_000, 2**20  # checking more would take longer than a block

IMMUTABLE = (
    *(int, float, complex, str, bytes, range, slice, type(None), type(...), type(NotImplemented)),
    *(np.number, np.bool_, np.dtype, np.ufunc, types.UnionType, types.GenericAlias),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo, torch.iinfo),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, type(Transition.obs)),
)
COLLECTIONS = (list, tuple, set, frozenset, deque)
# Classes written in C whose instances hold nothing but their items and attributes.
TRANSPARENT = {object, dict, collections.OrderedDict, defaultdict, types.SimpleNamespace}
TRANSPARENT |= {*COLLECTIONS, *IMMUTABLE, torch.Size, np.ndarray, typing.Generic}
TRANSPARENT |= {*Tensor.__mro__, *np.float64.__mro__}
WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.partial: ("func", "args", "keywords"),
    types.MethodDescriptorType: ("__objclass__",),
    types.WrapperDescriptorType: ("__objclass__",),
}
PURE_MODULES = {"math", "cmath", "_operator", "_functools", "_bisect", "numpy", "itertools"}
PURE_MODULES |= {f"torch._C._{part}" for part in ("nn", "linalg", "special", "fft")}
PURE_BUILTINS = "abs all any callable divmod format hasattr isinstance issubclass iter len max"
PURE_BUILTINS += " min next pow repr round sorted sum"
PURE = {torch.is_grad_enabled, *(getattr(builtins, name) for name in PURE_BUILTINS.split())}
MISSING = object()

Edge = Callable[[bool], None]
"""Follows an attribute, or enters a function. It is told whether inspected code does so."""


class Reach:
    """Grows as code runs, so a value is noted before the code that names it can change it."""

    def __init__(self, opaque: Callable[[str, Any], None], ignored: Iterable[Any]) -> None:
        self.guard, self.opaque = Guard(), opaque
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

    def _follow(
        self, holder: Any, key: Any, name: str, read: Callable[[], Any], inspected: bool
    ) -> None:
        self.guard.same_object((id(holder), key), name, read)
        self.queue.append((read(), name, inspected))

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
        if value is MISSING or isinstance(value, IMMUTABLE) and not is_users(kind.__module__):
            return True
        if kind in WRAPPERS:
            self.queue += ((getattr(value, part), name, inspected) for part in WRAPPERS[kind])
            return True
        if isinstance(value, types.FunctionType):
            self._when_used(value.__code__, functools.partial(self._enter, value, name))
            if is_users(value.__module__):
                self._attributes(value, vars(value))
            return True
        if isinstance(value, types.BuiltinFunctionType):
            return self._builtin(value, name, inspected)
        if is_library_module(
            value
        ):  # it leads everywhere, unless the code says which part it takes
            return False
        if isinstance(value, types.ModuleType):
            self._attributes(value, vars(value))
            return True
        if isinstance(value, type):
            return self._class(value)
        if kind.__module__ == "torch._ops" or _is_numpy_function(value):
            return True
        return self._instance(value, name, inspected)

    def _enter(self, function: Any, name: str, inspected: bool) -> None:
        is_editable = is_users(function.__globals__.get("__name__"))
        for part in ("__code__", "__defaults__", "__kwdefaults__") if is_editable else ():
            read = functools.partial(getattr, function, part)
            self._follow(function, part, name, read, inspected and part != "__code__")
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            read = functools.partial(_contents, cell)
            self._follow(cell, None, variable, read, inspected and not is_library_module(read()))

    def _builtin(self, function: Any, name: str, inspected: bool) -> bool:
        owner = function.__self__
        if function in PURE or function.__qualname__.startswith("_VariableFunctionsClass."):
            return True
        if owner is None or isinstance(owner, types.ModuleType):
            return function.__module__ in PURE_MODULES and function.__name__ != "fromfile"
        self.queue.append((owner, name, inspected))
        return True

    def _class(self, cls: type) -> bool:
        for parent in cls.__mro__:
            module, members = parent.__module__, vars(parent)
            if is_users(module) or is_ours(module):
                self._attributes(parent, members)
            if is_users(module):  # Python calls `__getitem__` and the like by no name
                for key, member in members.items():
                    if inspect.isroutine(member) or isinstance(member, property):
                        self._entry(parent, members, key, False)
        return all(
            parent in TRANSPARENT or _is_pure_class(parent) or not _is_written_in_c(parent)
            for parent in cls.__mro__
        )

    def _instance(self, value: Any, name: str, inspected: bool) -> bool:
        kind = type(value)
        if any(_is_written_in_c(cls) for cls in kind.__mro__ if cls not in TRANSPARENT):
            return False
        self.queue.append((kind, name, False))
        if is_users(kind.__module__) or is_ours(kind.__module__):
            self.guard.same_object((id(value), type), name, functools.partial(type, value))
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject or value.nbytes > MAX_ARRAY_BYTES:
                return False
            self.guard.same_number(id(value), name, lambda: (value.shape, value.tobytes()))
        elif isinstance(value, Tensor):
            self._tensor(value, name, inspected)
        elif isinstance(value, (dict, *COLLECTIONS)):
            if len(value) > MAX_VALUES:
                return False
            views = [value, value.values()] if isinstance(value, dict) else [value]
            for part, items in enumerate(views if value else [value]):
                if not isinstance(value, tuple | frozenset):
                    self.guard.same_items((id(value), part), name, items)
                self.queue += ((item, name, inspected) for item in items)
        if isinstance(value, nn.Module):
            self._module(value)
        elif kind.__dictoffset__ and kind is not collections.OrderedDict:
            self._attributes(value, vars(value))
        for cls in kind.__mro__:
            for key, slot in vars(cls).items():
                if isinstance(slot, types.MemberDescriptorType):
                    read = functools.partial(getattr, value, key, MISSING)
                    self._when_used(key, functools.partial(self._follow, value, key, key, read))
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
        self._attributes(module, members, but=_registries(every=True))
        for key in _registries() & members.keys():
            self.queue.append((members[key], "a module's hooks" if "hook" in key else key, False))
            if "hook" in key and members[key]:
                self._entry(module, members, key, False)
            for name, item in members[key].items() if "hook" not in key else ():
                self.queue.appendleft((item, name, False))
                self._when_used(name, functools.partial(self._look_at, item, name))

    def _tensor(self, tensor: Tensor, name: str, inspected: bool) -> None:
        """Its values are no concern: compiled code reads them from its memory."""
        key, read = id(tensor), functools.partial(functools.partial, getattr, tensor)

        def follow_gradient(by_inspected_code: bool) -> None:
            if by_inspected_code and tensor.is_leaf:
                self._follow(tensor, "grad", "grad", read("grad"), False)

        self.guard.same_number((key, "data"), name, tensor.data_ptr)
        if inspected:
            self.guard.same_number((key, "shape"), name, read("shape"))
            self._when_used("grad", follow_gradient)
        if isinstance(tensor, nn.Parameter) or tensor.requires_grad:
            self.guard.same_object((key, "requires_grad"), "requires_grad", read("requires_grad"))
            self._follow(tensor, "hooks", "a tensor's hooks", read("_backward_hooks"), False)


def is_library_module(value: Any) -> bool:
    return issubclass(type(value), types.ModuleType) and not is_users(value.__name__)


@functools.cache
def _registries(every: bool = False) -> set[str]:
    """The dicts that every module has; by default, just those that bear on calling it."""
    dicts = {key for key, value in vars(nn.Module()).items() if isinstance(value, dict)}
    return (
        dicts
        if every
        else {key for key in dicts if not any(w in key for w in ("state_dict", "kwargs", "always"))}
    )


def _is_written_in_c(cls: type) -> bool:
    return any(
        isinstance(member, types.WrapperDescriptorType | types.MethodDescriptorType)
        and member.__objclass__ is cls
        or isinstance(member, types.BuiltinFunctionType)
        and member.__self__ is cls
        for member in vars(cls).values()
    )


def _is_pure_class(cls: type) -> bool:
    """May code make instances? One that outlasts the call is judged as an instance."""
    module = cls.__module__
    is_plain = module in ("builtins", "functools", "itertools", "numpy") or is_trusted(module)
    return is_plain and cls is not np.datetime64


def _is_numpy_function(value: Any) -> bool:
    return type(value) is type(np.sum) and value.__module__ in ("numpy", "numpy.linalg")


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that has no value yet
        return MISSING
