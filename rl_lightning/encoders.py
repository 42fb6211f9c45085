"""From the images in a flat observation to features, by convolutions."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rl_lightning.types import UsageError

EncoderLike = nn.Module | Callable[[tuple[int, int, int]], nn.Module]
"""A module for `[B, channels, height, width]`, or a function of those three that makes one."""

LARGE, SMALL = 64, 12  # pixels along a side

_encoded: list[dict[Any, Tensor]] = []  # for the hook that is running, if any


class Image(NamedTuple):
    """Where a picture, or a stack of them, lies in a flat observation."""

    start: int
    frames: int
    colours: int
    height: int
    width: int
    colours_last: bool
    is_bytes: bool  # or else flags or floats

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.frames * self.colours, self.height, self.width

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def of(self, flat: Tensor) -> Tensor:
        """A view of `[..., D]` as `[..., frames, height, width, colours]`."""
        own, sides = flat.narrow(-1, self.start, self.size), (self.height, self.width)
        if self.colours_last:
            return own.unflatten(-1, (self.frames, *sides, self.colours))
        return own.unflatten(-1, (self.frames, self.colours, *sides)).movedim(-3, -1)

    def spread(self, values: Tensor) -> Tensor:
        """From a number for each colour `[..., colours]` to one for each place `[..., size]`."""
        if self.colours_last:
            return values.tile(self.size // self.colours)
        return values.repeat_interleave(self.height * self.width, -1).tile(self.frames)


def between(images: Sequence[Image], size: int) -> list[slice]:
    """The other numbers of an observation: before each image, and after the last."""
    ends = [0, *(image.start + image.size for image in images)]
    return list(map(slice, ends, [*(image.start for image in images), size]))


def convolutions(shape: tuple[int, int, int]) -> nn.Sequential:
    """Strided layers until the picture is small, and then a 3x3 one. No edge is left unseen.

    For 84x84 that is the network of Mnih et al. (2015), and for 10x10 that of MinAtar.
    """
    channels, *sides = shape
    layers: list[nn.Module] = []
    while max(sides) > SMALL:
        strides: Any = [4 if n >= LARGE and not layers else 2 if n > SMALL else 1 for n in sides]
        kernels: Any = [2 * stride if stride > 1 else 1 for stride in strides]
        padding: Any = [math.ceil(-n % stride / 2) for n, stride in zip(sides, strides)]
        width = 64 if layers else 32
        layers += [nn.Conv2d(channels, width, kernels, strides, padding), nn.ReLU(inplace=True)]
        sides = [(n + 2 * p - k) // s + 1 for n, k, s, p in zip(sides, kernels, strides, padding)]
        channels = width
    kernels = [min(n, 3) for n in sides]
    last = nn.Conv2d(channels, channels if layers else 16, kernels)
    return nn.Sequential(*layers, last, nn.ReLU(inplace=True))


class Encoder(nn.Module):
    """From `[..., inputs]` to `[..., size]`: each image's features, and then the other numbers.

    With `detached`, no gradient reaches the pixels. A critic's would, for nothing, as they come in
    one tensor with the action.
    """

    def __init__(
        self, images: Sequence[Image], inputs: int, own: EncoderLike | None, detached: bool
    ) -> None:
        super().__init__()
        self.images, self.is_built_in, self.detached = tuple(images), own is None, detached
        self.others = [part for part in between(images, inputs) if part.start < part.stop]
        self.networks = nn.ModuleList(_made(own, image.shape) for image in images)
        self.is_shared = False
        try:
            with torch.no_grad():
                self.size = copy.deepcopy(self).eval()(torch.zeros(2, inputs)).shape[-1]
        except RuntimeError as error:
            shapes = " and ".join(str([2, *image.shape]) for image in images)
            raise UsageError(f"encoder can't take images of shape {shapes}: {error}") from error

    def forward(self, flat: Tensor) -> Tensor:
        if not (self.is_shared and _encoded):
            return self._features(flat)
        known = _encoded[-1]
        if (key := (self, flat, torch.is_grad_enabled())) not in known:
            known[key] = self._features(flat)
        return known[key]

    def _features(self, flat: Tensor) -> Tensor:
        rows, parts = flat.reshape(-1, flat.shape[-1]), []
        for image, network in zip(self.images, self.networks):
            pixels = image.of(rows.detach() if self.detached else rows)
            if self.is_built_in:  # convolutions are quickest with the channels last in memory
                pixels = pixels.movedim(1, -2).flatten(-2).contiguous().movedim(-1, 1)
                parts.append(network(pixels).movedim(1, -1).flatten(1))
            else:
                parts.append(network(pixels.movedim(-1, 2).flatten(1, 2).contiguous()).flatten(1))
        parts += [rows[:, part] for part in self.others]
        joined = torch.cat(parts, -1) if parts[1:] else parts[0]
        return joined.reshape(*flat.shape[:-1], joined.shape[-1])


def _made(own: EncoderLike | None, shape: tuple[int, int, int]) -> nn.Module:
    made = copy.deepcopy(own) if isinstance(own, nn.Module) else (own or convolutions)(shape)
    if not isinstance(made, nn.Module):
        raise UsageError(f"encoder must be, or return, an nn.Module, not {made!r:.60}")
    return made


def share_encoder(first: nn.Module, second: nn.Module) -> None:
    """If `first` has an encoder, it becomes `second`'s too, and runs once for both in a hook."""
    for shared in [part for part in first.modules() if isinstance(part, Encoder)][:1]:
        for name in [name for name, part in second.named_modules() if isinstance(part, Encoder)]:
            second.set_submodule(name, shared)
            shared.is_shared = True


def encoding_once[T](hook: Callable[[Any], T], batch: Any) -> T:
    """Call a hook, during which a shared encoder remembers what it has made of a tensor."""
    _encoded.append({})
    try:
        return hook(batch)
    finally:
        _encoded.pop()
