"""SAC with batch normalisation in place of target networks (Bhatt et al. 2024)."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from rl_lightning.algorithms.sac import SAC
from rl_lightning.core.settings import Count, Positive
from rl_lightning.functional import td_target
from rl_lightning.networks import Activation, BatchRenorm, TwinCritics
from rl_lightning.training.learner import Objective
from rl_lightning.types import Batch, EnvLike, Loss, UsageError


class CrossQ(SAC):
    """The critics see `(s, a)` and `(s', a')` as one batch, so their statistics suit both."""

    adam_betas = (0.5, 0.999)

    def __init__(
        self,
        env: EnvLike,
        *,
        policy_delay: Count = 3,
        lr: Positive = 1e-3,
        hidden_sizes: Sequence[Count] = (256, 256),
        activation: Activation = "relu",
        layer_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            policy_delay: Critic updates for each update of the actor.
        """
        if "tau" in kwargs:
            raise UsageError("CrossQ has no target networks, so it takes no tau")
        kwargs |= {"hidden_sizes": hidden_sizes, "activation": activation, "layer_norm": layer_norm}
        super().__init__(env, lr=lr, tau=1.0, **kwargs)
        self.policy_delay = policy_delay

    def build_networks(self) -> None:
        network = functools.partial(self.mlp, norm=BatchRenorm)
        self.q = TwinCritics(network, self.obs_size, self.actions.size)
        self.actor = network(self.obs_size, 2 * self.actions.size)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(self.initial_alpha)))

    def loss(self, batch: Batch) -> Loss:
        with self.as_target():
            next_action, log_prob = self.policy(batch.next_obs).squashed_sample()
        obs, action = torch.cat([batch.obs, batch.next_obs]), torch.cat([batch.action, next_action])
        q, q_next = self.q(obs, action).chunk(2, -1)  # each [2, B]
        next_value = (q_next.amin(0) - self.log_alpha.exp() * log_prob).detach()
        td_error = q - td_target(batch.reward, batch.discount, batch.terminated, next_value)
        return (batch.weight * td_error.square()).mean(), {"q": q.mean(), "priority": td_error[0]}

    def objectives(self) -> list[Objective]:
        critic, actor = super().objectives()
        return [critic, actor._replace(every=self.policy_delay)]

    def after_update(self) -> None:
        """There is no target network to move."""
