"""`rl-lightning audit`: what a reward asks for, before any training."""

from collections.abc import Sequence

from rl_lightning.cli import console, folders
from rl_lightning.cli.flags import Flag, Parser
from rl_lightning.study.auditing import auditor

FLAGS = {
    "reward": Flag("env", 'A weighted sum, such as "env + 10*car_energy - my_rewards.py:effort".'),
    "gamma": Flag(0.99, "The discount that the agent will use."),
    "env_kwargs": Flag(None, "Arguments for the env's constructor."),
    "max_episode_steps": Flag(None, "The time limit, if not the env's own."),
    "action_bins": Flag(None, "Cut Box actions into this many; 5 where a grid is solved."),
    "rollout_steps": Flag(10_000, "About how many random steps to play for the heuristics."),
    "log_dir": Flag("lightning_logs", "Where the new folder goes."),
}


def audit(argv: Sequence[str]) -> None:
    parser = Parser(
        "rl-lightning audit ENV [--flag VALUE ...]",
        "Find out what a reward asks for, before any training.",
    )
    parser.add_argument("env", help="A Gymnasium id, or file.py:make_env.")
    parser.add_flags("flags", FLAGS)
    with console.tidy():
        options = parser.typed(argv)
        log_dir = options.pop("log_dir", FLAGS["log_dir"].default)
        result = auditor.audit(**options)
        print(result)
        print(f"\nFiles: {result.save(folders.create(log_dir, f'audit_{result.env}'))}")
