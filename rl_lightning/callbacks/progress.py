"""One progress bar for the whole run."""

import sys
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from rl_lightning.callbacks.base import AgentCallback
from rl_lightning.core.algorithm import Algorithm


class StepsProgressBar(AgentCallback, ProgressBar):
    """Env steps, the recent true return, steps a second and the time left."""

    def __init__(self) -> None:
        super().__init__()
        self.bar: tqdm | None = None
        self.enabled = True

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: Trainer, agent: Algorithm) -> None:  # type: ignore[override]
        self.shown = agent.session.curves.logged
        self.bar = tqdm(
            desc=f"{type(agent).__name__} on {agent.task.name}",
            total=agent.total_steps,
            initial=agent.env_steps,
            unit=" steps",
            dynamic_ncols=True,
            mininterval=0.2 if sys.stderr.isatty() else 5,
            disable=not self.enabled,
        )

    def on_train_batch_end(self, trainer: Trainer, agent: Algorithm, *_: Any) -> None:  # type: ignore[override]
        assert self.bar is not None
        curves, steps = agent.session.curves, agent.env_steps
        if curves.logged > self.shown:
            self.shown = curves.logged
            note = f"return {float(curves.recent_return.compute()):.1f}"
            if agent.total_episodes:  # the total is then a guess, at the pace so far
                done = max(1, agent.session.episodes.counts().min())
                guess = int(steps * agent.total_episodes / done)
                self.bar.total = min(guess, agent.total_steps or guess)
                note += f", episode {done}/{agent.total_episodes}"
            self.bar.set_postfix_str(note, refresh=False)
        self.bar.total = self.bar.total and max(self.bar.total, steps)  # budgets round up
        self.bar.update(steps - self.bar.n)
        if trainer.should_stop:
            self.bar.close()

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
