"""An agent's entry in a checkpoint, and the way from that entry back to an agent."""

import logging
from collections.abc import Collection
from typing import Any

from rl_lightning.core import assignments, checkpoint, formats
from rl_lightning.core.stored import changes, from_stored, plain, to_stored
from rl_lightning.engine import population
from rl_lightning.engine.authors import is_ours
from rl_lightning.types import UsageError

log = logging.getLogger(__name__)


def header(agent: Any) -> dict[str, Any]:
    """How to construct this agent again."""
    arguments = to_stored(agent.arguments)
    rewards = {name: getattr(agent, name) for name in checkpoint.REWARDS}
    arguments |= {k: checkpoint.stored_reward(x) for k, x in rewards.items() if k in arguments}
    named = {"env": agent.task.name} | {name: str(x) for name, x in rewards.items()}
    files = (name for name in checkpoint.FUNCTIONS if isinstance(agent.settings.get(name), str))
    named |= {name: agent.settings[name].rpartition(":")[2] for name in files}
    return {
        "format": formats.FORMAT,
        "algorithm": type(agent).__name__,
        "built_in": is_ours(type(agent).__module__),
        "arguments": arguments,
        "defaults": agent.defaults,  # so that a later default changes nothing
        "settings": plain(agent.settings) | named,
        "identity": {"seed": agent.seed, "seeds": agent.seeds},
        "assigned": to_stored(agent.assigned),
        "task": agent.task.describe(),
        "env_steps": agent.env_steps,
    }


def agent_in(contents: dict[str, Any], cls: Any, given: dict[str, Any]) -> Any:
    """As a `cls`, with the `given` arguments in place of its own."""
    checkpoint.require_class(saved := contents[checkpoint.KEY], cls)
    identity, defaults = (
        {k: x for k, x in saved[part].items() if k not in given}
        for part in ("identity", "defaults")
    )
    agent = cls.on_task(*checkpoint.blueprint(saved, given), **identity, defaults=defaults)
    cls.on_load_checkpoint(agent, contents)
    formats.match_names(contents, saved, agent.state_dict())
    weights = contents["state_dict"]
    for part, names in agent.equipment.items():
        if changes(saved["settings"], {k: plain(given[k]) for k in given.keys() & names}):
            weights = {k: x for k, x in weights.items() if not k.startswith(f"{part}.")}
            weights |= getattr(agent, part).state_dict(prefix=f"{part}.")
    try:
        agent.load_state_dict(weights)
    except RuntimeError as error:
        raise UsageError(
            f"the checkpoint's weights don't fit this {cls.__name__}: {error}"
        ) from None
    go_on_from(saved, agent, but=given)
    return agent.eval()


def go_on_from(saved: dict[str, Any], agent: Any, but: Collection[str]) -> None:
    """Take on a checkpoint's step count, and the settings that its run had assigned."""
    agent.reach(saved["env_steps"])
    for name, value in from_stored(saved["assigned"]).items():
        if name not in but:
            assignments.take_on(agent, name, value)


def prepare_to_resume(saved: dict[str, Any], agent: Any) -> None:
    """Give the agent the defaults that the run began with, and refuse any other difference."""
    if kept := kept_defaults(saved["defaults"], agent.defaults):
        log.warning(f"This run began with other defaults, and keeps its own {', '.join(kept)}.")
        usual = {name: x for name, x in agent.defaults.items() if name not in agent.suited}
        then = {name: x for name, x in saved["defaults"].items() if name in agent.suited}
        _construct_again(agent, usual | then | kept)
    code = None if agent.accept_edits else agent.original_code
    checkpoint.require_same_run(saved, header(agent), code)
    agent.task.info_keys.update(saved["task"]["info_keys"])


def kept_defaults(then: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """Those of the settings that nobody chose, then or now, whose defaults have changed."""
    return {name: value for name, value in then.items() if now.get(name, value) != value}


def _construct_again(agent: Any, defaults: dict[str, Any]) -> None:
    """In place, as a Trainer holds it already."""
    trainer, assigned = agent._trainer, agent.assigned
    arguments = {name: x for name, x in agent.arguments.items() if name not in agent.suited}
    for name in ("_hparams", population.EACH):
        vars(agent).pop(name, None)
    vars(agent).update(_watched=frozenset(), _given={"defaults": defaults})
    type(agent).__init__(agent, **arguments)
    vars(agent)["_trainer"] = trainer
    for name, value in assigned.items():
        assignments.take_on(agent, name, value)
