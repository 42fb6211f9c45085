"""Defaults that follow from the env, which is therefore opened before the constructors run."""

import inspect
from typing import Any

from rl_lightning.core.settings import fitted
from rl_lightning.encoders import LARGE, Image
from rl_lightning.envs import games, images
from rl_lightning.envs.task import Task
from rl_lightning.types import UsageError

OF_THE_ENV = ("env", "env_kwargs", "max_episode_steps", "action_mask", "env_copies")


def task_of(agent: Any, *arguments: Any) -> Task:
    """For the settings `OF_THE_ENV`. It is opened again only if a mixin has changed them."""
    if "task" in vars(agent):  # a checkpoint or a population has supplied it
        return agent.task
    earlier, task = vars(agent).pop("_opened", ((), None))
    is_same = task and all(a is b for a, b in zip(earlier, arguments))
    return task if is_same else Task.of(*arguments)


def images_of(task: Task, said: images.Images, encoder: Any, network: Any) -> tuple[Image, ...]:
    """A `network` of the user's is given flat observations, unless they say otherwise."""
    if said == "auto" and network is not None and encoder is None:
        return ()
    if said == "auto" and task.name.startswith(games.MINATAR):
        said = "channels_last"
    if not (found := images.find(task.observation_space, said)) and encoder is not None:
        raise UsageError(
            f"encoder is for images, and none was found in {task.observation_space}; set images "
            "to 'channels_first' or 'channels_last' if there is one"
        )
    return found


def defaults(agent: Any, base: type, given: dict[str, Any]) -> dict[str, Any]:
    """Those that differ from the constructors' own. `base` takes the settings of the env."""
    parameters = inspect.signature(vars(base)["__init__"]).parameters

    def setting(name: str) -> Any:
        return fitted(name, given.get(name, parameters[name].default), parameters[name].annotation)

    if "env" not in given:
        return {}
    arguments = tuple(map(setting, OF_THE_ENV))
    task = task_of(agent, *arguments)
    if "task" not in vars(agent):
        vars(agent)["_opened"] = arguments, task
    found = images_of(task, *map(setting, ("images", "encoder", "network")))
    is_large = any(image.height * image.width >= LARGE**2 for image in found)
    return agent.suited_defaults(task, is_large, given)
