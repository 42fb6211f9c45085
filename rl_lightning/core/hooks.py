"""What an algorithm states: its settings, and hooks that give the maths once, for one agent."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import gymnasium as gym
import torch
from lightning import LightningModule
from torch import Tensor, nn

from rl_lightning import networks, rewards
from rl_lightning.core.settings import (
    Count,
    Fraction,
    Natural,
    Number,
    Positive,
    Within,
)
from rl_lightning.core.stored import NotStored
from rl_lightning.envs.actions import Actions, native
from rl_lightning.envs.spaces import ObservationScaling
from rl_lightning.envs.task import Task
from rl_lightning.functional import Schedule
from rl_lightning.training.learner import Objective, Periodic
from rl_lightning.types import EnvLike, Loss, UsageError

DEFAULT_STEPS = 100_000
Seeds = Annotated[int, Within("a whole number from 1 to 65,536", 1, 2**16)]


class Hooks(LightningModule):
    task: Task
    actions: Actions

    def __init__(
        self,
        env: EnvLike,
        *,
        reward: rewards.RewardLike = "env",
        total_steps: Count | None = None,
        total_episodes: Count | None = None,
        seed: Natural = 0,
        seeds: Seeds = 1,
        num_envs: Seeds = 1,
        hidden_sizes: Sequence[Count] = (64, 64),
        activation: networks.Activation = "relu",
        layer_norm: bool = False,
        init: networks.Init = "torch",
        network: networks.Network | None = None,
        lr: Positive = 1e-3,
        lr_decay_steps: Count | None = None,
        lr_final_factor: Fraction = 0.0,
        optimizer: Callable[..., torch.optim.Optimizer] | None = None,
        max_grad_norm: Positive | None = None,
        gamma: Fraction = 0.99,
        obs_scale: Literal["auto", "bounds"] | Sequence[Positive] | None = "auto",
        obs_centre: Sequence[Number] | None = None,
        eval_every: Natural = 5_000,
        eval_episodes: Count = 10,
        max_episode_steps: Count | None = None,
        env_kwargs: dict[str, Any] | None = None,
        env_workers: Natural = 0,
        tensor_env: Literal["auto"] | bool = "auto",
        compile: Literal["auto"] | bool = "auto",
        check_finite: bool = True,
    ) -> None:
        """
        Args:
            env: A Gymnasium id, or file.py:make_env.
            reward: What to learn from, such as "env + 0.5*swing_up" or "my_rewards.py:name".
            total_steps: The budget in env steps a seed; 100,000 if there is no other.
            total_episodes: The budget in episodes a seed.
            seed: The first seed.
            seeds: How many independent agents to train as one batch.
            num_envs: Envs for each seed.
            hidden_sizes: The widths of each network's hidden layers.
            activation: The hidden layers' activation.
            layer_norm: Normalise each hidden layer.
            init: How weights start.
            network: Your own `(inputs, outputs) -> nn.Module`, in place of the MLP.
            lr: The learning rate.
            lr_decay_steps: Lower the learning rate linearly over this many env steps.
            lr_final_factor: The fraction of lr at which that decay ends.
            optimizer: Your own `(parameters, lr=...) -> Optimizer`, in place of Adam.
            max_grad_norm: Clip each seed's gradient to this norm.
            gamma: The discount.
            obs_scale: Divide observations by these. "bounds" maps each bounded one to [-1, 1];
                "auto" does so only for those whose range is under 1 or reaches past 32.
            obs_centre: Subtract these from observations first.
            eval_every: Env steps between greedy evaluations; 0 for never.
            eval_episodes: Episodes in each evaluation.
            max_episode_steps: The time limit; the env's own by default.
            env_kwargs: Arguments for the env's constructor.
            env_workers: Step training envs in this many subprocesses.
            tensor_env: Train on the env's tensor version, if it has one.
            compile: Compile the hooks; "auto" does if the run is long enough to repay it.
            check_finite: Stop at a NaN or an infinity.
        """
        super().__init__()
        self.automatic_optimization = False
        if total_steps is None and total_episodes is None:
            total_steps = DEFAULT_STEPS
        self.total_steps, self.total_episodes = total_steps, total_episodes
        self.seed, self.seeds, self.num_envs, self.gamma = seed, seeds, num_envs, gamma
        self.hidden_sizes, self.activation = hidden_sizes, activation
        self.layer_norm, self.init = layer_norm, init
        self._make_network, self._make_optimizer = network, optimizer
        self.lr, self.lr_decay_steps, self.lr_final_factor = lr, lr_decay_steps, lr_final_factor
        self.max_grad_norm, self.check_finite = max_grad_norm, check_finite
        self.eval_every, self.eval_episodes = eval_every, eval_episodes
        self.env_workers, self.tensor_env, self.compile_mode = env_workers, tensor_env, compile
        self.schedules: dict[str, Schedule] = {}

        if not hasattr(self, "task"):  # a checkpoint or a population has supplied it
            self.task = Task.of(env, env_kwargs, max_episode_steps)
        self.obs_size = self.task.obs_size
        self.obs_scaling = ObservationScaling(self.task.observation_space, obs_scale, obs_centre)
        self.reward = reward if isinstance(reward, NotStored) else rewards.resolve(reward)
        if isinstance(network, nn.Module):
            raise UsageError(
                "network must make a new module each time: lambda inputs, outputs: ..."
            )
        if tensor_env is True and self.task.source and (env_workers or not self.task.physics):
            raise UsageError("tensor_env needs an unmodified classic control id and no env_workers")
        if env_workers > seeds * num_envs:
            raise UsageError(f"env_workers is {env_workers}, but there are {seeds * num_envs} envs")
        if lr_final_factor and not lr_decay_steps:
            raise UsageError("lr_final_factor has no effect without lr_decay_steps")

    # The hooks. They see one agent's batch: no axis for seeds, and observations flat and scaled.

    def build_actions(self, space: gym.Space) -> Actions:
        """What kind of action the policy chooses. It becomes `self.actions`."""
        return native(space)

    def build_networks(self) -> None:
        """Make the networks, as attributes. Runs after `__init__` has finished, once a seed."""
        raise NotImplementedError(f"{type(self).__name__} must define build_networks")

    def act(self, obs: Tensor, explore: bool) -> Tensor:
        """Choose actions for `obs` `[B, D]`: to learn from if `explore`, else the best known."""
        raise NotImplementedError(f"{type(self).__name__} must define act")

    def loss(self, batch: Any) -> Loss:
        """What to minimise, alone or with a dict of metrics to log."""
        raise NotImplementedError(f"{type(self).__name__} must define loss")

    def objectives(self) -> list[Objective]:
        """The steps of one update, in order. By default one: `loss`, moving every weight."""
        return [Objective(self.loss, [self])]

    def after_update(self) -> None:
        """Work to do, without gradients, each time the last objective has taken its step."""

    def periodic(self) -> list[Periodic]:
        """Work to do, without gradients, every so many env steps."""
        return []

    def action_scores(self, obs: Tensor) -> tuple[str, Tensor]:
        """What `PlotProbabilities` draws: an axis label, and values `[B, actions]`."""
        return "Action", self.actions(self.act(obs, explore=False)).reshape(len(obs), -1)

    def configure_optimizers(self) -> Any:
        """As in Lightning. A scheduler returned here is stepped once for each env step."""
        parameters = [p for p in self.parameters() if p.requires_grad]
        if make := self._make_optimizer:
            return make(parameters, lr=self.lr)
        return torch.optim.Adam(parameters, lr=self.lr, fused=True)

    def memory_needed(self) -> tuple[int, str]:
        """How many transitions a seed holds at once, and the settings that make it so many."""
        return 0, ""

    # For use in hooks.

    def mlp(self, inputs: int, outputs: int, output_gain: float = 1.0) -> nn.Module:
        """A new network, as the settings describe it."""
        if make := self._make_network:
            return make(inputs, outputs)
        shape = (self.hidden_sizes, self.activation, self.layer_norm, self.init)
        return networks.mlp(inputs, outputs, *shape, output_gain)

    def add_schedule(self, name: str, schedule: Schedule) -> None:
        """Make `self.<name>` a tensor that follows `schedule(env_steps)`, block by block."""
        self.schedules[name] = schedule
        self.register_buffer(name, torch.tensor(float(schedule(0))), persistent=False)
