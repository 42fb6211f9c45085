"""Distributional Q-learning by quantile regression (Dabney et al. 2018)."""

from typing import Any, Literal

from torch import Tensor, nn

from rl_lightning.algorithms.dqn import DQN
from rl_lightning.core.settings import Count
from rl_lightning.functional import quantile_huber, take, td_target
from rl_lightning.networks import Dueling, target_copy
from rl_lightning.types import Batch, EnvLike, Loss


class QRDQN(DQN):
    """`self.q` gives quantiles of each action's return, `[B, quantiles, actions]`."""

    def __init__(
        self,
        env: EnvLike,
        *,
        quantiles: Count = 32,
        error: Literal["huber"] = "huber",
        **kwargs: Any,
    ) -> None:
        """
        Args:
            quantiles: How many evenly spaced quantiles describe a return.
        """
        super().__init__(env, error=error, **kwargs)
        self.quantiles = quantiles

    def build_networks(self) -> None:
        outputs = self.quantiles * (self.num_actions + self.dueling)
        heads = [
            nn.Unflatten(-1, (self.quantiles, -1)),
            Dueling() if self.dueling else nn.Identity(),
        ]
        self.q = nn.Sequential(self.mlp(self.obs_size, outputs), *heads)
        self.q_target = target_copy(self.q)

    def q_values(self, obs: Tensor) -> Tensor:
        return self.q(obs).mean(-2)

    def next_value(self, batch: Batch) -> Tensor:
        """The quantiles of the best next action: `[B, quantiles]`."""
        z_next = self.q_target(batch.next_obs)
        q_next = self.q_values(batch.next_obs) if self.double_q else z_next.mean(-2)
        return self._of_action(z_next, q_next.argmax(-1))

    def loss(self, batch: Batch) -> Loss:
        with self.as_target():
            step = (x.unsqueeze(-1) for x in (batch.reward, batch.discount, batch.terminated))
            reward, discount, terminated = step
            target = td_target(reward, discount, terminated, self.next_value(batch))
        z = self._of_action(self.q(batch.obs), batch.action)
        penalty = quantile_huber(z, target)
        return (batch.weight * penalty).mean(), {"q": z.mean(), "priority": penalty}

    def _of_action(self, z: Tensor, action: Tensor) -> Tensor:
        return take(z, action.unsqueeze(-1).expand(-1, self.quantiles))
