"""Training a set of points: packed into populations, sent to workers, and noted as they end."""

import contextlib
import itertools
import logging
import math
import zlib
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from rl_lightning.study.executors import Failure, as_they_finish
from rl_lightning.study.tuning.brief import Brief, Point
from rl_lightning.study.tuning.ledger import Ledger
from rl_lightning.study.tuning.trial import MARKS, Job, Scores

log = logging.getLogger(__name__)

FEWEST_JOBS = 2


class Stage(NamedTuple):
    name: str  # unique in a search
    points: Mapping[str, Point]  # by trial
    seeds: int
    marks: int = MARKS
    confirms: bool = False
    alike: int = 1  # stages of its size in the search


def draw(brief: Brief, name: str) -> int:
    """A seed for this part of this search."""
    return int(np.random.default_rng([brief.seed, zlib.crc32(name.encode())]).integers(2**30))


class Runner(NamedTuple):
    brief: Brief
    ledger: Ledger
    executor: Executor | None

    def run(self, stage: Stage, on_news: Callable[[int], object]) -> dict[str, Scores]:
        """`on_news` is told how many more trials have ended.

        A population that raises is halved and tried again, until the trial at fault stands alone.
        """
        done = self.ledger.scores.setdefault(stage.name, {})
        packs = self._packed(stage)
        shapes = [(len(pack), self.brief.shape_of(stage.points[pack[0]])) for pack in packs]
        alike = {
            trial: stage.alike * shapes.count(shape)
            for pack, shape in zip(packs, shapes)
            for trial in pack
        }
        order = (trial for pack in packs for trial in pack)
        first = draw(self.brief, stage.name)
        seed_of = {trial: first + i * stage.seeds for i, trial in enumerate(order)}
        on_news(len(done.keys() & stage.points.keys()))
        packs = [own for pack in packs for own in _runs_not_in(done, pack)]
        while packs:
            jobs = [self._job(stage, pack, seed_of[pack[0]], alike[pack[0]]) for pack in packs]
            again = []
            finished: Generator[tuple[int, Any], None, None] = as_they_finish(jobs, self.executor)
            with contextlib.closing(finished):
                for index, result in finished:
                    pack = packs[index]
                    if isinstance(result, Failure) and len(pack) > 1:
                        again += [pack[: len(pack) // 2], pack[len(pack) // 2 :]]
                        continue
                    if isinstance(result, Failure):
                        if all(x.error != result.error for x in done.values()):
                            log.warning(f"A trial failed:\n{result.traceback.rstrip()}")
                        result = [Scores(error=result.error)]
                    done |= dict(zip(pack, result))
                    self.ledger.save()
                    on_news(len(pack))
            packs = again
        return {trial: done[trial] for trial in stage.points}

    def _packed(self, stage: Stage) -> list[list[str]]:
        """It doesn't follow the number of workers, so that a seed repeats a search anywhere."""
        groups: list[tuple[object, list[str]]] = []
        for trial, point in stage.points.items():
            shape = self.brief.shape_of(point)
            if (group := next((x for own, x in groups if own == shape), None)) is None:
                groups.append((shape, group := []))
            group.append(trial)
        most = max(1, self.brief.population // stage.seeds)
        most = min(most, math.ceil(len(stage.points) / FEWEST_JOBS))
        parts = (np.array_split(own, math.ceil(len(own) / most)) for _, own in groups)
        return sorted((x.tolist() for own in parts for x in own), key=len, reverse=True)

    def _job(self, stage: Stage, pack: Sequence[str], first_seed: int, alike: int) -> Job:
        arm = self.brief.population_of([stage.points[x] for x in pack], stage.seeds, first_seed)
        return Job(arm, len(pack), stage.marks, stage.confirms, alike)


def _runs_not_in(done: Mapping[str, Scores], pack: list[str]) -> list[list[str]]:
    return [list(own) for is_done, own in itertools.groupby(pack, done.__contains__) if not is_done]
