"""Building an agent from its hooks, and what a built one can do without a Trainer."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rl_lightning import rewards
from rl_lightning.core import assignments, checkpoint, export
from rl_lightning.core.fingerprint import Fingerprint, fingerprint
from rl_lightning.core.hooks import Hooks
from rl_lightning.core.settings import ConstructorCall, checked
from rl_lightning.core.stored import ABSENT, PLAIN, plain
from rl_lightning.data.pay import made_up_steps
from rl_lightning.engine import Engine, Population, RandomStream, population
from rl_lightning.engine.authors import is_users
from rl_lightning.envs.batched import Policy
from rl_lightning.envs.spaces import flattener
from rl_lightning.envs.task import Task
from rl_lightning.training import plan
from rl_lightning.training.evaluation import Evaluator
from rl_lightning.types import UsageError


def _recorded(init: Callable[..., None]) -> Callable[..., None]:
    """Check and note a constructor's arguments. When the outermost one returns, build."""

    @functools.wraps(init)
    def wrapper(self: "Agent", *args: Any, **kwargs: Any) -> None:
        bound = checked(init, args, kwargs)
        is_outermost = "_call" not in vars(self)
        call = vars(self).setdefault("_call", ConstructorCall())
        args, kwargs = bound.args[1:], bound.kwargs
        call.note(bound)
        if not is_outermost:
            return init(self, *args, **kwargs)
        is_copy = "task" in vars(self)
        with RandomStream(call.settings.get("seed", 0), 3):
            init(self, *args, **kwargs)
        del self._call
        self.settings, self.arguments = call.settings, call.arguments
        self._build(is_copy)
        self.assigned, self._watched = {}, frozenset(self.settings)
        return None

    return wrapper


