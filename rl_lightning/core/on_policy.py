"""The bases of algorithms that learn from what the current policy has just played."""

import functools
from typing import Any

from torch import Tensor, nn

from rl_lightning.core.algorithm import Algorithm
from rl_lightning.core.settings import Count
from rl_lightning.data.collector import Collector
from rl_lightning.data.datasets import EpisodeDataset, RolloutDataset
from rl_lightning.data.pay import Pay
from rl_lightning.distributions import Categorical, MultiCategorical
from rl_lightning.encoders import encoding_once
from rl_lightning.engine import Population, modes
from rl_lightning.networks import CategoricalPolicy, GaussianPolicy
from rl_lightning.rewards import Reward
from rl_lightning.training.plan import Memory
from rl_lightning.types import EnvLike, Rollout, UsageError


class PolicyGradient(Algorithm):
    """A stochastic policy, `self.actor`, which gives a distribution for a batch of observations."""

    actor: nn.Module

    def build_networks(self) -> None:
        actions = self.actions
        # Small outputs start the policy close to uniform.
        network = self.mlp(self.obs_size, sum(actions.choices) or actions.size, output_gain=0.01)
        if actions.continuous:
            self.actor = GaussianPolicy(network, actions.size, getattr(self, "initial_std", 1.0))
        else:
            self.actor = CategoricalPolicy(network, actions.choices if actions.shape else None)

    def act(self, obs: Tensor, explore: bool) -> Tensor:
        policy = self.actor(obs)
        return policy.sample() if explore else policy.mode()

    def prepare(self, rollout: Rollout) -> Any:
        """What `loss` needs, as a NamedTuple of tensors `[T, E, ...]`. Runs without gradients.

        `loss` receives minibatches `[B, ...]` of the same tuple.
        """
        return rollout

    def action_scores(self, obs: Tensor) -> tuple[str, Tensor]:
        policy = self.actor(obs) if hasattr(self, "actor") else None
        if isinstance(policy, Categorical | MultiCategorical):
            return "Probability", policy.probabilities()
        return super().action_scores(obs)

    def as_they_played(self) -> list[nn.Module]:
        """The gradient must be of the policy that played: with no dropout or batch statistics."""
        return [self.actor] if hasattr(self, "actor") else []

    def _for_dataset(
        self, collector: Collector, members: Population, steps: int
    ) -> tuple[Any, ...]:
        prepare = functools.partial(members.call, functools.partial(encoding_once, self.prepare))

        def watch(obs: Tensor) -> None:
            trained = [p for p in self.parameters() if p.requires_grad]
            with modes.InEval(modes.unmoved(self._sensitive, trained)):
                members.call(self._move_statistics, obs)

        has_statistics = self._sensitive and any(list(n.buffers()) for n in self.as_they_played())
        return collector, self.units, steps, prepare, watch if has_statistics else None

    def _move_statistics(self, obs: Tensor) -> None:
        """So BatchNorm follows the data between blocks, as it can't within one."""
        for network in self.as_they_played():
            network(obs)


class Episodic(PolicyGradient):
    """One update for each batch of whole episodes, one from each env."""

    @property
    def updates_per_step(self) -> float:  # type: ignore[override]
        return 1 / self.update_size

    @property
    def update_size(self) -> int:  # type: ignore[override]
        return self.num_envs * max(1, min(self.task.time_limit, 1_000) // 2)

    def build_pay(self, reward: Reward) -> Pay:
        return Pay(reward, lambda: self.gamma, bootstraps=False)

    @property
    def steps_per_block(self) -> int:  # type: ignore[override]
        return self.num_envs * self.task.time_limit  # at most

    def as_they_played(self) -> list[nn.Module]:
        """The critic too, or its statistics would take in the padding after each episode."""
        return super().as_they_played() + ([self.critic] if hasattr(self, "critic") else [])  # type: ignore[list-item]

    def memory_needed(self) -> Memory:
        return Memory(0, 4 * self.update_size, f"num_envs {self.num_envs:,}")

    def build_dataset(self, collector: Collector, members: Population) -> EpisodeDataset:
        return EpisodeDataset(*self._for_dataset(collector, members, 1))


class OnPolicy(PolicyGradient):
    """Several passes over each rollout of a fixed length."""

    for_large_images = Algorithm.for_large_images | {"eval_every": 50_000}

    def __init__(
        self,
        env: EnvLike,
        *,
        rollout_steps: Count = 128,
        epochs: Count = 1,
        minibatches: Count = 1,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            rollout_steps: Steps that each env plays between bouts of updates.
            epochs: Passes over each rollout.
            minibatches: Updates in each pass.
        """
        super().__init__(env, **kwargs)
        if self.task.sole and not self.env_workers:  # one long rollout, so that no step waits
            rollout_steps, self.num_envs = rollout_steps * self.num_envs, 1
        self.rollout_steps, self.epochs, self.minibatches = rollout_steps, epochs, minibatches
        self.steps_per_block = rollout_steps * self.num_envs
        if self.steps_per_block % minibatches:
            raise UsageError(
                f"minibatches ({minibatches}) must divide rollout_steps x num_envs "
                f"({self.steps_per_block})"
            )
        self.updates_per_step = epochs * minibatches / self.steps_per_block
        self.update_size = self.steps_per_block // minibatches

    def memory_needed(self) -> Memory:
        what = f"rollout_steps {self.rollout_steps:,} x num_envs {self.num_envs:,}"
        return Memory(0, (3 + self.epochs) * self.steps_per_block, what)

    def build_dataset(self, collector: Collector, members: Population) -> RolloutDataset:
        common = self._for_dataset(collector, members, self.steps_per_block)
        return RolloutDataset(*common, epochs=self.epochs, minibatches=self.minibatches)
