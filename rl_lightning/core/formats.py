"""The versions of the stored formats, and how an older file becomes one of today's."""

from collections.abc import Collection, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id
from torch import Tensor
from torch.nn.functional import pad

from rl_lightning.envs import spaces
from rl_lightning.envs.habits import Habits
from rl_lightning.envs.task import Task
from rl_lightning.envs.thresholds import applies_to_id

FORMAT = 2

ADDED = {"reward_scale": None, "hold_steps": 1, "initial_std": 1.0}
ADDED |= {"action_mask": False, "env_copies": True, "images": False}
"""The settings that format 1 lacked, with the values that give what it did."""

RETUNED = {
    *("obs_scale", "obs_centre", "lr_decay_steps", "hidden_sizes", "layer_norm", "activation"),
    *("gamma", "gae_lambda", "entropy_weight", "error", "target_sync", "epsilon_steps", "tau"),
    *("batch_size", "n_step", "learning_starts", "initial_alpha", "exploration_noise"),
    *("dueling", "eval_every", "lr", "minibatches"),
}
"""Those whose defaults have changed since. Format 1 doesn't say which were chosen."""


def upgrade_checkpoint(contents: dict[str, Any], saved: dict[str, Any]) -> None:
    """In place. `saved` is our entry in Lightning's `contents`."""
    if saved["format"] == FORMAT:
        return
    settings, task, training = saved["settings"], saved["task"], saved.get("training")
    saved |= {"format": FORMAT, "assigned": {}, "identity": {}}
    task["id"] = _with_version(task["name"]) if task.pop("is_id") else None
    task |= {"habits": Habits()._asdict(), "info_keys": []}
    if task["id"] and not applies_to_id(task["id"], settings["env_kwargs"], task["time_limit"]):
        task["threshold"] = None

    space, seeds = spaces.rebuild(task["observation_space"]), settings["seeds"]
    saved["defaults"] = _defaults(settings, space, spaces.rebuild(task["action_space"]))
    settings |= saved["defaults"]
    centre, scale = _scaling(space, settings["obs_scale"], settings["obs_centre"])
    one = {"obs_scaling.centre": centre[None], "obs_scaling.scale": scale[None]}
    one |= {"reward_scaling.centre": torch.zeros(1, 1), "reward_scaling.scale": torch.ones(1, 1)}
    each = {name: x.repeat(seeds, 1, 1) for name, x in one.items()} if seeds > 1 else one
    contents["state_dict"] = {**each, **contents["state_dict"]}
    for key, state in contents.get("callbacks", {}).items():
        if key.startswith("StopWhenSolved"):  # with nothing confirmed, it checks each verdict again
            state |= {"attempts": [0] * len(state["solved_at"]), "played": 0, "confirmed": None}
        for *_, weights in state["snapshots"] if key.startswith("RecordGif") else ():
            weights |= one
    if training:
        saved["code"] = {}
        if training["best"]["weights"]:
            training["best"]["weights"] |= each
        _upgrade_training(training, settings, task["time_limit"])
        if replay := training["data"].get("replay"):
            _upgrade_replay(replay, settings["gamma"], centre, scale, spaces.flat_dtype(space))


def _with_version(name: str) -> str:
    if ":" in name or name in gym.registry:
        return name
    namespace, base, version = parse_env_id(name)
    return get_env_id(
        namespace, base, find_highest_version(namespace, base) if version is None else version
    )


def _defaults(settings: dict[str, Any], space: gym.Space, actions: gym.Space) -> dict[str, Any]:
    """What a run keeps, unless it is given another value."""
    kept = {k: x for k, x in settings.items() if k in RETUNED and not isinstance(x, dict)} | ADDED
    if settings.get("target_entropy", 0) is None:
        kept["target_entropy"] = -float(gym.spaces.flatdim(actions))
    if settings["obs_scale"] != "auto":
        return kept
    meant = _scaling(space, "auto", settings["obs_centre"])
    for word in (None, "bounds"):
        if all(map(torch.equal, meant, _scaling(space, word, settings["obs_centre"]))):
            return kept | {"obs_scale": word}
    centre = settings["obs_centre"] or meant[0].tolist()
    return kept | {"obs_scale": meant[1].tolist(), "obs_centre": centre}


def _scaling(space: gym.Space, scale: Any, centre: Any) -> tuple[Tensor, Tensor]:
    """Format 1 kept the words. "auto" trusted declared bounds that were far from unit size."""
    low, high = spaces.bounds(space)
    known = (low > -1e9) & (high < 1e9) & (low < high) & isinstance(scale, str)
    if scale == "auto":
        known &= (high / 2 - low / 2 < 0.5) | (np.maximum(-low, high) > 32)
    low, high = np.where(known, low, -1), np.where(known, high, 1)
    scale = scale if isinstance(scale, list) else (high - low) / 2
    centre = (high + low) / 2 if centre is None else centre
    return torch.tensor(centre).float(), torch.tensor(scale).float()


