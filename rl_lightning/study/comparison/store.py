"""A study's folder: its design, and each arm's outcome as soon as there is one."""

import dataclasses
import io
import json
import operator
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from rl_lightning.core import fingerprint, stored
from rl_lightning.core.checkpoint import require_whole
from rl_lightning.core.formats import FORMAT, upgrade_arm, upgrade_design
from rl_lightning.core.saving import kept_defaults
from rl_lightning.files import safe_name, write_json, write_whole
from rl_lightning.study.comparison.arms import Design
from rl_lightning.study.comparison.trial import Outcome
from rl_lightning.study.conditions import Arm
from rl_lightning.types import UsageError

DESIGN = "design.json"


def begin(folder: Path, design: Design) -> None:
    if (folder / DESIGN).exists():
        raise UsageError(f"{folder} holds a study already; resume it, or choose another log_dir")
    arms = [{"text": a.text, "settings": a.settings, "defaults": a.defaults} for a in design.arms]
    write_json(folder / DESIGN, {"format": FORMAT, "arms": arms})


def new_board(folder: Path, arm: Arm, caption: str) -> Path:
    """An empty folder for the curves of an arm that is about to train."""
    board = folder.resolve() / "tensorboard" / f"{arm.number}_{safe_name(caption)}"
    for old in board.glob("events.out.tfevents.*"):  # of an attempt that didn't finish
        old.unlink()
    board.mkdir(parents=True, exist_ok=True)
    return board


def save(folder: Path, arm: Arm, outcome: Outcome, board: Path) -> None:
    """The JSON goes last, and marks the arm as finished."""
    stem, fields = folder / "arms" / str(arm.number), outcome._asdict()
    episodes, policy = fields.pop("episodes"), fields.pop("policy")
    for name, contents in fields.pop("events").items():
        write_whole(board / Path(name).name, operator.methodcaller("write", contents))
    write_whole(stem.with_suffix(".ckpt"), lambda file: file.write(policy))
    write_whole(stem.with_suffix(".npz"), lambda file: np.savez_compressed(file, **episodes))
    write_json(stem.with_suffix(".json"), fields)


def resume(folder: Path, design: Design) -> dict[int, Outcome]:
    """The finished arms by number. `design` must be the folder's, and takes its rewards' text."""
    try:
        saved = json.loads((folder / DESIGN).read_bytes())
        version, before = saved["format"], saved["arms"]
    except (OSError, ValueError, KeyError, TypeError):
        raise UsageError(f"{folder} is no study folder: it has no readable {DESIGN}") from None
    if version > FORMAT:
        raise UsageError(f"{folder} has format version {version}; upgrade rl_lightning")
    if len(before) != len(design.arms):
        raise UsageError(f"can't resume a study of {len(before)} arms with {len(design.arms)}")
    design.arms = [_as_it_began(*pair, version) for pair in zip(design.arms, before)]
    stems = {arm.number: folder / "arms" / str(arm.number) for arm in design.arms}
    return {
        arm.number: _load(stems[arm.number], arm)
        for arm in design.arms
        if stems[arm.number].with_suffix(".json").exists()
    }


def _as_it_began(arm: Arm, saved: dict[str, Any], version: int) -> Arm:
    saved = upgrade_design(version, saved, arm.task, arm.threshold)
    kept = kept_defaults(saved["defaults"], arm.defaults)
    if changes := stored.changes(saved["settings"], settings := arm.settings | kept):
        raise UsageError(
            f"can't resume with changed settings: in arm {arm.number}, {'; '.join(changes)}"
        )
    return dataclasses.replace(
        arm, text=saved["text"], settings=settings, defaults=arm.defaults | kept
    )


def _load(stem: Path, arm: Arm) -> Outcome:
    way_out = f"delete {stem}.json to train that arm again"
    try:
        with stem.with_suffix(".npz").open("rb") as file:
            episodes = dict(np.load(file))
        fields = upgrade_arm(json.loads(stem.with_suffix(".json").read_bytes()), arm.threshold)
        require_whole(policy := io.BytesIO(stem.with_suffix(".ckpt").read_bytes()))
        outcome = Outcome(**fields, episodes=episodes, policy=policy.getvalue())
    except (
        OSError,
        EOFError,
        ValueError,
        TypeError,
        KeyError,
        zlib.error,
        zipfile.BadZipFile,
    ) as error:
        raise UsageError(f"can't read the files of arm {arm.number} ({error}); {way_out}") from None
    if outcome.payments != arm.payments:
        raise UsageError(f"the reward {arm.text!r} has changed since its arm trained; {way_out}")
    if edited := fingerprint.edits(outcome.code, arm.code):
        raise UsageError(
            f"this has been edited since the arm {arm.text!r} trained: {'; '.join(edited)}; "
            f"{way_out}"
        )
    return outcome
