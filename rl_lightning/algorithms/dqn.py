"""Deep Q-learning (Mnih et al. 2015)."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import gymnasium as gym
import torch
from torch import Tensor
from torch.nn.functional import huber_loss, mse_loss

from rl_lightning.core.off_policy import OffPolicy
from rl_lightning.core.settings import Count, Fraction, Natural, Rate, Within
from rl_lightning.envs import actions
from rl_lightning.functional import exponential_schedule, linear_schedule, take, td_target
from rl_lightning.networks import Activation, Dueling, followed_by, polyak, target_copy
from rl_lightning.training.learner import Periodic
from rl_lightning.types import Batch, EnvLike, Loss


class DQN(OffPolicy):
    """Regress `Q(s, a)` on `r + gamma * max Q_target(s', .)`, and act epsilon-greedily."""

    epsilon: Tensor
    for_large_images = OffPolicy.for_large_images | {"target_sync": 1_000}

    def __init__(
        self,
        env: EnvLike,
        *,
        action_bins: Annotated[int, Within("a whole number, 2 or more", 2)] | None = None,
        double: bool = True,
        dueling: Literal["auto"] | bool = "auto",
        n_step: Literal["auto"] | Count = "auto",
        error: Literal["huber", "squared"] = "squared",
        target_sync: Natural = 100,
        tau: Rate = 1.0,
        epsilon_start: Fraction = 1.0,
        epsilon_end: Fraction = 0.05,
        epsilon_steps: Literal["auto"] | Count = "auto",
        epsilon_decay: Rate | None = None,
        epsilon_delay: Natural = 0,
        batch_size: Count = 128,
        activation: Activation = "silu",
        hidden_sizes: Sequence[Count] = (128, 128),
        layer_norm: bool = True,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            action_bins: Cut each dimension of a Box into this many actions, end points included.
            double: Choose the next action with the online network (van Hasselt et al. 2016).
            dueling: Learn a state's value and its actions' advantages apart (Wang et al. 2016);
                "auto" does unless you give a `network`.
            error: The penalty on the TD error.
            target_sync: Env steps between syncs of the target network; 0 is the same as none.
            tau: How far the target network moves at a sync; 1 copies.
            epsilon_start: The chance of a random action at first.
            epsilon_end: The chance of a random action in the end.
            epsilon_steps: Env steps over which epsilon falls linearly; "auto" is a 50th of the
                budget, or 2,000 if that is more.
            epsilon_decay: Multiply epsilon by this at each step, in place of a linear fall.
            epsilon_delay: Env steps before epsilon begins to fall.
        """
        kwargs |= {"hidden_sizes": hidden_sizes, "activation": activation, "layer_norm": layer_norm}
        super().__init__(env, n_step=n_step, batch_size=batch_size, **kwargs)
        if dueling == "auto":
            dueling = kwargs.get("network") is None
        if epsilon_steps == "auto":
            epsilon_steps = max(self.budget // 50, 2_000)
        self.action_bins, self.double_q, self.dueling = action_bins, double, dueling
        self.error, self.target_sync, self.tau = error, target_sync, tau
        self.add_schedule(
            "epsilon",
            exponential_schedule(epsilon_start, epsilon_end, epsilon_decay, epsilon_delay)
            if epsilon_decay
            else linear_schedule(epsilon_start, epsilon_end, epsilon_steps, epsilon_delay),
        )

    def build_actions(self, space: gym.Space) -> actions.Actions:
        self.num_actions = (choice := actions.enumerated(space, self.action_bins)).choices[0]
        return choice

    def build_networks(self) -> None:
        self.q = self.mlp(self.obs_size, self.num_actions + self.dueling)
        if self.dueling:
            self.q = followed_by(self.q, Dueling())
        self.q_target = target_copy(self.q)

    def q_values(self, obs: Tensor) -> Tensor:
        """`[B, actions]`."""
        return self.q(obs)

    def act(self, obs: Tensor, explore: bool) -> Tensor:
        greedy = self.q_values(obs).argmax(-1)
        if not explore:
            return greedy
        paid = self.reward_scaling.heard  # 0 until the first reward: there is nothing to exploit
        explores = paid * torch.rand(greedy.shape, device=obs.device) < self.epsilon
        random = self.held(torch.where(explores, torch.randint_like(greedy, self.num_actions), -1))
        return torch.where(random < 0, greedy, random)

    def next_value(self, batch: Batch) -> Tensor:
        """The value to bootstrap from: `[B]`."""
        q_next = self.q_target(batch.next_obs)
        if self.double_q:
            return take(q_next, self.q(batch.next_obs).argmax(-1))
        return q_next.amax(-1)

    def loss(self, batch: Batch) -> Loss:
        with self.as_target():
            target = td_target(
                batch.reward, batch.discount, batch.terminated, self.next_value(batch)
            )
        q = take(self.q(batch.obs), batch.action)
        penalty = (huber_loss if self.error == "huber" else mse_loss)(q, target, reduction="none")
        loss = (penalty * (batch.weight / q.shape[0])).sum()  # the weighted mean
        return loss, {"q": q, "priority": q - target} if self.prioritized else {"q": q}

    def periodic(self) -> list[Periodic]:
        return [Periodic(self.sync_target, self.target_sync)]

    def sync_target(self) -> None:
        polyak(self.q_target, self.q, self.tau)

    def action_scores(self, obs: Tensor) -> tuple[str, Tensor]:
        return "Q-value", self.q_values(obs) * self.reward_scaling.scale
