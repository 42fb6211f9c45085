"""Taking observations and rewards out of the user's units, by fixed or by measured scales.

What is measured has no absolute epsilon, threshold or starting value, so a power of two in the
user's units changes no bit of what comes out. Buffers are `[1, D]`: with an axis for the batch,
those of several seeds broadcast too.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from rl_lightning.encoders import Image, between
from rl_lightning.envs import spaces
from rl_lightning.types import Batch, Rollout, UsageError

CLIP = 10.0  # scaled observations lie within this
REWARD = 0.1  # so values are up to about 10, which a new network soon reaches
RARE = 3.0  # the scaled size of a number that seldom moves, when it does
MOST_MEASURED = 2**21  # numbers of each seed in a block; past that, steps are skipped
MOST_PIXELS = 2**15  # the same, of an image


class Scaling(nn.Module):
    """`(values - centre) / scale` as float32, from `[..., B, D]` of any dtype."""

    centre: Tensor
    scale: Tensor
    heard: Tensor  # from 0, for a number that has never moved, to 1

    def __init__(self, centre: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.keep(centre=centre[None], scale=scale[None])

    def keep(self, **buffers: Tensor) -> None:
        for name, start in buffers.items():
            self.register_buffer(name, start)

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.centre) / self.scale).float()

    def measure(self, values: Tensor, valid: Tensor | None) -> None:
        """Take in steps `[T, S, E, D]`, of which `valid` `[T, S, E]` marks the real ones."""

    def weigh_at_most(self, steps: int) -> None:
        """What it has measured so far counts as no more than this."""


class Measured(Scaling):
    """Keeps the sums of the first four powers of each number, over all that it has been shown."""

    count: Tensor
    sums: Tensor

    def __init__(self, centre: Tensor) -> None:
        super().__init__(centre, torch.ones(len(centre)))
        self.keep(count=torch.zeros(1, 1).double(), sums=torch.zeros(4, len(centre)).double())

    def weigh_at_most(self, steps: int) -> None:
        share = (steps / self.count).clamp(max=1)
        self.count *= share
        self.sums *= share

    def _by_seed(self, values: Tensor) -> Tensor:
        return values.transpose(0, 1).reshape(*self.count.shape[:-2], -1, values.shape[-1]).double()

    def _add(self, x: Tensor, valid: Tensor | None) -> tuple[Tensor, ...]:
        """Gives the mean of each power."""
        if valid is None:
            self.count += x.shape[-2]
        else:
            real = self._by_seed(valid[..., None])
            x = torch.where(real > 0, x, 0)
            self.count += real.sum(-2, keepdim=True)
        square = x * x
        self.sums += torch.stack([p.sum(-2) for p in (x, square, square * x, square * square)], -2)
        return (self.sums / self.count).split(1, -2)

    def _set_scale(self, wanted: Tensor, second: Tensor, fourth: Tensor) -> Tensor:
        """To the root of `wanted`, unless a rare value would then be huge. Gives where it is set.

        Of a number that is mostly 0 and now and then x, `fourth / second` is x squared.
        """
        scale = torch.maximum(wanted, fourth / second / RARE**2).sqrt().float()
        known = scale > 0
        self.scale.copy_(torch.where(known, scale, 1))
        return known


class Standardising(Measured):
    """Each number of an observation, by its mean and deviation.

    One that has never moved is 0. Its weights are untrained, so if it first moves at step n, it
    fades in until about step e * n. One-hot and binary numbers are not `free`: they pass as given.
    """

    free: Tensor
    origin: Tensor

    def __init__(self, centre: Tensor, free: Tensor, centring: bool) -> None:
        super().__init__(centre)
        self.keep(free=free[None].float(), heard=1 - free[None].float())
        self.keep(origin=torch.zeros(1, len(centre)).double())
        self.centring = centring

    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values).clamp(-CLIP, CLIP) * self.heard

    def measure(self, values: Tensor, valid: Tensor | None) -> None:
        every = -(-values[:, 0].numel() // MOST_MEASURED)
        x, before = self._by_seed(values[::every]), self.count.clone()
        # Sums about the first value are exactly 0 for a constant, and lose nothing to an offset.
        self.origin.copy_(torch.where(before > 0, self.origin, x[..., :1, :] * self.free))
        x = (x - self.origin) * self.free
        # Of a glitch, only as much counts as a network would see.
        mean, reach = self.sums[..., :1, :] / before, CLIP * self.scale
        x = torch.where(self.heard * self.free > 0, x.clamp(mean - reach, mean + reach), x)
        mean, m2, m3, m4 = self._add(x, valid if valid is None else valid[::every])
        square = mean * mean
        variance = m2 - square
        fourth = m4 - 4 * mean * m3 + square * (6 * m2 - 3 * square)
        moves = self._set_scale(variance, variance, fourth)
        self.heard.copy_((self.heard + moves * (1 - before / self.count)).clamp(max=1))
        if self.centring:
            self.centre.copy_(self.origin + mean)


class WithImages(Scaling):
    """Each colour of an image as one number, wherever it is, and the rest number by number."""

    def __init__(
        self, images: Sequence[Image], colours: Sequence[Scaling], others: Scaling | None, size: int
    ) -> None:
        nn.Module.__init__(self)
        self.images, self.between = images, between(images, size)
        self.colours, self.others = nn.ModuleList(colours), others
        self.sizes = [part.stop - part.start for part in self.between]

    def _others(self, values: Tensor) -> Tensor:
        return torch.cat([values[..., part] for part in self.between], -1)

    def forward(self, values: Tensor) -> Tensor:
        others = self.others(self._others(values)).split(self.sizes, -1) if self.others else ()
        parts = list(others[:1])
        own: Any
        for i, (image, own) in enumerate(zip(self.images, self.colours)):
            gain = own.heard / own.scale
            pixels = values.narrow(-1, image.start, image.size).to(torch.float32, copy=True)
            parts += [pixels.mul_(image.spread(gain)).sub_(image.spread(gain * own.centre))]
            parts += others[i + 1 : i + 2]
        return torch.cat(parts, -1) if parts[1:] else parts[0]

    def measure(self, values: Tensor, valid: Tensor | None) -> None:
        if self.others:
            self.others.measure(self._others(values), valid)
        own: Any
        for image, own in zip(self.images, self.colours):
            wanted = max(1, MOST_PIXELS // image.size)
            envs = min(values.shape[2], wanted)
            some = slice(None, None, -(-len(values) * envs // wanted)), slice(None), slice(envs)
            pixels = image.of(values[some]).flatten(2, -2)
            real = (
                valid
                if valid is None
                else valid[some].repeat_interleave(pixels.shape[2] // envs, 2)
            )
            own.measure(pixels, real)

    def weigh_at_most(self, steps: int) -> None:
        if self.others:
            self.others.weigh_at_most(steps)
        own: Any
        for own in self.colours:
            own.weigh_at_most(steps * MOST_PIXELS // 32)


class RewardSize(Measured):
    """By their root mean square, to `REWARD`. A shift would change the task, so there is none."""

    def __init__(self) -> None:
        super().__init__(torch.zeros(1))
        self.keep(heard=torch.zeros(()))

    def measure(self, values: Tensor, valid: Tensor | None) -> None:
        _, second, _, fourth = self._add(self._by_seed(values), valid)
        is_set = self._set_scale(second / REWARD**2, second, fourth).view_as(self.heard)
        self.heard.copy_(torch.maximum(self.heard, is_set))


class Units(NamedTuple):
    """An agent's two scalings."""

    obs: Scaling
    reward: Scaling

    def measure(self, obs: Tensor, paid: Tensor, valid: Tensor | None = None) -> None:
        self.obs.measure(obs, valid)
        self.reward.measure(paid[..., None], valid)

    def scaled[Steps: (Batch, Rollout)](self, steps: Steps) -> Steps:
        """Of a `Batch` or a `Rollout` whose fields are `[..., S, B, ...]`."""
        reward = self.reward(steps.reward[..., None])[..., 0]
        obs, next_obs = self.obs(steps.obs), self.obs(steps.next_obs)
        return steps._replace(obs=obs, reward=reward, next_obs=next_obs)


