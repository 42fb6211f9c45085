"""`check_algorithm`: does a subclass learn, bootstrap rightly, resume, compile and batch?"""

import functools
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer

from rl_lightning import quiet
from rl_lightning.algorithms import Algorithm, Episodic, OffPolicy
from rl_lightning.engine.authors import is_ours
from rl_lightning.engine.compiler.accelerate import without_compiler
from rl_lightning.testing.crossroads import SHOULD_GO, Crossroads, State, observe
from rl_lightning.types import UsageError

COMMON = {"hidden_sizes": [32], "lr": 1e-2, "gamma": 0.95, "eval_every": 0, "max_episode_steps": 5}
COMMON["seed"] = 0  # whatever `seed_everything` has been told
OFF_POLICY = {
    **{"total_steps": 2_000, "steps_per_block": 100, "updates_per_block": 30, "batch_size": 128},
    **{"n_step": 1, "learning_starts": 500, "epsilon_steps": 2_000, "target_sync": 50, "tau": 0.2},
    **{"initial_alpha": 0.2, "exploration_noise": 0.5, "lr": 5e-3},
}
ON_POLICY = {
    "total_steps": 16_000,
    "num_envs": 32,
    "rollout_steps": 8,
    "epochs": 2,
    "entropy_weight": 0.1,
}
BOOTSTRAP_HOOKS = ("loss", "prepare", "next_value", "periodic", "after_update")
ALL_HOOKS = (*BOOTSTRAP_HOOKS, "act", "objectives", "build_networks", "configure_optimizers")

Make = Callable[..., Algorithm]


def check_algorithm(algorithm: type[Algorithm], **settings: Any) -> list[str]:
    """Return the checks passed, or raise an AssertionError that names the hooks at fault.

    It trains on a seven-state env with known answers, and takes seconds. Compiling is checked by
    tracing the hooks and running the trace, which needs no C++ compiler. `settings` go to the
    constructor, over the small ones that the checks choose.
    """
    passed, failures = [], []
    with quiet.libraries(), quiet.below(logging.ERROR, "rl_lightning"):
        for kind, make in _makers(algorithm, settings).items():
            results = _choices(make)
            for name, check in (
                ("compiles", _compiles),
                ("resumes", _resumes),
                ("batches", _batches),
            ):
                results[name] = check(make)
            passed += [f"{name} ({kind})" for name, fault in results.items() if not fault]
            failures += [f"- {name} ({kind}): {fault}" for name, fault in results.items() if fault]
    if failures:
        raise AssertionError("\n".join([f"{algorithm.__name__} failed:", *failures]))
    return passed


def _makers(algorithm: Make, settings: dict[str, Any]) -> dict[str, Make]:
    """A way to construct the algorithm for each kind of action that it takes."""
    makers: dict[str, Make] = {}
    refusal = None
    for kind in ("discrete", "continuous"):
        env = functools.partial(Crossroads, kind == "continuous")
        try:
            sample = algorithm(env, **settings)
        except UsageError as error:
            refusal = error
            continue
        wanted = COMMON | (OFF_POLICY if isinstance(sample, OffPolicy) else ON_POLICY)
        free = {k: v for k, v in wanted.items() if k in sample.arguments}
        makers[f"{kind} actions"] = functools.partial(
            algorithm, env, compile=False, **free | settings
        )
    if not makers and refusal:
        raise refusal
    return makers


def _fit(agent: Algorithm, resume: Path | None = None, blocks: int = -1) -> Trainer:
    trainer = quiet.trainer(max_steps=blocks)
    trainer.fit(agent, ckpt_path=resume)
    return trainer


def _suspects(agent: Algorithm, hooks: tuple[str, ...]) -> str:
    """Those of `hooks` that the user wrote, or all of them if none."""
    present = [name for name in hooks if hasattr(agent, name)]
    own = [n for n in present if not is_ours(getattr(agent, n).__module__)]
    return "Look at " + ", ".join(f"`{name}`" for name in own or present) + "."


def _choices(make: Make) -> dict[str, str | None]:
    _fit(agent := make())
    wrong = {
        state for state in State if bool(agent.predict(observe(state)) > 0) != (state in SHOULD_GO)
    }
    if wrong & {State.GO_PAYS, State.STAY_PAYS}:
        return {"learns": f"it misses a reward that is paid at once. {_suspects(agent, ALL_HOOKS)}"}
    where = _suspects(agent, BOOTSTRAP_HOOKS)
    faults = {
        State.DELAYED: ("learns", "it misses a reward that comes one step later"),
        State.TIME_LIMIT: ("bootstraps through a time limit", "it takes `truncated` for the end"),
        State.TERMINAL: ("stops at a termination", "it counts what would follow `terminated`"),
    }
    if State.DELAYED in wrong or isinstance(agent, Episodic):  # whole returns need no bootstrap
        del faults[State.TIME_LIMIT]
    return {
        name: f"{fault}. {where}" if state in wrong else None
        for state, (name, fault) in faults.items()
    }


def _short(make: Make, **changes: Any) -> Algorithm:
    """An agent that updates from its first block on, and only a few times in each."""
    free = getattr(make, "keywords", {})
    quick = {"learning_starts": 0, "updates_per_block": 3}
    return make(**{k: v for k, v in quick.items() if k in free} | changes)


def _largest_gap(first: Algorithm, second: Algorithm) -> float:
    pairs = zip(first.parameters(), second.parameters())
    return float(torch.stack([(a - b).detach().abs().max() for a, b in pairs]).max())


def _compiles(make: Make) -> str | None:
    eager, traced = _short(make), _short(make, compile=True)
    _fit(eager, blocks=3)
    with without_compiler():
        _fit(traced, blocks=3)
    if refused := traced.session.engine.refused:
        return "; ".join(dict.fromkeys(refused.values())) + "."
    if not _largest_gap(eager, traced) < 1e-3:
        return f"its trace computes something else than it does. {_suspects(eager, ALL_HOOKS)}"
    return None


def _resumes(make: Make) -> str | None:
    straight, resumed = _short(make), _short(make)
    _fit(straight, blocks=6)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "half.ckpt")
        _fit(_short(make), blocks=3).save_checkpoint(path, weights_only=False)
        _fit(resumed, resume=path, blocks=6)
    if _largest_gap(straight, resumed) == 0:
        return None
    return (
        "a resumed run ends with other weights. Keep whatever changes in a buffer "
        f"(register_buffer), and draw random numbers from torch. {_suspects(straight, ALL_HOOKS)}"
    )


def _batches(make: Make) -> str | None:
    """Whatever is done to one member's weights, the other must end exactly as it would have."""
    plain, disturbed = _short(make, seeds=2), _short(make, seeds=2)
    with torch.no_grad():
        for parameter in disturbed.parameters():
            parameter[1] = 0.5 * parameter[1] + 0.1
    try:
        for agent in (plain, disturbed):
            _fit(
                agent, blocks=1 if isinstance(agent, Episodic) else 3
            )  # which waits for the longest
    except UsageError as error:
        return f"{error}."
    if _largest_gap(plain.member(0), disturbed.member(0)) < 1e-6:
        return None
    return f"one seed's weights affect another's. {_suspects(plain, ALL_HOOKS)}"
