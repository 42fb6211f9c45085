"""Ways of writing for one env that `vmap` alone would refuse."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rl_lightning.types import tensors_in

BLANK = (torch.zeros, torch.ones, torch.empty, torch.full)
FROM_LISTS = (torch.tensor, torch.as_tensor)


class ForEach(TorchFunctionMode):
    """Inside `with`, `torch.tensor([x, y])` stacks, and each env fills in a new tensor for itself.

    Args:
        own: Any tensor that is being mapped over.
    """

    def __init__(self, own: Tensor) -> None:
        super().__init__()
        self.own = own

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (
            func in FROM_LISTS
            and args
            and isinstance(args[0], list | tuple)
            and tensors_in(args[0])
        ):
            stacked = self._stacked(args[0])
            return stacked.to(kwargs.get("dtype") or stacked.dtype)
        result = func(*args, **kwargs)
        if func in BLANK:
            blank = self.own.new_zeros(result.shape, dtype=result.dtype)
            return blank if func in (torch.zeros, torch.empty) else blank.copy_(result)
        return result

    def _stacked(self, value: Any) -> Tensor:
        if isinstance(value, list | tuple):
            return torch.stack([self._stacked(item) for item in value])
        if isinstance(value, Tensor):
            return value.reshape(())
        return torch.full((), value, device=self.own.device)
