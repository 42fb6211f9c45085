"""Keeping eager code on a GPU to the kernels that torch ships built."""

import contextlib

import torch


def only(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Inside, no batched product needs a C compiler.

    From 2.13 torch sends those with an inner size of 1, which a population's backward pass makes,
    to a Triton kernel that it compiles on first use, and has no fallback (pytorch issue 196977).
    """
    overrides = getattr(torch.backends, "python_native", None)
    if device.type != "cuda" or overrides is None:
        return contextlib.nullcontext()
    return overrides.operations_disabled("bmm")
