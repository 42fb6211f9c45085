"""Refusing, by name, the parts of Lightning that can't be honoured."""

from typing import Any

from lightning import LightningModule
from lightning.pytorch import callbacks
from lightning.pytorch.utilities.model_helpers import is_overridden

from rl_lightning.types import UsageError

CALLBACKS = {
    callbacks.BatchSizeFinder: "set batch_size",
    callbacks.LearningRateFinder: "a loss says little of a policy; compare rates in a study",
    callbacks.StochasticWeightAveraging: "use WeightAveraging",
}
HOOKS = {
    "backward": "use on_before_backward and on_after_backward",
    "configure_gradient_clipping": "set max_grad_norm, or use on_before_optimizer_step",
    "lr_scheduler_step": "a scheduler is stepped for you",
    "optimizer_step": "use on_before_optimizer_step, or a scheduler",
    "optimizer_zero_grad": "gradients are made anew for each step",
}


def check(trainer: Any) -> None:
    device = trainer.strategy.root_device.type
    limits_validation = trainer.limit_val_batches != 1.0 and not trainer.fast_dev_run
    refusals = [
        (trainer.world_size > 1, "devices", "an agent trains on one device; set devices=1"),
        (device not in ("cpu", "cuda"), "accelerator", f"{device} is unsupported; use 'cpu'"),
        (trainer.precision != "32-true", "precision", "training runs in float32 only"),
        (trainer.accumulate_grad_batches != 1, "accumulate_grad_batches", "raise the batch size"),
        (trainer.gradient_clip_val, "gradient_clip_val", "set the agent's max_grad_norm"),
        (trainer.min_epochs, "min_epochs", "the agent's total_steps is the budget"),
        (trainer.min_steps, "min_steps", "the agent's total_steps is the budget"),
        (trainer.overfit_batches, "overfit_batches", "data comes from the env"),
        (trainer.val_check_interval != 1.0, "val_check_interval", "set the agent's eval_every"),
        (trainer.check_val_every_n_epoch != 1, "check_val_every_n_epoch", "set eval_every"),
        (limits_validation, "limit_val_batches", "set the agent's eval_every or eval_episodes"),
    ]
    for kind, way_out in CALLBACKS.items():
        is_there = any(isinstance(callback, kind) for callback in trainer.callbacks)
        refusals.append((is_there, f"callback {kind.__name__}", way_out))
    for is_set, option, way_out in refusals:
        if is_set:
            raise UsageError(f"the Trainer's {option} can't be honoured: {way_out}")


def check_module(module: LightningModule) -> None:
    if module.automatic_optimization:
        raise UsageError("automatic_optimization can't be honoured: objectives() say what moves")
    for name, way_out in HOOKS.items():
        if is_overridden(name, module):
            raise UsageError(f"{type(module).__name__}.{name} would never be called: {way_out}")
