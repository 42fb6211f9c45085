"""Proximal policy optimisation (Schulman et al. 2017)."""

from typing import Any, Literal

from torch import Tensor

from rl_lightning.algorithms.a2c import A2C, Samples
from rl_lightning.core.settings import Count, Fraction, Natural, Positive
from rl_lightning.functional import clipped_surrogate
from rl_lightning.types import EnvLike


class PPO(A2C):
    """A2C that reuses each rollout many times, and gains nothing by straying far from it."""

    for_large_images = A2C.for_large_images | {"epochs": 4, "minibatches": 4, "gamma": 0.99}

    def __init__(
        self,
        env: EnvLike,
        *,
        clip: Positive = 0.2,
        normalize_advantage: bool = True,
        gamma: Fraction = 0.995,
        gae_lambda: Literal["auto"] | Fraction = "auto",
        num_envs: Count = 8,
        rollout_steps: Count = 128,
        epochs: Count = 10,
        minibatches: Count = 8,
        eval_every: Natural = 10_000,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            clip: How far an action's probability ratio may move from 1 and still gain.
            normalize_advantage: Standardise the advantages of each minibatch.
        """
        super().__init__(
            env,
            gamma=gamma,
            gae_lambda=gae_lambda,
            num_envs=num_envs,
            rollout_steps=rollout_steps,
            epochs=epochs,
            minibatches=minibatches,
            eval_every=eval_every,
            **kwargs,
        )
        self.clip, self.normalize_advantage = clip, normalize_advantage

    def policy_loss(self, log_prob: Tensor, batch: Samples) -> tuple[Tensor, dict[str, Tensor]]:
        advantage = batch.advantage
        if self.normalize_advantage and len(advantage) > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        log_ratio = log_prob - batch.log_prob
        ratio = log_ratio.exp()
        return -clipped_surrogate(ratio, advantage, self.clip).mean(), {
            "kl": (ratio - 1 - log_ratio).mean(),
            "clip_fraction": ((ratio - 1).abs() > self.clip).float().mean(),
        }
