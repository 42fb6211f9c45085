"""The versions of the stored formats, and how an older file becomes one of today's."""

from typing import Any

from rl_lightning.envs.thresholds import applies_to_id

FORMAT = 2


def upgrade_checkpoint(contents: dict[str, Any], saved: dict[str, Any]) -> None:
    """In place. `saved` is our entry in Lightning's `contents`."""
    if saved["format"] == FORMAT:
        return
    settings, task = saved["settings"], saved["task"]
    saved |= {"format": FORMAT, "assigned": {}}
    if task["is_id"] and not applies_to_id(
        task["name"], settings["env_kwargs"], task["time_limit"]
    ):
        task["threshold"] = None
    for key, state in contents.get("callbacks", {}).items():
        if key.startswith("StopWhenSolved"):  # with nothing confirmed, it checks each verdict again
            state |= {"attempts": [0] * len(state["solved_at"]), "played": 0, "confirmed": None}
    if training := saved.get("training"):
        saved["code"] = {}
        _upgrade_training(training, settings, task["time_limit"])


def _upgrade_training(training: dict[str, Any], settings: dict[str, Any], time_limit: int) -> None:
    training |= {"groups": None, "requires_grad": {}}
    decay, schedulers = settings["lr_decay_steps"], training.pop("schedulers")
    budgets = [settings["total_steps"], (settings["total_episodes"] or 0) * time_limit]
    training["rates"] = {
        "asked": decay,
        "decay_steps": decay,
        "budget": min(filter(None, budgets)),
        "schedulers": [] if decay else schedulers,
    }
    episodes = training["data"]["collector"]["episodes"]
    total, at_start = episodes.pop("total"), episodes.pop("at_start")
    episodes |= {"steps": total[..., 0].sum(-1), "so_far": total - at_start}
    if replay := training["data"].get("replay"):
        replay["rows"] = [[own] for own in replay["rows"]]


def upgrade_design(
    version: int, settings: dict[str, Any], threshold: float | None
) -> dict[str, Any]:
    """The settings of a study's arm. Format 1 kept an env's threshold where it didn't apply."""
    return settings | {"threshold": None} if version == 1 and threshold is None else settings


def upgrade_arm(outcome: dict[str, Any], threshold: float | None) -> dict[str, Any]:
    """A finished arm of a study. One of format 1 has no fingerprint of its code."""
    if "code" in outcome:
        return outcome
    void = {"solved_at": [None] * len(outcome["solved_at"])} if threshold is None else {}
    return outcome | {"code": {}} | void
