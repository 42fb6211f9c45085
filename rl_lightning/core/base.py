"""The base of every algorithm: an agent that a stock `Trainer` can fit, save and resume."""

import inspect
from typing import Any, Self

from lightning import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from rl_lightning.core import checkpoint, fingerprint, trainer_options
from rl_lightning.core.agent import Agent
from rl_lightning.core.stored import NotStored
from rl_lightning.data.collector import Collector
from rl_lightning.data.datasets import Blocks
from rl_lightning.data.pay import Pay
from rl_lightning.engine import Population
from rl_lightning.rewards import Reward
from rl_lightning.training.session import Session
from rl_lightning.types import UsageError


class Algorithm(Agent):
    """Subclass `OnPolicy`, `OffPolicy` or a built-in algorithm, rather than this."""

    session: Session  # of the present or latest fit
    updates_per_step: float  # these two tell "auto" how much work a run is
    update_size: int
    expected_steps: int | None = None  # when it is likely to stop, if short of its budget

    def build_dataset(self, collector: Collector, members: Population) -> Blocks:
        raise NotImplementedError

    def build_pay(self, reward: Reward) -> Pay:
        return Pay(reward, lambda: self.gamma)

    def fixed_settings(self) -> set[str]:
        return {"reward"} if hasattr(self, "session") else set()

    def _assign(self, name: str, value: Any) -> None:
        session = vars(self).get("session")
        if session and name == "lr":
            session.rates.rescale(self.lr, value)
        super()._assign(name, value)
        if session:
            session.follow_settings()

    def best(self) -> Self:
        """A copy, on the CPU, in which each seed has the weights that evaluated best."""
        twin = self.remade()
        best = self.session.best.weights if hasattr(self, "session") else None
        twin.load_state_dict(best or self.state_dict())
        twin.reach(self.env_steps)
        return twin

    @Agent.trainer.setter
    def trainer(self, trainer: Trainer | None) -> None:
        Agent.trainer.fset(self, trainer)
        if trainer is None:
            return
        trainer_options.check(trainer)  # before several processes begin to wait for each other
        if trainer.max_epochs is None:
            trainer.fit_loop.max_epochs = -1  # or Lightning would cut the budget at 1,000 epochs

    def prepare_data(self) -> None:
        """The first hook of a fit, and one that subclasses have no use for."""
        trainer = self.trainer
        self.task.require_source()
        for name, value in self.arguments.items():
            if isinstance(value, NotStored) and name != "env":
                raise UsageError(
                    f"this agent's {name} was your own code or data ({value.name}), which "
                    f"checkpoints don't hold; to train it, pass {name}= when you load it"
                )
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = checkpoint.SafeCheckpointIO()
        callbacks = trainer.callbacks
        if not any(isinstance(callback, _Bookends) for callback in callbacks):
            callbacks.insert(0, _Bookends())
        callbacks.sort(key=lambda callback: getattr(callback, "saves_the_others", False))
        self._saved: dict[str, Any] | None = None
        self.original_code  # noqa: B018 (noted now, before a callback can change what it reads)
        self.train()

    def begin_session(self) -> None:
        """Start afresh, from a checkpoint, or from where an earlier fit of this agent ended."""
        saved, self._saved = self._saved, None
        self.session = Session(self, saved, None if saved else vars(self).get("session"))
        self.trainer.log_every_n_steps = min(
            self.trainer.log_every_n_steps, len(self.session.dataset)
        )

    def train_dataloader(self) -> Blocks:
        return self.session.dataset

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        return batch  # it was made there

    def training_step(self, block: Any, *_: Any) -> None:
        """One block: many updates, since a Lightning step costs several times one of them."""
        session = self.session
        session.train_on(block)
        # This is Lightning's global_step, which drives max_steps and checkpoints. By itself it
        # counts only the steps of Lightning's wrapped optimizers, which are too slow for us.
        steps = self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        steps.increment_ready()
        steps.increment_completed()
        if session.finished:
            self.trainer.should_stop = True

    # Lightning works out this signature anew for every block, unless it is there already.
    training_step.__signature__ = inspect.signature(training_step)  # type: ignore[attr-defined]

    def on_save_checkpoint(self, contents: dict[str, Any]) -> None:
        contents[checkpoint.KEY] = checkpoint.header(self)
        contents.pop(self.CHECKPOINT_HYPER_PARAMS_KEY, None)  # they may hold code; we have our own
        if hasattr(self, "session"):
            self.session.check()
            self.session.verify()
            if "optimizer_states" in contents:
                code = fingerprint.constant(
                    self.original_code, self.original_code, self.fingerprint()
                )
                contents[checkpoint.KEY] |= {"training": self.session.state_dict(), "code": code}

    def on_load_checkpoint(self, contents: dict[str, Any]) -> None:
        saved = checkpoint.require_ours(contents)
        checkpoint.require_same_run(self, saved)
        self.reassign(
            {k: x for k, x in saved["assigned"].items() if k not in checkpoint.MAY_CHANGE}
        )
        self._saved = saved["training"]

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k != "session"}


class _Bookends(Callback):
    """Opens and closes the session. A module has no hook for a fit that fails; a callback has."""

    def on_fit_start(self, trainer: Trainer, agent: Any) -> None:
        if isinstance(agent, Algorithm):
            agent.begin_session()

    def on_train_start(self, trainer: Trainer, agent: Any) -> None:
        if isinstance(agent, Algorithm):
            agent.session.rates.begin()
            trainer.should_stop |= agent.session.finished

    def on_train_end(self, trainer: Trainer, agent: Any) -> None:
        if isinstance(agent, Algorithm):
            agent.session.verify()
            agent.session.close()

    def on_fit_end(self, trainer: Trainer, agent: Any) -> None:
        if isinstance(agent, Algorithm) and hasattr(agent, "session"):
            agent.session.close()

    def on_exception(self, trainer: Trainer, agent: Any, _: BaseException) -> None:
        self.on_fit_end(trainer, agent)
