"""When an env's own threshold says what "solved" means: for its own reward and time limit only."""

from typing import Any

import gymnasium as gym
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec

from rl_lightning.envs.base import TensorEnv
from rl_lightning.envs.known import known

OF_MAKING = ("render_mode", "num_envs", "vectorization_mode", "vector_kwargs", "max_episode_steps")

# These leave every reward, start and ending as it is.
NEUTRAL = (
    *(gym.ObservationWrapper, gym.ActionWrapper, wrappers.TimeLimit, wrappers.OrderEnforcing),
    *(wrappers.PassiveEnvChecker, wrappers.RecordEpisodeStatistics, wrappers.RecordVideo),
    *(wrappers.RenderCollection, wrappers.HumanRendering, wrappers.FrameStackObservation),
    *(wrappers.TimeAwareObservation, wrappers.DelayObservation, gym.Wrapper),
    *(gym.vector.SyncVectorEnv, wrappers.vector.RecordEpisodeStatistics),
)


def of(layers: list[Any], time_limit: int | None, is_id: bool) -> tuple[float | None, str]:
    """The threshold; or None and, if the env has one that doesn't apply, the reason.

    `layers` are the wrappers from the outside in, and then the env.
    """
    *wrapping, env = layers
    spec, tensors = env.spec, getattr(env, "tensor_env", None)
    if isinstance(tensors, TensorEnv):
        name, threshold = type(tensors).__name__, tensors.reward_threshold
        is_own = time_limit == tensors.max_episode_steps
        changed = "" if is_own else f"with a time limit of {time_limit}"
    elif isinstance(spec, EnvSpec):
        name, threshold = spec.id, known(spec.id).threshold or spec.reward_threshold
        changed = _change(spec.id, spec.kwargs, time_limit)
    else:
        return None, ""
    if threshold is None:
        return None, ""
    for wrapper in [] if is_id else wrapping:  # an id's wrappers are part of it
        if not _is_neutral(type(wrapper)):
            changed = f"under the wrapper {type(wrapper).__name__}"
    if changed:
        return None, f"{name}'s threshold of {threshold:g} doesn't apply {changed}"
    return float(threshold), ""


def applies_to_id(name: str, kwargs: dict[str, Any] | None, time_limit: int) -> bool:
    own_limit = name in gym.registry and gym.registry[name].max_episode_steps
    return not _change(name, kwargs or {}, time_limit if own_limit else None)


def _change(name: str, kwargs: dict[str, Any], time_limit: int | None) -> str:
    """How this differs from the env that was registered, if it does."""
    if (registered := gym.registry.get(name)) is None:
        return ""
    if time_limit != registered.max_episode_steps:
        return f"with a time limit of {time_limit}"
    for key, value in kwargs.items():
        if key not in OF_MAKING and repr(value) != repr(registered.kwargs.get(key, ...)):
            return f"with another {key}"
    return ""


def _is_neutral(cls: type) -> bool:
    return all(
        any(getattr(cls, method) is getattr(known, method) for known in NEUTRAL)
        for method in ("step", "reset")
    )
