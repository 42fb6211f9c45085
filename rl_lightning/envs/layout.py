"""The names, shapes and dtypes of a step's columns, and where each lies in memory."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_lightning.types import Info, InfoKey, Transition

Rows = tuple[Tensor, ...]
"""Steps, with any leading axes. Only their `Layout` can tell the columns apart."""


class Column(NamedTuple):
    shape: tuple[int, ...] = ()
    dtype: torch.dtype = torch.float32
    stored_as: torch.dtype = torch.float32  # which holds a flag or an index exactly

    def zeros(self, *lead: int, device: torch.device) -> Tensor:
        return torch.zeros(lead + self.shape, dtype=self.dtype, device=device)


class Layout:
    """Columns that are stored as one dtype lie side by side in one tensor.

    So a step of small observations is copied, stacked and stored by one operation, and bytes
    stay bytes. To carry something more, add a column with `plus`.
    """

    def __init__(self, **columns: Column) -> None:
        self.columns = columns
        self.info: Mapping[InfoKey, tuple[int, ...]] = {}  # what lies in the column "info"
        self._widths: dict[torch.dtype, int] = {}
        self._places: dict[str, tuple[int, int, int]] = {}  # which tensor, the start, the size
        for name, (shape, _, stored_as) in columns.items():
            start, size = self._widths.setdefault(stored_as, 0), math.prod(shape)
            self._places[name] = list(self._widths).index(stored_as), start, size
            self._widths[stored_as] += size

    @classmethod
    def of_steps(
        cls, obs: Column, action: Column, info: Mapping[InfoKey, tuple[int, ...]] | None = None
    ) -> "Layout":
        """What playing gives: the fields of a `Transition`, as the env and the policy gave them."""
        flag = Column(dtype=torch.bool)
        columns = {"obs": obs, "action": action, "next_obs": obs, "reward": Column()}
        columns |= {"terminated": flag, "truncated": flag}
        columns |= {"info": Column((sum(map(math.prod, info.values())),))} if info else {}
        layout = cls(**columns)
        layout.info = info or {}
        return layout

    def plus(self, **columns: Column) -> "Layout":
        """Without `info`, which is of use only until a step has been paid."""
        return Layout(**{k: x for k, x in self.columns.items() if k != "info"}, **columns)

    def without(self, *names: str) -> "Layout":
        return Layout(**{name: x for name, x in self.columns.items() if name not in names})

    @property
    def step_bytes(self) -> int:
        return sum(dtype.itemsize * width for dtype, width in self._widths.items())

    def zeros(self, *shape: int, device: torch.device | None = None) -> Rows:
        """NumPy's take no memory until they are written, as torch's would."""
        return tuple(
            torch.from_numpy(np.zeros((*shape, width), str(dtype).removeprefix("torch."))).to(
                device
            )
            for dtype, width in self._widths.items()
        )

    def pack(self, **values: Tensor) -> Rows:
        """From a tensor `[..., *shape]` for each column."""
        parts: dict[torch.dtype, list[Tensor]] = {dtype: [] for dtype in self._widths}
        for name, (shape, _, stored_as) in self.columns.items():
            value = values[name].flatten(-len(shape)) if shape else values[name].unsqueeze(-1)
            parts[stored_as].append(value.to(stored_as))
        return tuple(torch.cat(own, -1) for own in parts.values())

    def view(self, rows: Rows, name: str) -> Tensor:
        """A column as it is stored. Writing to it writes to `rows`."""
        (which, start, size), shape = self._places[name], self.columns[name].shape
        if not shape:
            return rows[which].select(-1, start)
        flat = rows[which].narrow(-1, start, size)
        return flat if len(shape) == 1 else flat.unflatten(-1, shape)

    def views(self, rows: Rows) -> dict[str, Tensor]:
        return {name: self.view(rows, name) for name in self.columns}

    def arrays(self, rows: Rows) -> dict[str, Any]:
        """The same as NumPy arrays, which are quicker to fill one number at a time."""
        return {name: view.numpy() for name, view in self.views(rows).items()}

    def read(self, rows: Rows, name: str) -> Tensor:
        return self.view(rows, name).to(self.columns[name].dtype)

    def take(self, rows: Rows, name: str, index: Tensor) -> Tensor:
        """A column of the rows `[N]` at `index`, which may have any shape."""
        taken = self.view(rows, name).index_select(0, index.flatten())
        return taken.unflatten(0, index.shape).to(self.columns[name].dtype)

    def transitions(self, rows: Rows) -> Transition:
        info, start = Info(), 0
        for key, shape in self.info.items():
            values = self.view(rows, "info").narrow(-1, start, size := math.prod(shape))
            info[key], start = values.reshape(values.shape[:-1] + shape), start + size
        obs, action, reward, *rest = (self.read(rows, name) for name in Transition._fields[:-1])
        return Transition(obs, action, reward, rest[0], rest[1], rest[2], info)

    def ended(self, rows: Rows) -> Tensor:
        """Which of these steps end their episode."""
        return self.view(rows, "terminated").logical_or(self.view(rows, "truncated"))