def _upgrade_training(training: dict[str, Any], settings: dict[str, Any], time_limit: int) -> None:
    training |= {"groups": None, "requires_grad": {}, "in_eval": []}
    decay, schedulers = settings["lr_decay_steps"], training.pop("schedulers")
    budgets = [settings["total_steps"], (settings["total_episodes"] or 0) * time_limit]
    training["rates"] = {
        "asked": decay,
        "final_factor": settings["lr_final_factor"],
        "decay_steps": decay,
        "budget": min(filter(None, budgets)),
        "schedulers": [] if decay else schedulers,
    }
    episodes = training["data"]["collector"]["episodes"]
    total, at_start = episodes.pop("total"), episodes.pop("at_start")
    episodes |= {"steps": total[..., 0].sum(-1), "so_far": pad(total - at_start, (0, 1))}
    episodes["rows"] = pad(episodes["rows"], (0, 1), value=np.nan)  # success wasn't noted
    envs = training["data"]["collector"]["envs"]
    if "state" in envs:
        envs["state"] = [envs["state"]]
    else:
        envs |= {"first_obs": None, "resets": [0] * len(envs["seeds"])}


def _upgrade_replay(
    replay: dict[str, Any], gamma: float, centre: Tensor, scale: Tensor, dtype: np.dtype
) -> None:
    """A row was scaled, paid and stretched over n steps already, so it is joined to no other.

    Its numbers were the discount, obs, action, next obs, reward, terminated and truncated. The
    newest n - 1 steps of each env could still grow, and `recent` held them as single steps.
    """
    rows, recent, size = replay.pop("rows"), replay.pop("recent"), len(centre)
    single = pad(recent.transpose(0, 1).flatten(1, 2), (1, 0), value=gamma)
    count = min(single.shape[1], int(replay["added"]))
    places = (replay["added"] + torch.arange(-count, 0)) % max(1, rows.shape[1])
    rows[:, places] = single[:, single.shape[1] - count :]
    last = torch.ones(rows.shape[:2], dtype=torch.bool)
    last[:, places] = rows[:, places, -2:].any(-1)
    widths = [1, size, rows.shape[-1] - 2 * size - 4, size, 1, 1, 1]
    names = ("discount", "obs", "action", "next_obs", "paid", "terminated", "truncated")
    columns = dict(zip(names, rows.split(widths, -1)))
    for name in ("obs", "next_obs"):
        columns[name].mul_(scale).add_(centre)
        if dtype == np.uint8:
            columns[name].round_().clamp_(0, 255)
    columns |= {"last": last, "reward": torch.full(last.shape, np.nan)}  # the env's wasn't kept
    replay["steps"] = [[{k: x[seed] for k, x in columns.items()}] for seed in range(len(rows))]


def match_names(contents: dict[str, Any], saved: dict[str, Any], built: Collection[str]) -> None:
    """In place. Format 1 had a dueling network's layers one level down, as `q.0.2.weight`."""
    found = [contents["state_dict"], saved.get("training", {}).get("best", {}).get("weights", {})]
    for key, state in contents.get("callbacks", {}).items():
        found += [x for *_, x in state["snapshots"]] if key.startswith("RecordGif") else []
    for weights in found:
        for name in [name for name in weights if name not in built]:
            if (flat := name.replace(".0.", ".", 1)) in built and flat not in weights:
                weights[flat] = weights.pop(name)


def completed(
    saved: Mapping[str, Any], built: Mapping[str, Tensor], adopted: Mapping[str, bool], seeds: int
) -> dict[str, Any]:
    """Format 1 left out the tensors that torch doesn't save, and building made them again.

    Seeds shared the first one's if a constructor made them (true in `adopted`), else the last's.
    """
    lacking = {name: built[name] for name in adopted if name in built and name not in saved}
    if seeds > 1:
        lacking = {k: x[0 if adopted[k] else -1].expand_as(x).clone() for k, x in lacking.items()}
    return {**lacking, **saved} if lacking else saved  # type: ignore[return-value]


def upgrade_design(
    version: int, arm: dict[str, Any], task: Task, threshold: float | None
) -> dict[str, Any]:
    """An arm of a study's design. Format 1 kept an env's threshold where it didn't apply."""
    if version == FORMAT:
        return arm
    defaults = _defaults(arm["settings"], task.observation_space, task.action_space)
    void = {"threshold": None} if threshold is None else {}
    return arm | {"settings": arm["settings"] | defaults | void, "defaults": defaults}


def upgrade_arm(outcome: dict[str, Any], threshold: float | None) -> dict[str, Any]:
    """A finished arm of a study. One of format 1 has no fingerprint of its code, and no success."""
    outcome = {"success_curves": None, "final_successes": None} | outcome
    if "code" in outcome:
        return outcome
    void = {"solved_at": [None] * len(outcome["solved_at"])} if threshold is None else {}
    return outcome | {"code": {}} | void
