"""Parallel Q-learning with no replay and no target network (Gallici et al. 2024)."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import gymnasium as gym
import torch
from torch import Tensor

from rl_lightning.core.on_policy import OnPolicy
from rl_lightning.core.settings import Count, Fraction, Positive, Within
from rl_lightning.envs import actions
from rl_lightning.functional import lambda_returns, linear_schedule, take
from rl_lightning.types import EnvLike, Loss, Rollout


class Targets(NamedTuple):
    obs: Tensor
    action: Tensor
    returns: Tensor


class PQN(OnPolicy):
    """Regress `Q(s, a)` on fresh Q(lambda) returns. Many envs and LayerNorm keep that stable."""

    epsilon: Tensor
    for_large_images = OnPolicy.for_large_images | {"num_envs": 32, "epochs": 2, "minibatches": 16}

    def __init__(
        self,
        env: EnvLike,
        *,
        action_bins: Annotated[int, Within("a whole number, 2 or more", 2)] | None = None,
        q_lambda: Fraction = 0.65,
        epsilon_start: Fraction = 1.0,
        epsilon_end: Fraction = 0.05,
        epsilon_steps: Literal["auto"] | Count = "auto",
        num_envs: Count = 16,
        rollout_steps: Count = 16,
        epochs: Count = 4,
        minibatches: Count = 2,
        hidden_sizes: Sequence[Count] = (128, 128),
        layer_norm: bool = True,
        max_grad_norm: Positive | None = 10.0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            action_bins: Cut each dimension of a Box into this many actions, end points included.
            q_lambda: 0 trusts the best next Q-value; 1 uses the whole rollout's rewards.
            epsilon_start: The chance of a random action at first.
            epsilon_end: The chance of a random action in the end.
            epsilon_steps: Env steps over which it falls; "auto" is a tenth of the budget.
        """
        kwargs |= {"num_envs": num_envs, "hidden_sizes": hidden_sizes, "layer_norm": layer_norm}
        kwargs |= {"rollout_steps": rollout_steps, "epochs": epochs, "minibatches": minibatches}
        super().__init__(env, max_grad_norm=max_grad_norm, **kwargs)
        self.action_bins, self.q_lambda = action_bins, q_lambda
        steps = max(self.budget // 10, 2_000) if epsilon_steps == "auto" else epsilon_steps
        self.add_schedule("epsilon", linear_schedule(epsilon_start, epsilon_end, steps))

    def build_actions(self, space: gym.Space) -> actions.Actions:
        return actions.enumerated(space, self.action_bins)

    def build_networks(self) -> None:
        self.q = self.mlp(self.obs_size, self.actions.choices[0])

    def act(self, obs: Tensor, explore: bool) -> Tensor:
        greedy = self.q(obs).argmax(-1)
        if not explore:
            return greedy
        paid = self.reward_scaling.heard  # 0 until the first reward: there is nothing to exploit
        explores = paid * torch.rand(greedy.shape, device=obs.device) < self.epsilon
        return torch.where(explores, torch.randint_like(greedy, self.actions.choices[0]), greedy)

    def prepare(self, rollout: Rollout) -> Targets:
        obs, action, reward, next_obs, *ends, _ = rollout
        next_value = self.q(next_obs).amax(-1)
        returns = lambda_returns(reward, next_value, ends[0], ends[1], self.gamma, self.q_lambda)
        return Targets(obs, action, returns)

    def loss(self, batch: Targets) -> Loss:
        q = take(self.q(batch.obs), batch.action)
        return 0.5 * (q - batch.returns).square().mean(), {"q": q}

    def action_scores(self, obs: Tensor) -> tuple[str, Tensor]:
        return "Q-value", self.q(obs) * self.reward_scaling.scale
