"""The Monte Carlo policy gradient (Williams 1992)."""

from typing import Any, NamedTuple

from torch import Tensor

from rl_lightning.core.on_policy import Episodic
from rl_lightning.core.settings import NonNegative, Positive
from rl_lightning.data.pay import Pay
from rl_lightning.functional import discounted_returns, standardize
from rl_lightning.rewards import Reward
from rl_lightning.types import EnvLike, Loss, Rollout


class Steps(NamedTuple):
    obs: Tensor
    action: Tensor
    returns: Tensor
    valid: Tensor  # False on the padding after an episode's end


class REINFORCE(Episodic):
    """Raise the log-probability of each action in proportion to the return that followed it."""

    def __init__(
        self,
        env: EnvLike,
        *,
        baseline: bool = True,
        normalize_returns: bool = False,
        entropy_weight: NonNegative = 0.0,
        lr: Positive = 3e-3,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            baseline: Subtract a learnt state value from each return, which lowers the variance.
            normalize_returns: Standardise returns within each episode. That also erases how
                good the episode was as a whole, so a one-step task can't be learnt with it.
            entropy_weight: The bonus for keeping the policy random.
        """
        super().__init__(env, lr=lr, **kwargs)
        self.baseline, self.normalize_returns = baseline, normalize_returns
        self.entropy_weight = entropy_weight

    def build_networks(self) -> None:
        super().build_networks()
        if self.baseline:
            self.critic = self.mlp(self.obs_size, 1)

    def build_pay(self, reward: Reward) -> Pay:
        # Standardising an episode's returns would keep its potentials from cancelling.
        pay = super().build_pay(reward)
        return pay.without_potentials() if self.normalize_returns else pay

    def prepare(self, rollout: Rollout) -> Steps:
        done = rollout.terminated | rollout.truncated
        returns = discounted_returns(rollout.reward, done, self.gamma)
        if self.normalize_returns:
            returns = standardize(returns, rollout.valid)
        return Steps(rollout.obs, rollout.action, returns, rollout.valid)

    def loss(self, batch: Steps) -> Loss:
        policy = self.actor(batch.obs)
        entropy = policy.entropy()
        advantage = batch.returns
        if self.baseline:
            advantage = batch.returns - self.critic(batch.obs).squeeze(-1)
        each_step = (
            -policy.log_prob(batch.action) * advantage.detach() - self.entropy_weight * entropy
        )
        if self.baseline:
            each_step = each_step + 0.5 * advantage.square()
        loss = (each_step * batch.valid).sum() / self.num_envs  # the sum over an episode
        return loss, {"entropy": (entropy * batch.valid).sum() / batch.valid.sum()}
