"""The three claims of "Reward Engineering for Classic Control Problems on OpenAI Gym", retried.

Each task gets three arms: the env's reward, the article's, and the env's plus a potential.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rl_lightning import files
from rl_lightning.cli import console
from rl_lightning.core import config
from rl_lightning.engine import why_not_compile
from rl_lightning.engine.randomness import CPU
from rl_lightning.media.plots import compare_curves, save_png
from rl_lightning.study.comparison import pictures
from rl_lightning.study.comparison.arms import Design
from rl_lightning.study.comparison.comparing import train, write
from rl_lightning.study.comparison.measures import ArmResult
from rl_lightning.study.comparison.results import Study
from rl_lightning.study.executors import LocalProcesses

CONFIGS = Path(__file__).parent / "configs"
LIMIT = 200  # steps an episode
# A Lightning step costs more than an update, so updates come in blocks. It is still one a step.
BLOCK = 25


def first_episode(wanted: str, test: Callable[[np.ndarray], np.ndarray]) -> Callable[..., str]:
    def describe(seeds: list[np.ndarray]) -> str:
        firsts = [int(test(x).argmax()) + 1 for x in seeds if test(x).any()]
        when = f"; their median episode is {np.median(firsts):g}" if firsts else ""
        return f"{len(firsts)} of {len(seeds)} seeds {wanted}{when}"

    return describe


def steps_upright(seeds: list[np.ndarray]) -> str:
    marks = [n for n in (6, 40, 200) if n <= min(map(len, seeds))]
    medians = [np.median([x[max(0, n - 3) : n + 2].mean() for x in seeds]) for n in marks]
    return "median steps upright " + ", ".join(
        f"{median:.0f} near episode {n}" for n, median in zip(marks, medians)
    )


class Claim(NamedTuple):
    words: str
    potential: str
    measure: str  # the column that the article plots for each episode
    describe: Callable[[list[np.ndarray]], str]


CLAIMS = {  # the longest first, so that the short ones fill the workers' gaps
    "pendulum": Claim(
        "swing_up makes Pendulum improve", "pendulum_potential", "steps_upright", steps_upright
    ),
    "mountain_car": Claim(
        "car_energy makes MountainCar quick to learn",
        "car_potential",
        "steps_to_flag",
        first_episode("reach the flag", lambda steps: steps < LIMIT),
    ),
    "cartpole": Claim(
        "pole_angle solves CartPole within 50 episodes",
        "pole_potential",
        "steps_balanced",
        first_episode(f"last {LIMIT} steps", lambda steps: steps >= LIMIT),
    ),
}


def design_of(task: str, flags: argparse.Namespace) -> tuple[Design, int]:
    """The article's settings, and its count of episodes. The budget is the most they can take."""
    settings: dict[str, Any] = config.read(CONFIGS / f"article_{task}.yaml")
    episodes = settings.pop("total_episodes")
    rewards = ["env", settings.pop("reward"), f"env + {CLAIMS[task].potential}"]
    for name in ("stop_when_solved", "gif_episodes"):
        settings.pop(name, None)
    settings |= {
        "total_steps": flags.total_steps or episodes * LIMIT,
        "steps_per_block": BLOCK,
        "updates_per_block": BLOCK,
        "seeds": flags.seeds,
        "final_episodes": flags.final_episodes,
        "compile": not why_not_compile(CPU) if flags.compile is None else flags.compile,
        "accelerator": "cpu",
    }
    return Design(settings.pop("env"), rewards, **settings), episodes


def by_seed(arm: ArmResult, column: str, episodes: int) -> list[np.ndarray]:
    table = arm.outcome.episodes
    return [table[column][table["seed"] == seed][:episodes] for seed in np.unique(table["seed"])]


def judge(study: Study) -> str:
    """Whether the article's reward, arm 2, beats the env's, arm 1."""
    pair = next((p for p in study.pairs if {p.a.arm.number, p.b.arm.number} == {1, 2}), None)
    if pair is None:
        return "untested, as an arm failed"
    if not pair.is_clear:
        return "no clear difference from the env's own reward"
    return f"{'faster' if pair.a.arm.number == 2 else 'slower'} than the env's own reward"


def tell(task: str, study: Study, episodes: int, folder: Path) -> None:
    claim = CLAIMS[task]
    print(f"\n## Claim: {claim.words}\n\n{study}\n\nIn the first {episodes} training episodes:")
    runs = {}
    for arm in study.arms:
        seeds = by_seed(arm, claim.measure, episodes)
        runs[pictures.caption(arm)] = [(np.arange(1, len(y) + 1), y) for y in seeds]
        print(f"  {arm.label}: {claim.describe(seeds)}")
    print(f"The article's reward, by area under the curve: {judge(study)}.")
    label = claim.measure.replace("_", " ").capitalize()
    figure = compare_curves(runs, "Training episode", label, study.design.task.name)
    save_png(figure, folder / f"{task}_episodes.png")
    save_png(pictures.curves(study), folder / f"{task}_curves.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tasks", nargs="+", choices=CLAIMS, default=list(CLAIMS))
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--total_steps", type=int, help="in place of each task's own budget")
    parser.add_argument("--final_episodes", type=int, default=50)
    parser.add_argument("--compile", type=config.value, metavar="true|false", help="if it can")
    parser.add_argument("--media", choices=["true", "false"], default="true", help="make GIFs")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--log_dir", default="lightning_logs")
    flags, started = parser.parse_args(), time.perf_counter()
    with console.tidy():
        designs = {task: design_of(task, flags) for task in flags.tasks}
        folder, media = files.new_version(flags.log_dir, "reward_study"), flags.media == "true"
        # The studies share one pool, so no core idles while another finishes a study's last arm.
        with (
            ThreadPoolExecutor(len(designs)) as waiters,
            LocalProcesses(flags.workers) as pool,
        ):
            studies = {
                task: waiters.submit(train, design, pool, folder / task, tell=print)
                for task, (design, _) in designs.items()
            }
            results = {task: study.result() for task, study in studies.items()}
        for task, study in results.items():
            write(study, folder / task, media)
            tell(task, study, designs[task][1], folder)
    print(f"\nTook {time.perf_counter() - started:.0f} s. Plots and reports: {folder}")
    if any(study.failed for study in results.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