class Agent(Hooks):
    settings: dict[str, Any]  # the arguments of every constructor, with defaults filled in
    arguments: dict[str, Any]  # those of them that this class's own constructor takes
    assigned: dict[str, Any]  # the settings that have been assigned since
    _watched: frozenset[str] = frozenset()  # the settings, once it is built
    steps_trained = 0  # outside a fit
    accept_edits = False  # may it resume a run that was trained with other code?

    __init__ = _recorded(Hooks.__init__)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = _recorded(cls.__init__)  # type: ignore[misc]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_current_fx_name":  # Lightning sets it some twenty times a block
            object.__setattr__(self, name, value)
        elif name in self._watched and assignments.is_setting(value):
            self._assign(name, assignments.admitted(self, name, value, self.fixed_settings()))
        else:
            super().__setattr__(name, value)

    def _assign(self, name: str, value: Any) -> None:
        if name == "reward":
            value = self._tried(rewards.resolve(value))
        elif type(value) in PLAIN or isinstance(value, np.number):
            self.assigned[name] = value if type(value) in PLAIN else value.item()
        super().__setattr__(name, value)

    def reassign(self, settings: dict[str, Any]) -> None:
        """Take on what another copy of this agent was assigned."""
        for name, value in settings.items():
            Agent._assign(self, name, value)

    def fixed_settings(self) -> set[str]:
        """Those that could be assigned at first, and no longer."""
        return set()

    def _tried(self, reward: rewards.Reward) -> rewards.Reward:
        with RandomStream(0):
            reward.check(made_up_steps(self.task, self.actions))
        return reward

    def fingerprint(self) -> Fingerprint:
        """Of the user's code and data behind the reward, the env and the algorithm, as they are."""
        terms = self.reward.weights if isinstance(self.reward, rewards.Reward) else ()
        elsewhere = {"env", "env_kwargs", "reward"}
        objects = [
            x for k, x in self.settings.items() if k not in elsewhere and ABSENT in str(plain(x))
        ]
        classes = [cls for cls in type(self).__mro__ if is_users(cls.__module__)]
        return fingerprint(
            {
                "reward": [x for part in terms for x in (part.function, part.is_potential)],
                "env": self.task.code(),
                "algorithm": classes + objects,
            }
        )

    @functools.cached_property
    def original_code(self) -> Fingerprint:
        """The fingerprint from before any training."""
        return self.fingerprint()

    def _build(self, is_copy: bool) -> None:
        self.actions = self.build_actions(self.task.action_space)
        if isinstance(self.reward, rewards.Reward):
            self._tried(self.reward)
        plan.require_room_for_networks(self)
        if not is_copy:  # which may only be wanted to predict
            plan.require_room_somewhere(self)
        population.build(self, self.build_networks, range(self.seed, self.seed + self.seeds))
        self.eval()

    @classmethod
    def on_task(cls, task: Task, arguments: dict[str, Any]) -> Self:
        """Construct an agent for a task that is known already, without making its env."""
        agent = cls.__new__(cls)
        vars(agent)["task"] = task
        cls.__init__(agent, **arguments)  # type: ignore[misc]
        return agent

    def remade(self, **changes: Any) -> Self:
        """A new agent with the same settings, or with those `changes` that its class allows."""
        changes["reward"] = self.reward  # its file may have gone
        twin = self.on_task(self.task, {k: changes.get(k, v) for k, v in self.arguments.items()})
        twin.reassign(self.assigned)
        return twin

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: torch.device | str | None = None,
        **arguments: Any,
    ) -> Self:
        """The agent in a checkpoint, on the CPU by default. It never runs code that the file names.

        It predicts as it is. To train it further, give again any of `env`, `reward` and
        `optimizer` that were your own code.
        """
        arguments.pop("weights_only", None)  # it is always on
        agent = checkpoint.rebuild(cls, checkpoint.read(checkpoint_path), arguments)
        return agent.to(map_location or "cpu")

    @property
    def env_steps(self) -> int:
        """Steps so far, for each seed. Where seeds differ, as under REINFORCE, the fewest."""
        return self.steps_trained

    def reach(self, env_steps: int) -> None:
        """Set the step count, and bring every schedule to it."""
        vars(self)["steps_trained"] = env_steps
        for name, schedule in self.schedules.items():
            getattr(self, name).fill_(schedule(env_steps))

    def member(self, index: int, weights: dict[str, Tensor] | None = None) -> Self:
        """A copy, on the CPU, of one seed's agent: as it now stands, or with these `weights`."""
        if not 0 <= index < self.seeds:
            raise IndexError(f"there is no member {index}: the agent has {self.seeds} seed(s)")
        one = self.remade(seeds=1, seed=self.seed + index, env_workers=0)
        weights = weights or self.state_dict()
        one.load_state_dict({k: x[index] if self.seeds > 1 else x for k, x in weights.items()})
        one.reach(self.env_steps)
        return one

    def inputs(self, observations: list[Any]) -> Tensor:
        """Gymnasium observations as hooks see them: `[B, D]`, flat and scaled."""
        flatten = flattener(self.task.observation_space)
        flat = np.array([flatten(obs) for obs in observations], np.float32)
        if flat.shape[1] != self.obs_size:
            raise UsageError(
                f"expected one observation from {self.task.observation_space}, "
                f"but got {flat.shape[1]} numbers"
            )
        return self.obs_scaling(torch.from_numpy(flat).to(self.device))

    @torch.no_grad()
    def predict(self, obs: Any) -> Any:
        """The greedy action for one Gymnasium observation, ready for `env.step`."""
        self._require_one("predict")
        with self.greedy_mode():
            action = self.actions(self.act(self.inputs([obs]), explore=False))
        return self.actions.converter()(action.numpy(force=True)[0])

    def score(self, episodes: int = 100, first_start: int = 0) -> np.ndarray:
        """Greedy true returns `[seeds, episodes]` in real Gymnasium, from seeded resets."""
        policy = self.batched_policy(Population(self, self.seeds), explore=False)
        parts = (self.task, self.seeds, policy, self.actions, Engine(self.device))
        with contextlib.closing(Evaluator(*parts, tensor=False)) as evaluator, self.greedy_mode():
            return evaluator.returns(episodes, first_start).numpy()

    def export(self) -> export.Policy:
        """The greedy policy as a plain `nn.Module`, with scaling and action mapping inside."""
        self._require_one("export")
        return export.export(self.member(0))

    def batched_policy(self, members: Population, explore: bool) -> Policy:
        """Every seed's policy at once, as envs call it."""
        hook = self.behave if explore else self._greedy
        wanted, scale = self.actions.shape, self.obs_scaling.forward

        def policy(obs: Tensor) -> Tensor:
            action = members.call(hook, scale(obs))
            if action.shape != obs.shape[:2] + wanted:
                raise UsageError(
                    f"act must return actions of shape {(obs.shape[1], *wanted)} for "
                    f"{obs.shape[1]} observation(s), not {tuple(action.shape[1:])}"
                )
            return action

        return policy

    def behave(self, obs: Tensor) -> Tensor:
        """The actions that training takes."""
        return self.act(obs, explore=True)

    def _greedy(self, obs: Tensor) -> Tensor:
        return self.act(obs, explore=False)

    @contextlib.contextmanager
    def greedy_mode(self) -> Iterator[None]:
        """Dropout and the like are off inside."""
        in_training = (
            [module for module in self.modules() if module.training] if self.training else []
        )
        for module in in_training:
            module.training = False
        try:
            yield
        finally:
            for module in in_training:
                module.training = True

    def _require_one(self, what: str) -> None:
        if self.seeds > 1:
            raise UsageError(f"this is {self.seeds} agents; choose one with agent.member(i).{what}")
