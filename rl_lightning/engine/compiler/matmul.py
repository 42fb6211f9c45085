"""Small matrix products, spelled out as sums so that the compiler writes their loops itself."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

Store = Callable[[Tensor, Sequence[int]], Tensor]
"""Has a tensor written to memory with strides in this order, in place of being recomputed."""

THIN = 8
TILE = 4
LANES = 16
MAX_COLUMNS, MAX_INNER = 256, 2048  # past these a tile's operands leave the cache
MIN_WORK = 200_000  # multiplications; less doesn't repay a second of compiling


def has_wide_registers() -> bool:
    """AVX-512 has room for a tile's sixteen totals."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def spelled_out(op: Any, args: Sequence[Any], store: Store) -> Callable[..., Tensor] | None:
    """A function of the same arguments to record in place of `op`, if there is a faster one.

    A network's first and last layers, and every layer when it acts for one env, are so thin that
    calling BLAS costs more than their arithmetic.
    """
    if op not in (aten.mm.default, aten.bmm.default, aten.addmm.default):
        return None
    left, right = args[-2:]
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    by_rows, by_columns, as_it_is = (
        _strides(right.shape),
        _strides(right.shape[:-2] + (columns, inner)),
        left.stride(),
    )
    divides = rows % TILE == 0 and columns % (TILE * LANES) == 0
    is_mid_sized = (
        columns <= MAX_COLUMNS and inner <= MAX_INNER and left.numel() * columns >= MIN_WORK
    )

    def product(a: Tensor, b: Tensor) -> Tensor:
        if 0 < inner <= THIN:
            b = store(b, by_rows)
            outer = [a.narrow(-1, k, 1) * b.narrow(-2, k, 1) for k in range(inner)]
            return sum(outer[1:], outer[0])
        # One sum for each index of the thin axis, so that vector instructions run along a long one.
        if 0 < columns <= THIN:
            b = store(b.mT, by_columns).mT
            return torch.cat([_summed(a, column) for column in b.split(1, -1)], -1)
        if 0 < rows <= THIN:
            return torch.cat([_summed(row, b) for row in a.split(1, -2)], -2)
        if divides and is_mid_sized and a.is_cpu and has_wide_registers():
            return _tiled(store(a, as_it_is), store(b, by_rows))
        return a @ b

    # Laid out as the operation's own result, which decides where `randn_like` puts each number.
    if op is aten.addmm.default:
        return lambda bias, a, b: (product(a, b) + bias).contiguous()
    return lambda a, b: product(a, b).contiguous()


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[i + 1 :]) for i in range(len(shape))]


def _summed(a: Tensor, b: Tensor) -> Tensor:
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)


def _tiled(a: Tensor, b: Tensor) -> Tensor:
    """Sixteen sums of one shape. They fuse into one loop, whose totals all stay in registers."""
    rows, columns = a.unflatten(-2, (-1, TILE)).unbind(-2), b.chunk(TILE, -1)
    tiles = [_summed(some_rows, some_columns) for some_rows in rows for some_columns in columns]
    return torch.cat(tiles, -1).view(*a.shape[:-1], -1)
