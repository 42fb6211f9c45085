"""Whose code is whose: the user's, a library's, or the engine's own."""

import functools
import sys
import sysconfig
from collections.abc import Iterable
from types import CodeType, FrameType

LIBRARIES = {"torch", "numpy", "lightning", "lightning_utilities", "gymnasium", "rl_lightning"}
LIBRARIES |= {"sympy", "mpmath", "typing_extensions", "triton"}

# These compute from their arguments and from modules' attributes, so their code needs no reading.
TRUSTED = (
    *("rl_lightning.engine", "abc", "collections", "contextlib", "enum", "typing"),
    *("torch.amp", "torch.autograd", "torch.distributions", "torch.func", "torch.functional"),
    *("torch.linalg", "torch.nn", "torch.optim", "torch.overrides", "torch.special"),
    *("torch._C", "torch._functorch", "torch._jit_internal", "torch._ops", "torch._tensor"),
    *("torch._VF", "torch.utils._contextlib"),
)


@functools.cache
def is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names:  # unless the user has a `code.py`, say
        file = getattr(sys.modules.get(package), "__file__", None)
        return bool(file) and not str(file).startswith(sysconfig.get_path("stdlib"))
    return package not in LIBRARIES and not package.startswith("namedtuple_")


def is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] == "rl_lightning"


@functools.cache
def is_trusted(module: str | None) -> bool:
    inside = any(f"{module}.".startswith(f"{package}.") for package in TRUSTED)
    return not is_users(module) and (inside or module == "torch" or "namedtuple_" in str(module))


def place(code: CodeType, line: int | None = None) -> str:
    name = code.co_qualname.rpartition("<locals>.")[2]
    return f"{name} ({code.co_filename}:{line or code.co_firstlineno})"


def blame(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    """The first of these frames that is the user's code, in words."""
    users = (place(f.f_code, line) for f, line in frames if is_users(f.f_globals.get("__name__")))
    return next(users, None)
