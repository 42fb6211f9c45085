"""The base of every algorithm: its settings, its hooks, and what a built agent can do."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor, nn

from rl_lightning import networks, rewards, user_code
from rl_lightning.core import (
    assignments,
    attachment,
    checkpoint,
    construction,
    export,
    fingerprint,
    formats,
    masking,
    members,
    playing,
    saving,
    suiting,
)
from rl_lightning.core.copies import copy_of
from rl_lightning.core.fine_tuning import Start
from rl_lightning.core.fingerprint import Fingerprint
from rl_lightning.core.own_values import OwnValues, as_a_hook_sees
from rl_lightning.core.settings import (
    Count,
    Fraction,
    Natural,
    Number,
    Positive,
    Seeds,
    global_seed,
    names_taken,
)
from rl_lightning.core.stored import NotStored
from rl_lightning.data import scaling
from rl_lightning.data.collector import Collector
from rl_lightning.data.datasets import Blocks
from rl_lightning.data.pay import Measures, Pay
from rl_lightning.data.scaling import Units
from rl_lightning.encoders import Encoder, EncoderLike
from rl_lightning.engine import Population, RandomStream, modes, randomness
from rl_lightning.envs.actions import Actions, native
from rl_lightning.envs.batched import Policy
from rl_lightning.envs.images import Images
from rl_lightning.envs.task import Task
from rl_lightning.functional import Schedule
from rl_lightning.training import plan
from rl_lightning.training.evaluation import SELECTION_STARTS
from rl_lightning.training.learner import Maths, Objective, Periodic
from rl_lightning.training.session import Parts, Session
from rl_lightning.types import EnvLike, Loss, UsageError

DEFAULT_STEPS = 100_000


class Algorithm(LightningModule):
    """Subclass `OnPolicy`, `Episodic`, `OffPolicy` or a built-in algorithm, rather than this."""

    task: Task
    actions: Actions
    session: Session  # of the present or latest fit
    settings: dict[str, Any]  # the arguments of every constructor, with defaults filled in
    arguments: dict[str, Any]  # those of them that this class's own constructor takes
    defaults: dict[str, Any]  # the built-in ones that nobody chose
    assigned: dict[str, Any]  # the settings that have been assigned since
    steps_per_block: int  # these three say how much work a run is
    updates_per_step: float
    update_size: int
    expected_steps: int | None = None  # when it is likely to stop, if short of its budget
    fits_alike = 1  # how many fits of its shape share one compilation, as in a search
    accept_edits = False  # may it resume a run that was trained with other code?
    adam_betas = (0.9, 0.999)
    for_large_images: dict[str, Any] = {"hidden_sizes": (512,), "activation": "relu", "lr": 2.5e-4}
    """The defaults for pictures of 64 x 64 and up, in place of the constructors' own."""
    steps_trained = 0
    own_values = OwnValues()  # of the settings that were given as a `PerSeed`
    _make_encoder: EncoderLike | None
    _watched: frozenset[str] = frozenset()  # the settings, once it is built
    _kept_in_eval: Sequence[nn.Module] = ()
    _sensitive: Sequence[nn.Module] = ()

    def __init__(
        self,
        env: EnvLike,
        *,
        reward: rewards.RewardLike = "env",
        true_reward: rewards.RewardLike = "env",
        log_info: Sequence[str] | str = (),
        total_steps: Count | None = None,
        total_episodes: Count | None = None,
        seed: Natural | None = None,
        seeds: Seeds = 1,
        num_envs: Seeds = 1,
        hidden_sizes: Sequence[Count] = (64, 64),
        activation: networks.Activation = "relu",
        layer_norm: bool = False,
        init: networks.Init = "torch",
        network: networks.Network | str | None = None,
        images: Images = "auto",
        encoder: EncoderLike | str | None = None,
        lr: Positive = 1e-3,
        lr_decay_steps: Literal["auto"] | Count | None = "auto",
        lr_final_factor: Fraction = 0.0,
        optimizer: Callable[..., torch.optim.Optimizer] | str | None = None,
        max_grad_norm: Positive | None = None,
        gamma: Fraction = 0.99,
        obs_scale: Literal["auto", "bounds"] | Sequence[Positive] | None = "auto",
        obs_centre: Sequence[Number] | None = None,
        reward_scale: Literal["auto"] | Positive | None = "auto",
        eval_every: Natural = 5_000,
        eval_episodes: Count = 10,
        max_episode_steps: Count | None = None,
        env_kwargs: dict[str, Any] | None = None,
        env_workers: Natural = 0,
        env_copies: Literal["auto"] | bool = "auto",
        action_mask: bool = True,
        tensor_env: Literal["auto"] | bool = "auto",
        compile: Literal["auto"] | bool = "auto",
        check_finite: bool = True,
    ) -> None:
        """
        Args:
            env: A Gymnasium id, file.py:name, or envpool:Id; in Python also an env, a TensorEnv,
                or a class or function that gives one.
            reward: What to learn from, such as "env - 0.1*info.energy" or "my_rewards.py:name".
            true_reward: What the task really is, such as "success". It decides solved and best.
            log_info: Keys of the env's info to make curves of, such as [energy,crashed].
            total_steps: The budget in env steps a seed; 100,000 if there is no other.
            total_episodes: The budget in episodes a seed.
            seed: The first seed; `seed_everything`'s by default, or else 0.
            seeds: How many independent agents to train as one batch.
            num_envs: Envs for each seed.
            hidden_sizes: The widths of each network's hidden layers.
            activation: The hidden layers' activation.
            layer_norm: Normalise each hidden layer.
            init: How weights start.
            network: Your own `(inputs, outputs) -> nn.Module` in place of the MLP, or its
                file.py:name.
            images: Which arrays are images: "auto" takes those of bytes, 8 pixels a side or more.
                Or false, "channels_first" or "channels_last"; for a Dict, by key.
            encoder: Your own module for images `[B, C, H, W]`, a function of `(C, H, W)` that makes
                one, or its file.py:name.
            lr: The learning rate.
            lr_decay_steps: Lower the learning rate linearly over this many env steps; "auto"
                is the budget, or 20,000 if that is more.
            lr_final_factor: The fraction of lr at which that decay ends.
            optimizer: Your own `(parameters, lr=...) -> Optimizer` in place of Adam, or its
                file.py:name.
            max_grad_norm: Clip each seed's gradient to this norm.
            gamma: The discount.
            obs_scale: Divide observations by these. "auto" standardises each number by its
                running mean and deviation; "bounds" maps each bounded one to [-1, 1].
            obs_centre: Subtract these from observations first.
            reward_scale: Divide the rewards that losses see by this; "auto" measures their size.
            eval_every: Env steps between greedy evaluations; 0 for never.
            eval_episodes: Episodes in each evaluation.
            max_episode_steps: The time limit; the env's own by default.
            env_kwargs: Arguments for the env's constructor.
            env_workers: Step training envs in this many subprocesses.
            env_copies: May several copies of the env be open at once? "auto" tries it.
            action_mask: Obey the env's info["action_mask"] or action_masks(), if it has one.
            tensor_env: Train on the env's tensor version, if it has one.
            compile: Compile the hooks; "auto" does if the run is long enough to repay it.
            check_finite: Stop at a NaN or an infinity.
        """
        super().__init__()
        self.automatic_optimization = False
        if total_steps is None and total_episodes is None:
            total_steps = DEFAULT_STEPS
        self.total_steps, self.total_episodes = total_steps, total_episodes
        given = vars(self).get("_given", {})
        self.seed = given.get("seed", global_seed() if seed is None else seed)
        self.seeds, self.num_envs, self.gamma = given.get("seeds", seeds), num_envs, gamma
        self.hidden_sizes, self.activation = hidden_sizes, activation
        self.layer_norm, self.init = layer_norm, init
        self._make_network = user_code.function("network", network)
        vars(self)["_make_encoder"] = user_code.function("encoder", encoder)  # as no submodule
        self._make_optimizer = user_code.function("optimizer", optimizer)
        self.lr, self.lr_decay_steps, self.lr_final_factor = lr, lr_decay_steps, lr_final_factor
        self.max_grad_norm, self.check_finite = max_grad_norm, check_finite
        self.eval_every, self.eval_episodes = eval_every, eval_episodes
        self.env_workers, self.tensor_env, self.compile_mode = env_workers, tensor_env, compile
        self.schedules: dict[str, Schedule] = {}

        task = suiting.task_of(self, env, env_kwargs, max_episode_steps, action_mask, env_copies)
        self.task = task.as_asked(action_mask, env_copies)
        self.obs_size, self.images = self.task.obs_size, images
        self.pictures = suiting.images_of(self.task, images, encoder, network)
        parts = (self.task.mask_size, self.pictures, encoder is not None)
        self.obs_scaling = scaling.of_observations(
            self.task.observation_space, obs_scale, obs_centre, *parts
        )
        self.reward_scaling = scaling.of_rewards(reward_scale)
        self.reward, self.true_reward = (
            x if isinstance(x, NotStored) else rewards.resolve(x) for x in (reward, true_reward)
        )
        self._logged = rewards.text.info_keys(log_info)
        if isinstance(self._make_network, nn.Module):
            raise UsageError(
                "network must make a new module each time: lambda inputs, outputs: ..."
            )
        plan.require_playable(self.task, seeds * num_envs, env_workers, tensor_env)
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
        """Work to do, without gradients, after each update in which the last objective stepped.

        That is the last one of the algorithm that you subclass: adding others doesn't change it.
        """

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
        return torch.optim.Adam(parameters, lr=self.lr, betas=self.adam_betas, fused=True)

    # For use in hooks.

    def mlp(
        self, inputs: int, outputs: int, output_gain: float = 1.0, norm: networks.Norm | None = None
    ) -> nn.Module:
        """A new network, as the settings describe it.

        If it takes an observation, alone or followed by an action, it has an encoder for images.
        """
        more, encoder = inputs - self.obs_size, None
        if self.pictures and more in (0, self.actions.size, sum(self.actions.choices)):
            encoder = Encoder(self.pictures, inputs, self._make_encoder, detached=more > 0)
            inputs = encoder.size
        if make := self._make_network:
            unseen = 0 if more else self.task.mask_size
            network = networks.on_batches(make(inputs - unseen, outputs), unseen)
        else:
            shape = (self.hidden_sizes, self.activation, self.layer_norm, self.init)
            network = networks.mlp(inputs, outputs, *shape, output_gain, norm)
        return nn.Sequential(encoder, network) if encoder else network

    def masked(self, values: Tensor, obs: Tensor) -> Tensor:
        """Values or logits `[B, ..., options]`, with -1e9 where an action mask forbids one.

        `self.q`, `self.q_target` and `self.actor` do this by themselves.
        """
        return masking.masked(values, obs, self.actions)

    def add_schedule(self, name: str, schedule: Schedule) -> None:
        """Make `self.<name>` a tensor that follows `schedule(env_steps)`, block by block."""
        self.schedules[name] = schedule
        self.register_buffer(name, torch.tensor(float(schedule(0))), persistent=False)

    @property
    def budget(self) -> int:
        """In env steps a seed, if every episode ran to its time limit."""
        return plan.most_steps(self.task, self.total_steps, self.total_episodes)

    def as_target(self) -> contextlib.AbstractContextManager[Any]:
        """Inside `with`, there are no gradients and every network is in eval mode."""
        return modes.InEval(self._sensitive)

    # What each kind of algorithm supplies.

    @classmethod
    def suited_defaults(cls, task: Task, is_large: bool, given: dict[str, Any]) -> dict[str, Any]:
        """In place of the constructors' own. `is_large` tells of the task's images."""
        return cls.for_large_images if is_large else {}

    def build_dataset(self, collector: Collector, members: Population) -> Blocks:
        raise NotImplementedError

    def equip(self) -> dict[str, tuple[str, ...]]:
        """Make the parts that start alike for every seed. Gives the settings that shape each."""
        return {"obs_scaling": ("obs_scale", "obs_centre"), "reward_scaling": ("reward_scale",)}

    def build_pay(self, reward: rewards.Reward) -> Pay:
        return Pay(reward, lambda: self.gamma)

    def behave(self, obs: Tensor) -> Tensor:
        """The actions that training takes."""
        return self.act(obs, explore=True)

    def memory_needed(self) -> plan.Memory:
        return plan.Memory()

    def as_they_played(self) -> list[nn.Module]:
        """The networks that stay in eval mode even for a loss that moves them."""
        return []

    def fixed_settings(self) -> set[str]:
        """Those that could be assigned at first, and no longer."""
        return {"reward"} if hasattr(self, "session") else set()

    # Using an agent.

    @property
    def env_steps(self) -> int:
        """Steps so far, for each seed. Where seeds differ, as under REINFORCE, the fewest."""
        return self.steps_trained

    @property
    def units(self) -> Units:
        return Units(self.obs_scaling, self.reward_scaling)

    def predict(self, obs: Any, mask: Any = None, explore: bool = False) -> Any:
        """The action for one Gymnasium observation, ready for `env.step`.

        It is the greedy one or, with `explore`, a draw from the policy that training follows.
        """
        playing.require_mask(self.task.name, self.task.mask_size > 0, mask is not None)
        return playing.choose_one(self, self.task.plain_reader.observation(obs, mask), explore)

    def forward(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        """Greedy actions in the env's units, for a batch of observations in its units."""
        playing.require_mask(self.task.name, self.task.mask_size > 0, mask is not None)
        flat = obs.flatten(1)
        return playing.choose(self, flat if mask is None else torch.cat([flat, mask], -1))

    def score(self, episodes: int = 100, first_start: int = 0) -> np.ndarray:
        """Greedy true returns `[seeds, episodes]` in the real env, from seeded resets."""
        return playing.scores(self, episodes, first_start).returns

    def batched_policy(self, members: Population, explore: bool) -> Policy:
        """Every seed's policy at once, as envs call it."""
        return playing.policy(self, members, explore)

    def member(self, index: int, weights: dict[str, Tensor] | None = None) -> Self:
        """A copy, on the CPU, of one seed's agent: as it now stands, or with these `weights`."""
        if not 0 <= index < self.seeds:
            raise IndexError(f"there is no member {index}: the agent has {self.seeds} seed(s)")
        one = self._copy(index if self.seeds > 1 else None, weights)
        self.own_values.keep_only(one, index)
        assignments.note(one, seeds=1, seed=self.seed + index, env_workers=0)
        if isinstance(self.reward, rewards.Reward) and self.reward.seeds:
            assignments.note(one, reward=self.reward.member(index))
        return one

    def best(self) -> Self:
        """A copy, on the CPU, in which each seed has the weights that evaluated best."""
        return self._copy(None, self.session.best.weights if hasattr(self, "session") else None)

    def _copy(self, index: int | None, weights: dict[str, Tensor] | None) -> Self:
        state, shared = self.__getstate__(), self._given_objects()
        return copy_of(self, state, shared, index, weights).cpu().eval()

    def export(self, path: str | Path | None = None) -> export.Policy:
        """The greedy policy as a plain `nn.Module`, with scaling and action mapping inside.

        Given a `path` that ends in `.onnx`, it writes the same there.
        """
        playing.require_one(self, "export")
        one = self.member(0)
        policy = export.export(one, functools.partial(playing.choose, one), self.task)
        if path is not None:
            export.write_onnx(policy, path)
        return policy

    def train(self, mode: bool = True) -> Self:
        """A part that was in eval mode while the rest trained, such as a target, stays in it."""
        if self.training:
            self._kept_in_eval = [module for module in self.modules() if not module.training]
        super().train(mode)
        modes.put(self._kept_in_eval, False)
        return self

    # Building, and changing settings.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        construction.record_calls(cls, Algorithm)

    @classmethod
    def on_task(cls, task: Task, arguments: dict[str, Any], *args: Any, **given: Any) -> Self:
        """Construct one without making its env. `given` beats what the constructors would set."""
        agent = cls.__new__(cls)
        vars(agent).update(task=task, _given=given)
        cls.__init__(agent, *args, **arguments)
        return agent

    def _constructed(self, call: construction.ConstructorCall) -> None:
        self.settings, self.arguments, self.assigned = call.settings, call.arguments, {}
        self.actions = self.task.masking(self.build_actions(self.task.action_space))
        self.defaults, self.suited, self.equipment = call.defaults, call.suited, self.equip()
        given = vars(self).pop("_given", None)
        if given and given.pop("is_scratch", False):
            return
        numbers = self.obs_size - sum(image.size for image in self.pictures)
        plan.require_room_for_networks(numbers, self.hidden_sizes, self.seeds)
        if given is None:  # a loaded one may only be wanted to predict
            plan.require_room_for_data(self.task, self.memory_needed(), self.seeds)
        self.task = assignments.task_for(self, self.reward)
        own = self.own_values = OwnValues.survey(self, call.per_seed, self._built_with)
        self._adopted = members.build(
            self,
            range(self.seed, self.seed + self.seeds),
            lambda seed: self._constructed_for(seed, own.of_member(seed - self.seed)),
            lambda: ["actions", "_example_input_array", *self.schedules],
            self.equipment,
            lambda member: member._given_objects() + own.holders(member),
            differ=bool(own.settings),
        )
        chosen = {"seed": self.seed} if self.settings["seed"] is None else {}
        assignments.note(self, **chosen | (given or {}))
        own.give_to(self)
        self._sensitive = modes.sensitive(self, itself=False)
        if self.task.mask_size:
            self._obey_masks()
        self._watched = frozenset(self.settings)

    def _obey_masks(self) -> None:
        masking.apply_to_networks(self, self.actions, self.obs_size)
        greedy = playing.policy(self, Population(self, self.seeds), False, corrected=False)
        with RandomStream(0), modes.InEval(list(self.modules())):
            shape = self.seeds, self.obs_size
            masking.require_obeyed(type(self).__name__, greedy, self.actions, shape)

    def _built_with(self, values: dict[str, float]) -> Self:
        with randomness.everywhere(self.seed, 0):
            (one := self._constructed_for(self.seed, values)).build_networks()
        return one

    def _constructed_for(self, seed: int, values: dict[str, float]) -> Self:
        """What the constructors alone make of another seed, and of its `values` of settings."""
        same = {"seed": seed, "reward": self.reward, "true_reward": self.true_reward} | values
        arguments = {name: same.get(name, value) for name, value in self.arguments.items()}
        return self.on_task(
            self.task, arguments, seed=seed, defaults=self.defaults, is_scratch=True
        )

    def _given_objects(self) -> list[Any]:
        """They are the caller's, so seeds and copies share them."""
        return [x for x in self.settings.values() if not isinstance(x, nn.Module | Tensor)]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_current_fx_name":  # Lightning sets it some twenty times a block
            object.__setattr__(self, name, value)
        elif name in self._watched and assignments.is_setting(value):
            assignments.assign(self, name, value)
        else:
            super().__setattr__(name, value)

    @property
    def hparams(self) -> Any:
        return as_a_hook_sees(super().hparams, self._buffers)

    def reach(self, env_steps: int) -> dict[str, Any]:
        """Set the step count and bring every schedule to it. Returns their values."""
        vars(self)["steps_trained"] = env_steps
        values = {name: schedule(env_steps) for name, schedule in self.schedules.items()}
        for name, value in values.items():
            if isinstance(value, list):  # one for each seed
                getattr(self, name).copy_(torch.tensor(value))
            else:
                getattr(self, name).fill_(value)
        return values

    # Checkpoints.

    def fingerprint(self) -> Fingerprint:
        """Of the user's code and data behind the reward, the env and the algorithm, as they are."""
        fetched = {"network": self._make_network, "optimizer": self._make_optimizer}
        fetched |= {} if self._make_encoder is None else {"encoder": self._make_encoder}
        settings = self.settings | {k: x for k, x in fetched.items() if k in self.settings}
        return fingerprint.of_run(self.reward, self.true_reward, self.task, type(self), settings)

    @functools.cached_property
    def original_code(self) -> Fingerprint:
        """The fingerprint from before any training."""
        return self.fingerprint()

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
        agent = saving.agent_in(checkpoint.read(checkpoint_path), cls, arguments)
        return agent.to(map_location or "cpu")

    @classmethod
    def init_from(cls, checkpoint_path: str | Path, env: EnvLike, **arguments: Any) -> Self:
        """A new agent to fine-tune: it has a checkpoint's settings and weights, and explores less.

        The env, the rewards, the budget and the seeds are the new run's own.
        """
        start = Start.read(checkpoint_path)
        agent = cls(env, **start.settings(cls, names_taken(cls), arguments) | arguments)
        start.apply(agent)
        return agent

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        whole = formats.completed(state_dict, self.state_dict(), self._adopted, self.seeds)
        members.reshape(self, whole, self._adopted)
        return super().load_state_dict(whole, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        of_a_fit = ("session", *attachment.WRAPPED)
        return {k: v for k, v in super().__getstate__().items() if k not in of_a_fit}

    # Under a Trainer.

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Trainer | None) -> None:
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is not None:
            attachment.attach(trainer, self)

    def fit_workload(self) -> plan.Workload:
        weights = sum(p.numel() for p in self.parameters() if p.requires_grad)
        return plan.Workload(
            **{name: getattr(self, name) for name in plan.Workload._fields[:-3]},
            losses_per_step=self.updates_per_step * len(self.objectives()),
            arithmetic=weights * self.update_size,
            memory=self.memory_needed(),
        )

    def session_parts(self) -> Parts:
        """What a session is handed."""
        assert isinstance(self.reward, rewards.Reward)
        assert isinstance(self.true_reward, rewards.Reward)
        self._sensitive = modes.sensitive(self, itself=False)
        played = [m for part in self.as_they_played() if self._sensitive for m in part.modules()]
        after = None if type(self).after_update is Algorithm.after_update else self.after_update
        hooks = (self.objectives, self.periodic, after, self._paces())
        return Parts(
            module=self,
            actions=self.actions,
            units=self.units,
            pay=self.build_pay(self.reward),
            measures=Measures(self.true_reward, self._logged),
            policy=self.batched_policy,
            dataset=self.build_dataset,
            maths=Maths(*hooks, self._sensitive, played),
            max_grad_norm=lambda: self.max_grad_norm,
            reach=self.reach,
        )

    def _paces(self) -> Callable[[Any], Loss] | None:
        """The last loss of the first whole algorithm that this one descends from."""
        for cls in reversed([cls for cls in type(self).__mro__ if issubclass(cls, Algorithm)]):
            learns = (cls.loss, cls.objectives) != (Algorithm.loss, Algorithm.objectives)
            if learns and cls.act is not Algorithm.act:
                with contextlib.suppress(AttributeError):  # the subclass has dropped a network
                    return cls.objectives(self)[-1].loss
        return None

    def train_dataloader(self) -> Blocks:
        return self.session.dataset

    def transfer_batch_to_device(self, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if self.trainer.training:
            return batch  # it was made there
        return super().transfer_batch_to_device(batch, *args, **kwargs)

    def training_step(self, block: Any, *_: Any) -> dict[str, Tensor] | None:
        """One block: many updates, since a Lightning step costs several times one of them."""
        assignments.follow_hparams(self)
        loss = self.session.train_on(block)
        return None if loss is None else {"loss": loss}

    # Lightning works out this signature anew for every block, unless it is there already.
    training_step.__signature__ = inspect.signature(training_step)  # type: ignore[attr-defined]

    def val_dataloader(self) -> range:
        return range(1)

    test_dataloader = val_dataloader

    def validation_step(self, batch: Any, *_: Any) -> Tensor:
        """The regular evaluation: true returns `[seeds, eval_episodes]`."""
        return self._judge("eval", batch, self.eval_episodes, SELECTION_STARTS, True)

    def test_step(self, batch: Any, *_: Any) -> Tensor:
        """What `score` gives: true returns `[seeds, 100]`."""
        return self._judge("test", batch, 100, 0, False)

    def _judge(
        self, stage: str, batch: Any, episodes: int, first_start: int, tensor: bool
    ) -> Tensor:
        if not isinstance(batch, int):
            raise UsageError("an agent is judged on episodes that it plays; give no dataloader")
        scores = playing.scores(self, episodes, first_start, tensor)
        returns, successes = map(torch.from_numpy, scores)
        logs = False if self.trainer.state.fn == TrainerFn.FITTING else None  # a fit has its curve
        values = {"return": returns} | ({"success": successes} if self.task.has_success else {})
        for name, x in values.items():
            self.log(f"{stage}/{name}", x.mean(1).quantile(0.5).float(), batch_size=1, logger=logs)
        return returns
