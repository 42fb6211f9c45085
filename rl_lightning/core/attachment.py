"""An agent's side of one call of `fit`, `validate` or `test`. It leaves the Trainer as it was.

It is a callback because a module has no hook for a call that fails, and because a subclass may
override any of a module's hooks.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

from lightning import Callback
from lightning.pytorch.callbacks import DeviceStatsMonitor, ProgressBar, Timer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.trainer.states import TrainerFn, TrainerStatus
from lightning.pytorch.utilities.model_helpers import is_overridden

from rl_lightning.core import assignments, checkpoint, formats, own_rates, saving, trainer_options
from rl_lightning.core.checkpoint import SafeCheckpointIO
from rl_lightning.core.fingerprint import constant
from rl_lightning.core.stored import readable
from rl_lightning.engine import modes
from rl_lightning.engine.authors import is_ours
from rl_lightning.training import counters, hparams
from rl_lightning.training.rates import Pacing, stepped_by_epoch
from rl_lightning.training.session import Session
from rl_lightning.types import UsageError

GRADIENT_HOOKS = (
    *("on_before_backward", "on_after_backward"),
    *("on_before_optimizer_step", "on_before_zero_grad"),
)
VALIDATION_HOOKS = [name for name in dir(Callback) if name.startswith("on_validation")]
WRAPPED = ("configure_optimizers", "on_load_checkpoint", "on_fit_start", "on_save_checkpoint")
"""The hooks that a subclass overrides without `super()`, and that have work of ours around them."""


def attach(trainer: Any, agent: Any) -> None:
    def own(name: str) -> Callable[..., Any]:
        return getattr(type(agent), name).__get__(agent)

    vars(agent)["on_save_checkpoint"] = functools.partial(_save, agent, own("on_save_checkpoint"))
    if trainer.state.status != TrainerStatus.RUNNING:
        return
    trainer_options.check(trainer)  # before several processes begin to wait for each other
    assignments.follow_hparams(agent)
    if trainer.state.fn == TrainerFn.FITTING:
        agent.task.require_source()
        checkpoint.require_given_again(agent.arguments)
        agent.original_code  # noqa: B018 (noted now, before a callback can change what it reads)
    attachment = Attachment(trainer)
    wrappers: Any = (attachment.configure, attachment.load, attachment.hide_modes)
    for name, wrapper in zip(WRAPPED, wrappers):
        vars(agent)[name] = functools.partial(wrapper, agent, own(name))
        attachment.undo.callback(vars(agent).pop, name, None)


def _save(agent: Any, hook: Callable[..., None], contents: dict[str, Any]) -> None:
    strategy = agent.trainer.strategy
    if type(stock := strategy.checkpoint_io) is TorchCheckpointIO:  # after the fit: for this once
        strategy.checkpoint_io = SafeCheckpointIO(lambda: setattr(strategy, "checkpoint_io", stock))
    saved = contents[checkpoint.KEY] = saving.header(agent)
    contents[agent.CHECKPOINT_HYPER_PARAMS_KEY] = readable(dict(agent.hparams))  # never code
    if session := vars(agent).get("session"):
        session.check()
        session.verify()
        if "optimizer_states" in contents:
            code = constant(agent.original_code, agent.original_code, agent.fingerprint())
            saved |= {"training": session.state_dict(), "code": code}
    hook(contents)


class Attachment(Callback):
    running_order = -math.inf  # callbacks run by this number, and then as they were listed
    session: Session
    counters: counters.Counters

    def __init__(self, trainer: Any) -> None:
        self.undo, self.saved = contextlib.ExitStack(), None
        self.places = {id(callback): i for i, callback in enumerate(trainer.callbacks)}
        trainer.callbacks = _in_order([self, *trainer.callbacks])
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            self._set(trainer.strategy, "checkpoint_io", SafeCheckpointIO())
        if trainer.max_epochs in (None, -1):  # or Lightning would cut the budget at 1,000 epochs
            self._set(trainer.fit_loop, "max_epochs", -1)

    def _set(self, holder: Any, name: str, value: Any) -> None:
        self.undo.callback(setattr, holder, name, getattr(holder, name))
        setattr(holder, name, value)

    def setup(self, trainer: Any, agent: Any, stage: str) -> None:
        trainer.callbacks = _in_order(trainer.callbacks)  # now with the module's own
        if stage == "fit":
            trainer_options.check(trainer)
            trainer_options.check_module(agent)
            agent.train()

    def load(self, agent: Any, hook: Callable[..., None], contents: dict[str, Any]) -> None:
        saved = checkpoint.require_ours(contents)
        if agent.trainer.state.fn == TrainerFn.FITTING:
            saving.prepare_to_resume(saved, agent)
            self.saved = saved["training"]
        checkpoint.require_class(saved, type(agent))
        formats.match_names(contents, saved, agent.state_dict())
        saving.go_on_from(saved, agent, but=checkpoint.MAY_CHANGE)
        hook(contents)

    def configure(self, agent: Any, hook: Callable[[], Any]) -> Any:
        work = agent.fit_workload()
        with counters.estimating_env_steps(agent.trainer, work, agent.steps_per_block):
            configured, shares = own_rates.configured(agent, hook)
        self.pacing = Pacing(stepped_by_epoch(configured), shares)
        return configured

    def on_fit_start(self, trainer: Any, agent: Any) -> None:
        """Start afresh, from a checkpoint, or from where an earlier fit of this agent ended."""
        listeners = {name: _listeners(trainer, name) for name in GRADIENT_HOOKS}
        tell = functools.partial(_tell, trainer, listeners) if any(listeners.values()) else None
        saved, self.saved = self.saved, None
        earlier = None if saved else vars(agent).get("session")
        given = (agent.session_parts(), agent.fit_workload(), trainer, tell, self.pacing)
        self.session = agent.session = Session(*given, saved, earlier)
        self.undo.callback(self._close, agent)
        self.counters = counters.Counters(trainer, len(self.session.dataset), self.undo)
        if not _wants_validation(trainer, agent):
            self._set(trainer, "limit_val_batches", 0)  # the session evaluates by itself
        if trainer.enable_autolog_hparams:
            hparams.log(trainer.loggers, agent.hparams)

    def hide_modes(self, agent: Any, hook: Callable[[], None]) -> None:
        """Until training starts, or Lightning would warn that every target is in eval mode."""
        hook()
        self.in_eval = [module for module in agent.modules() if not module.training]
        modes.put(self.in_eval, True)

    def on_train_start(self, trainer: Any, agent: Any) -> None:
        self._put_back_in_eval()
        self.session.begin()
        trainer.should_stop |= self.session.finished
        self.on_train_epoch_start(trainer, agent)  # a resume from within an epoch passes over that

    def on_train_epoch_start(self, trainer: Any, agent: Any) -> None:
        counters.set_logging_step(trainer, agent.env_steps)
        self.counters.expect(*self.session.expected())

    def on_train_batch_start(self, *_: Any) -> None:
        self.counters.begin_block(self.session.steps)

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        session = self.session
        if session.steps != min(session.collector.steps.tolist()):
            raise UsageError("training_step must call super().training_step; the maths is `loss`")
        self.counters.end_block(session.steps, session.dataset.paused or session.dataset.is_trial)
        trainer.should_stop |= session.finished

    def on_train_epoch_end(self, *_: Any) -> None:
        self.counters.end_epoch()

    def on_validation_start(self, trainer: Any, agent: Any) -> None:
        counters.set_logging_step(trainer, agent.env_steps)

    def on_test_start(self, trainer: Any, agent: Any) -> None:
        counters.set_logging_step(trainer, agent.env_steps)

    def on_train_end(self, trainer: Any, agent: Any) -> None:
        self.session.verify()
        self._close(agent)

    def _put_back_in_eval(self) -> None:
        modes.put(vars(self).pop("in_eval", ()), False)

    def _close(self, agent: Any) -> None:
        self._put_back_in_eval()
        self.session.close()
        agent.eval()

    def teardown(self, trainer: Any, *_: Any, **__: Any) -> None:
        others = (callback for callback in trainer.callbacks if callback is not self)
        trainer.callbacks = sorted(others, key=lambda c: self.places.get(id(c), math.inf))
        self.undo.close()

    on_exception = teardown


def _in_order(callbacks: list[Callback]) -> list[Callback]:
    return sorted(callbacks, key=lambda callback: getattr(callback, "running_order", 0))


def _listeners(trainer: Any, hook: str) -> list[Any]:
    """The callbacks, and the module, that define it."""
    everyone = (*trainer.callbacks, trainer.lightning_module)
    return [x for x in everyone if is_overridden(hook, x) and not isinstance(x, Attachment)]


def _tell(trainer: Any, listeners: dict[str, list[Any]], hook: str, argument: Any) -> None:
    arguments = () if argument is None else (argument,)
    for listener in listeners[hook]:
        first = (trainer, trainer.lightning_module) if isinstance(listener, Callback) else ()
        getattr(listener, hook)(*first, *arguments)


def _wants_validation(trainer: Any, agent: Any) -> bool:
    """Would anything be left out if Lightning's validation loop never ran?"""
    for listener in (x for hook in VALIDATION_HOOKS for x in _listeners(trainer, hook)):
        # ModelCheckpoint and EarlyStopping act at an epoch's end, unless they are told not to.
        told = [x for name, x in vars(listener).items() if name.endswith("_on_train_epoch_end")]
        is_content = isinstance(listener, ProgressBar | Timer | DeviceStatsMonitor)
        if False in told or not (told or is_content):
            return True
    hooks = (agent.validation_step, agent.val_dataloader)
    has_own = any(not is_ours(hook.__module__) for hook in hooks)
    has_data = not trainer.fit_loop.epoch_loop.val_loop._data_source.is_module()
    return has_own or has_data or bool(trainer.fast_dev_run)
