"""Running code that never names a device on one."""

import contextlib
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rl_lightning.types import map_tensors


class OnDevice(TorchFunctionMode):
    """Inside `with`, new tensors are made on the device, and copies there stand in for CPU ones.

    A copy is kept of each that is met before `settle`: a CUDA graph can't read the CPU's memory.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.is_settled = device, False
        self.copies: dict[int, tuple[Tensor, Tensor, int]] = {}  # with the original's version

    def __enter__(self) -> Any:
        self.device.__enter__()
        return super().__enter__()

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        self.device.__exit__(*details)

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*map_tensors(self._there, args), **map_tensors(self._there, kwargs or {}))

    def _there(self, x: Tensor) -> Tensor:
        if x.device.type == self.device.type:
            return x
        if id(x) in self.copies:
            return self.copies[id(x)][1]
        copy = x.detach().to(self.device)
        if not self.is_settled:
            self.copies[id(x)] = x, copy, x._version
        return copy

    def settle(self) -> None:
        self.is_settled = True

    def refresh(self) -> None:
        """Follow the originals that have been changed in place."""
        for key, (original, copy, version) in self.copies.items():
            if original._version != version:
                self.copies[key] = original, copy.copy_(original.detach()), original._version


def on(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if device.type == "cpu" else OnDevice(device)
