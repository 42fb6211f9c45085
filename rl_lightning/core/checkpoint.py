"""The checkpoint format, and reading and writing it safely.

A checkpoint is Lightning's, with one more entry, `KEY`: how to build the agent again and, unless
it holds weights only, the state of its training. It loads with `weights_only=True`.
"""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import gymnasium as gym
import lightning
import torch
from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch.plugins.io import TorchCheckpointIO

from rl_lightning import rewards, user_code
from rl_lightning.core import fingerprint, formats
from rl_lightning.core.formats import FORMAT
from rl_lightning.core.stored import NotStored, changes, from_stored, to_stored
from rl_lightning.envs.task import Task
from rl_lightning.files import write_whole
from rl_lightning.types import UsageError

KEY = "rl_lightning"

MAY_CHANGE = {
    "total_steps",
    "total_episodes",
    "lr_decay_steps",
    "eval_every",
    "compile",
    "check_finite",
    "env_workers",
}
"""The settings that a resumed run may change."""

REWARDS, FUNCTIONS = ("reward", "true_reward"), ("network", "encoder", "optimizer")
NOT_FOR_PREDICTING = {"env", "env_kwargs", *REWARDS, "optimizer"}


def stored_reward(reward: rewards.Reward | NotStored) -> Any:
    """Text, if the reward is made of built-in terms alone."""
    if isinstance(reward, rewards.Reward) and rewards.builtin.is_built_in(reward):
        return str(reward)
    return to_stored(NotStored(str(reward)))


def save_weights(header: dict[str, Any], weights: dict[str, torch.Tensor], file: IO[bytes]) -> None:
    """A small checkpoint that predicts, but can't be resumed."""
    contents = {"state_dict": {name: x.cpu() for name, x in weights.items()}, KEY: header}
    save(contents | {"pytorch-lightning_version": lightning.__version__}, file)


def located(path: str | Path, kind: str = "best") -> Path:
    """A checkpoint's path as it is, or that of a run folder's best or last one."""
    path = Path(path).expanduser()
    return path / f"checkpoints/{kind}.ckpt" if path.is_dir() else path


def read(path: str | Path, mmap: bool = False) -> dict[str, Any]:
    """Onto the CPU. With `mmap`, a local file's tensors aren't read until they are used."""
    try:
        with get_filesystem(path).open(os.fspath(path), "rb") as file:
            require_whole(file)
            checkpoint = torch.load(path if mmap else file, "cpu", weights_only=True, mmap=mmap)
    except FileNotFoundError:
        raise UsageError(f"there is no checkpoint {path}") from None
    except (PermissionError, IsADirectoryError) as error:
        raise UsageError(f"can't read the checkpoint {path}: {error.strerror}") from None
    except Exception as error:  # torch raises many kinds, by where the damage is
        raise UsageError(
            f"{path} is damaged, cut short, or no rl_lightning checkpoint: it can't be read as "
            "tensors and plain data"
        ) from error
    require_ours(checkpoint, str(path))
    return checkpoint


def require_whole(file: IO[bytes]) -> None:
    """Torch writes a checksum of each part of a file, but doesn't look at them when it loads."""
    with zipfile.ZipFile(file) as archive:
        if part := archive.testzip():
            raise zipfile.BadZipFile(f"the checksum of {part} is wrong")
    file.seek(0)


def save(contents: dict[str, Any], file: IO[bytes]) -> None:
    """With checksums, even in a program that has turned them off."""
    before = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    try:
        torch.save(contents, file)
    finally:
        torch.serialization.set_crc32_options(before)


def require_ours(checkpoint: Any, name: str = "the checkpoint") -> dict[str, Any]:
    saved = checkpoint.get(KEY) if isinstance(checkpoint, dict) else None
    if not isinstance(saved, dict) or not isinstance(saved.get("format"), int):
        raise UsageError(f"{name} was not written by rl_lightning")
    if saved["format"] > FORMAT:
        raise UsageError(
            f"{name} has format version {saved['format']}, newer than this rl_lightning reads "
            f"({FORMAT}); upgrade rl_lightning"
        )
    formats.upgrade_checkpoint(checkpoint, saved)
    return saved


def require_class(saved: dict[str, Any], cls: type) -> None:
    if saved["algorithm"] not in [parent.__name__ for parent in cls.__mro__]:
        raise UsageError(f"the checkpoint holds a {saved['algorithm']}, not a {cls.__name__}")


def arguments_in(saved: dict[str, Any]) -> dict[str, Any]:
    """None of them can name code to run."""
    arguments = {name: from_stored(value) for name, value in saved["arguments"].items()}
    for name in (name for name in REWARDS + FUNCTIONS if isinstance(arguments.get(name), str)):
        if name in REWARDS:
            arguments[name] = str(rewards.parse(arguments[name], False))
        elif user_code.is_reference(arguments[name]):  # or else a subclass's own word
            arguments[name] = NotStored(arguments[name])
    return arguments


