"""Refusing the Trainer options that can't be honoured."""

from typing import Any

from rl_lightning.types import UsageError


def check(trainer: Any) -> None:
    device = trainer.strategy.root_device.type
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
    ]
    for is_set, option, way_out in refusals:
        if is_set:
            raise UsageError(f"the Trainer's {option} can't be honoured: {way_out}")
