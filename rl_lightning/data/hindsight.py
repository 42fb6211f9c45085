"""Replaying steps as if what they later achieved had been the goal (Andrychowicz et al. 2017)."""

import torch
from torch import Tensor

from rl_lightning.data import carried
from rl_lightning.data.pay import Pay, as_rewards_see
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.goals import REWARD, TERMINATED, Goals
from rl_lightning.envs.task import Task
from rl_lightning.rewards import Reward
from rl_lightning.types import Transition, UsageError, map_tensors

SHARE = 0.8  # of the samples get a new goal
BORDERLINE = 2, 1e-4  # so many steps, and this share of them, may be paid otherwise by rounding


def require_repayable(task: Task, actions: Actions, reward: Reward) -> None:
    reads = carried.fitted_to(task, actions, reward)
    if reads.wanted or len(reads.info) > 1:
        raise UsageError(
            f"hindsight can't pay {reward} for another goal, as it reads the env's info; work "
            "that term out from t.obs, t.action and t.next_obs"
        )


class Hindsight:
    """Without `compute_terminated`, each seed finds out whether a goal ends an episode."""

    def __init__(
        self, task: Task, actions: Actions, pay: Pay, seeds: int, device: torch.device
    ) -> None:
        require_repayable(task, actions, pay.reward)
        self.goals, self.space = Goals(task), task.observation_space
        self.actions, self.pay = actions, pay
        self.arrivals = torch.zeros(2, seeds, 1, device=device)  # all, and those that terminated
        self.checked = self.mispaid = 0

    def _ask(self, name: str, next_obs: Tensor) -> Tensor:
        goals = self.goals
        return goals.compute(name, next_obs[..., goals.achieved], next_obs[..., goals.desired])

    def _has_arrived(self, t: Transition) -> Tensor:
        """Is it paid as much as being exactly at the goal would be?"""
        goal = t.next_obs[..., self.goals.desired]
        return t.reward >= self.goals.compute(REWARD, goal, goal)

    def watch(self, t: Transition) -> None:
        """Take in steps `[T, S, E]` as they were played."""
        computed = self._ask(REWARD, t.next_obs)
        is_off = (computed - t.reward).abs() > 1e-3 * t.reward.abs().max()
        self.checked, self.mispaid = self.checked + is_off.numel(), self.mispaid + int(is_off.sum())
        if self.mispaid > BORDERLINE[0] + BORDERLINE[1] * self.checked:
            raise UsageError(
                f"{self.goals.name} paid {t.reward[is_off][0]:g} for a step, but its {REWARD} "
                f"gives {computed[is_off][0]:g} for the goals that it showed. For hindsight they "
                "must agree: take off any wrapper that changes rewards or goals"
            )
        if not self.goals.methods[TERMINATED]:
            arrived = self._has_arrived(t._replace(reward=computed))
            self.arrivals += torch.stack([arrived, arrived & t.terminated]).sum((1, 3))[..., None]

    def relabel(self, t: Transition, paid: Tensor, future: Tensor) -> tuple[Transition, Tensor]:
        """Of runs of steps `[n, U, S, B]`. `future` is a later observation of each."""
        goals, is_new = self.goals, torch.rand(paid.shape[1:], device=paid.device) < SHARE
        ends_there = self.arrivals[1] > self.arrivals[0] / 2
        had_arrived = self._has_arrived(t) if ends_there.any() else ends_there
        for obs in (t.obs, t.next_obs):
            own = obs[..., goals.desired]
            own.copy_(torch.where(is_new[..., None], future[..., goals.achieved], own))
        new = t._replace(reward=self._ask(REWARD, t.next_obs))
        if goals.methods[TERMINATED]:
            terminated = self._ask(TERMINATED, t.next_obs) > 0
        else:
            arrives = self._has_arrived(new) if ends_there.any() else ends_there
            terminated = torch.where(
                ends_there, arrives | t.terminated & ~had_arrived, t.terminated
            )
        terminated = torch.where(is_new, terminated, t.terminated)
        new = new._replace(
            terminated=terminated, truncated=t.truncated | t.terminated & ~terminated
        )
        steps = map_tensors(lambda x: x.flatten(0, 1), new)
        shares = self.pay.shares(
            as_rewards_see(steps, self.space, self.actions), steps.reward.shape
        )
        return new, torch.where(is_new, self.pay.learnt(shares).view_as(paid), paid)
