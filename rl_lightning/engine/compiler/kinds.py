"""The kinds of value that are known to hide no state. Any other kind written in C may."""

import builtins
import collections
import functools
import types
import typing
from collections import defaultdict, deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning.engine.authors import is_trusted, is_users
from rl_lightning.types import Transition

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


def is_pure_function(function: Any) -> bool:
    """Does this built-in function, which is no method, compute from its arguments alone?"""
    if function.__name__ in ("fromfile", "from_file"):
        return False
    is_torchs = function.__qualname__.startswith("_VariableFunctionsClass.")
    return is_torchs or function in PURE or function.__module__ in PURE_MODULES


def is_library_module(value: Any) -> bool:
    return issubclass(type(value), types.ModuleType) and not is_users(value.__name__)


def is_written_in_c(cls: type) -> bool:
    return any(
        isinstance(member, types.WrapperDescriptorType | types.MethodDescriptorType)
        and member.__objclass__ is cls
        or isinstance(member, types.BuiltinFunctionType)
        and member.__self__ is cls
        for member in vars(cls).values()
    )


def is_pure_class(cls: type) -> bool:
    """May code make instances? One that outlasts the call is judged as an instance."""
    module = cls.__module__
    is_plain = module in ("builtins", "functools", "itertools", "numpy") or is_trusted(module)
    return is_plain and cls is not np.datetime64


def is_numpy_function(value: Any) -> bool:
    return type(value) is type(np.sum) and value.__module__ in ("numpy", "numpy.linalg")
