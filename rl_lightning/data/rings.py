"""Rings of steps `[S, N]`: writing to them, and saving and loading them without a second copy."""

import torch
from torch import Tensor

from rl_lightning.envs.layout import Layout, Rows

PIECE_BYTES = 2**26

Pieces = list[list[dict[str, Tensor]]]
"""For each seed, runs of its steps, with the columns by name."""


def write(rows: Rows, added: Tensor | int, new: Rows) -> Tensor:
    """Put steps `[T, S, E]` after the `added` earlier ones. Gives their places `[T * E]`."""
    steps, _, envs = new[0].shape[:3]
    places = (added + torch.arange(steps * envs, device=rows[0].device)) % rows[0].shape[1]
    for ring, own in zip(rows, new):
        ring[:, places] = own.transpose(0, 1).flatten(1, 2)
    return places


def split(layout: Layout, rows: Rows, filled: int) -> Pieces:
    size = max(1, PIECE_BYTES // layout.step_bytes)
    # A slice is saved with the whole of its storage; through NumPy it gets one of its own.
    return [
        [
            layout.views(tuple(torch.from_numpy(x.numpy()) for x in piece))
            for piece in zip(*(x.split(size) for x in own))
        ]
        for own in zip(*(ring[:, :filled].cpu() for ring in rows))
    ]


def join(layout: Layout, rows: Rows, saved: Pieces) -> None:
    """It empties `saved`, so that each piece is freed as soon as it has been copied."""
    columns = layout.views(rows)
    for member, pieces in enumerate(saved):
        end = 0
        while pieces:
            start, end = end, end + len(pieces[0][next(iter(columns))])
            for name, column in columns.items():
                column[member, start:end] = pieces[0][name].view(-1, *column.shape[2:])
            del pieces[0]