def of_observations(
    space: Space,
    scale: Literal["auto", "bounds"] | Sequence[float] | None,
    centre: Sequence[float] | None,
    mask_size: int = 0,
    images: Sequence[Image] = (),
    unit_pixels: bool = False,
) -> Scaling:
    """The flags of a mask, which end an observation, pass as they are.

    `unit_pixels` maps bytes to [0, 1] in place of measuring them, as pretrained encoders expect.
    """
    low, high = spaces.bounds(space)
    known = (low > -spaces.UNBOUNDED) & (high < spaces.UNBOUNDED) & (low < high)
    known &= scale == "bounds"
    low, high = np.where(known, low, -1), np.where(known, high, 1)
    values = {
        "centre": (high + low) / 2 if centre is None else np.array(centre),
        "scale": (high - low) / 2 if isinstance(scale, str | None) else np.array(scale),
    }
    for name, value in values.items():
        if value.shape != low.shape:
            raise UsageError(f"obs_{name} needs {len(low)} numbers, one for each observed value")
    padded = {
        name: torch.from_numpy(np.pad(value, (0, mask_size), constant_values=name != "centre"))
        for name, value in values.items()
    }
    is_double = spaces.flat_dtype(space) == np.float64
    middle = padded["centre"].double() if is_double else padded["centre"].float()
    if scale == "auto":
        free = np.pad(spaces.quantities(space), (0, mask_size))
        if not images or centre is not None:
            return Standardising(middle, torch.from_numpy(free), centre is None)
        rest = np.concatenate([np.arange(len(free))[part] for part in between(images, len(free))])
        others = (
            Standardising(middle[rest], torch.from_numpy(free[rest]), True) if len(rest) else None
        )
        return WithImages(images, [_of_colours(x, unit_pixels) for x in images], others, len(free))
    return Scaling(middle, padded["scale"].float())


def of_rewards(scale: Literal["auto"] | float | None) -> Scaling:
    if scale == "auto":
        return RewardSize()
    fixed = Scaling(torch.zeros(1), torch.tensor([scale or 1.0]))
    fixed.register_buffer("heard", torch.ones(()), persistent=False)
    return fixed


def _of_colours(image: Image, is_fixed: bool) -> Scaling:
    zeros, ones = torch.zeros(image.colours), torch.ones(image.colours)
    if not is_fixed:
        return Standardising(zeros, ones, True)
    fixed = Scaling(zeros, 255 * ones if image.is_bytes else ones)
    fixed.keep(heard=ones[None].clone())
    return fixed