def blueprint(saved: dict[str, Any], given: dict[str, Any]) -> tuple[Task, dict[str, Any]]:
    """The task and arguments of a saved agent. Only `given` arguments can name code to run."""
    arguments = arguments_in(saved)
    for name, value in (arguments | given).items():
        if isinstance(value, NotStored) and name not in NOT_FOR_PREDICTING:
            raise UsageError(
                f"{name} was your own code or data ({value.name}); pass it again as {name}="
            )
    kwargs = arguments.get("env_kwargs") or {}
    task = Task.rebuild(saved["task"], None if isinstance(kwargs, NotStored) else kwargs)
    if given.keys() & {"env", "env_kwargs", "max_episode_steps"}:
        task = _given_task(task, arguments | given, "env" in given, saved["task"]["id"])
    return task, arguments | given


def _given_task(stored: Task, arguments: dict[str, Any], has_env: bool, env_id: Any) -> Task:
    kwargs = arguments.get("env_kwargs")
    if isinstance(kwargs, NotStored):
        raise UsageError(f"env_kwargs held your own code or data ({kwargs.name}); pass them again")
    env = arguments["env"]
    if not has_env:
        env = env_id if env_id in gym.registry else stored.require_source()
    trying = bool(stored.mask_size), arguments.get("env_copies", "auto")
    task = Task.of(env, kwargs, arguments.get("max_episode_steps"), *trying)
    require_same_spaces(stored, task)
    return task


def require_same_spaces(stored: Task, task: Task) -> None:
    require_same_mask(bool(stored.mask_size), task)
    for space in ("observation_space", "action_space"):
        # A float's width doesn't count: EnvPool's actions are wider than Gymnasium's.
        old, new = (str(x.describe()[space]).replace("float64", "float32") for x in (stored, task))
        if old != new:
            raise UsageError(
                f"the agent was trained with the {space} {getattr(stored, space)}, "
                f"but {task.name} has {getattr(task, space)}"
            )


def require_same_mask(had_one: bool, task: Task) -> None:
    if had_one != bool(task.mask_size):
        then, now = ("under an", "none") if had_one else ("with no", "one; set action_mask=False")
        raise UsageError(f"the agent was trained {then} action mask, but {task.name} has {now}")


def require_given_again(arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if isinstance(value, NotStored) and name != "env":
            raise UsageError(
                f"this agent's {name} was your own code or data ({value.name}), which "
                f"checkpoints don't hold; to train it, pass {name}= when you load it"
            )


def require_same_run(
    saved: dict[str, Any], now: dict[str, Any], code: fingerprint.Fingerprint | None
) -> None:
    """Refuse to resume with a change that the saved state can't follow. No `code`: any will do."""
    if "training" not in saved:
        raise UsageError("this checkpoint holds weights only; resume from last.ckpt")
    before, after = (h["settings"] | {"algorithm": h["algorithm"]} for h in (saved, now))
    before, after = before | _facts(saved["task"]), after | _facts(now["task"])
    before["tensor_env"] = saved["training"]["plan"]["tensor_env"]
    if after["tensor_env"] == "auto":
        del after["tensor_env"]
    # A setting that the run assigned may be given as it began, or as it has become.
    for name, value in saved["assigned"].items():
        if name in now["assigned"] or after.get(name) == value:
            before[name] = value
    after = {
        k: x for k, x in (after | now["assigned"]).items() if k not in {*MAY_CHANGE, "threshold"}
    }
    if changed := changes(before, after):
        raise UsageError(
            f"can't resume with changed settings: {'; '.join(changed)}. "
            f"Only these may change: {', '.join(sorted(MAY_CHANGE))}"
        )
    if edited := fingerprint.edits(saved["code"], code or {}):
        raise UsageError(
            f"can't resume, as this has been edited since the checkpoint: {'; '.join(edited)}. "
            "Put it back or, to mix the two versions in one run, give --accept_edits true (in "
            "Python, set agent.accept_edits = True)"
        )


def _facts(task: dict[str, Any]) -> dict[str, Any]:
    """Those that a run's saved state depends on."""
    own = {name: value for name, value in task.items() if name not in ("habits", "info_keys")}
    mask, why_one = task["habits"]["mask"], task["habits"]["why_one"]
    return own | {"having an action mask": bool(mask), "being run as one env": bool(why_one)}


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer isn't atomic across file systems, and can swallow a failure."""

    def __init__(self, on_saving: Callable[[], object] = tuple) -> None:
        self.on_saving = on_saving

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        self.on_saving()
        if "file" not in get_filesystem(path).protocol:
            super().save_checkpoint(checkpoint, path, storage_options)
        else:
            write_whole(Path(path), lambda file: save(checkpoint, file))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read(path)
