"""GIFs of the agent."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lightning import Trainer
from torch import Tensor

from rl_lightning.callbacks.media_callback import MediaCallback, best_of, film_episode
from rl_lightning.core.algorithm import Algorithm
from rl_lightning.media.frames import Animation
from rl_lightning.media.gif import write_gif
from rl_lightning.media.layout import in_turn, side_by_side
from rl_lightning.types import UsageError

KINDS = ("episodes", "episode", "versus_random", "progress")
MAX_SNAPSHOTS = 16


class Snapshot(NamedTuple):
    steps: int
    episode: int
    weights: dict[str, Tensor]  # of the one member that is filmed


class RecordGif(MediaCallback):
    """Film the best greedy policy when training ends: `<kind>.gif` for each of `kinds`.

    Args:
        kinds: `episodes` (several, in turn), `episode` (one), `versus_random` (beside a random
            policy) and `progress` (the agent at several points of its training, side by side).
        episodes: How many the first of these shows.
        at_episodes: The training episodes for `progress`; early, middle and last by default.
        member: Which seed of a population to film.
        folder: `media/` in the logger's folder by default.
    """

    def __init__(
        self,
        kinds: str | Sequence[str] = KINDS,
        episodes: int = 5,
        at_episodes: Sequence[int] | None = None,
        member: int = 0,
        folder: str | Path | None = None,
    ) -> None:
        super().__init__(folder)
        self.kinds = [kinds] if isinstance(kinds, str) else list(kinds)
        if unknown := set(self.kinds) - set(KINDS):
            raise UsageError(f"there is no GIF of kind {unknown.pop()!r}; choose among {KINDS}")
        self.episodes, self.member = episodes, member
        self.at_episodes = sorted(set(at_episodes or ()))
        self.snapshots: list[Snapshot] = []
        self.stride = 100  # env steps between snapshots, where no episodes were chosen

    def on_train_start(self, trainer: Trainer, agent: Algorithm) -> None:
        if not 0 <= self.member < agent.seeds:
            raise UsageError(
                f"there is no member {self.member} to film among {agent.seeds} seed(s)"
            )
        if agent.env_steps == 0:
            self.snapshots, self.stride = [], 100

    def on_train_batch_end(self, trainer: Trainer, agent: Algorithm, *_: Any) -> None:
        if "progress" not in self.kinds:
            return
        if self.at_episodes:
            last = self.snapshots[-1].episode if self.snapshots else 0
            wanted = next((n for n in self.at_episodes if n > last), None)
            if wanted and agent.session.episodes.counts()[self.member] >= wanted:
                self.snapshots.append(self._snapshot(agent))
        elif agent.session.crossed(self.stride):
            # When the run will end isn't known, so keep a few that are spread over all of it.
            self.snapshots.append(self._snapshot(agent))
            if len(self.snapshots) > MAX_SNAPSHOTS:
                self.snapshots = self.snapshots[::2]
                self.stride = max(2 * self.stride, agent.env_steps // len(self.snapshots))

    def _snapshot(self, agent: Algorithm) -> Snapshot:
        weights = agent.state_dict()
        own = {k: (x[self.member] if agent.seeds > 1 else x).clone() for k, x in weights.items()}
        return Snapshot(agent.env_steps, int(agent.session.episodes.counts()[self.member]), own)

    def make(self, agent: Algorithm, folder: Path) -> None:
        best = best_of(agent, self.member)
        count = self.episodes if "episodes" in self.kinds else 1
        clips = [film_episode(best, start) for start in range(count)]
        for kind in self.kinds:
            if kind == "episodes":
                animation = in_turn(clips, [f"episode {i + 1}" for i in range(count)])
            elif kind == "episode":
                animation = in_turn(clips[:1], [""])
            elif kind == "versus_random":
                random = film_episode(best, 0, at_random=True)
                animation = side_by_side([random, clips[0]], ["random", "trained"])
            else:
                animation = self._progress(agent)
            self.note(write_gif(folder / f"{kind}.gif", animation))

    def _progress(self, agent: Algorithm) -> Animation:
        chosen, last = list(self.snapshots), self._snapshot(agent)
        if not self.at_episodes and chosen:
            marks = (0.1 * last.steps, 0.5 * last.steps)
            chosen = [min(chosen, key=lambda s: abs(s.steps - mark)) for mark in marks]
        if not chosen or not self.at_episodes or chosen[-1].episode < self.at_episodes[-1]:
            chosen.append(last)
        chosen = list({snapshot.steps: snapshot for snapshot in chosen}.values())
        player, clips = agent.member(self.member), []
        for snapshot in chosen:
            player.load_state_dict(snapshot.weights)
            clips.append(film_episode(player, 0))
        return side_by_side(clips, [f"episode {snapshot.episode}" for snapshot in chosen])

    @property
    def state_key(self) -> str:
        return self._generate_state_key(kinds=self.kinds, at=self.at_episodes, member=self.member)

    def state_dict(self) -> dict[str, Any]:
        return {"snapshots": [list(s) for s in self.snapshots], "stride": self.stride}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.snapshots = [Snapshot(*saved) for saved in state["snapshots"]]
        self.stride = state["stride"]
