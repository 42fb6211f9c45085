"""From whatever names an env, to one Gymnasium env or a vector of them, and what wraps it."""

import inspect
import os
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium import wrappers
from gymnasium.vector import VectorEnv

from rl_lightning import user_code
from rl_lightning.envs import games, generators, pools
from rl_lightning.envs.base import TensorEnv
from rl_lightning.envs.reading import layers
from rl_lightning.types import UsageError

ENVPOOL, MINIGRID = "envpool:", "minigrid:MiniGrid-"
WIDTHS = ("n", "n_envs")  # other names for `num_envs`, if they have no default
GIVEN_AS_TENSORS = "given_as_tensors"  # names the `TensorEnv` of a view that the user never saw


@dataclass(frozen=True)
class _InEnvPool:
    id: str

    def __call__(self, num_envs: int, **kwargs: Any) -> Any:
        try:
            import envpool
        except ImportError:
            raise UsageError(
                f'{ENVPOOL}{self.id} needs EnvPool: pip install "rl-lightning[envpool]"'
            ) from None
        if self.id not in (ids := envpool.list_all_envs()):
            raise UsageError(f"EnvPool has no {self.id!r}.{user_code.suggest(self.id, ids)}")
        try:
            return envpool.make_gymnasium(self.id, num_envs=num_envs, **kwargs)
        except TypeError as error:
            raise UsageError(f"env_kwargs don't fit {ENVPOOL}{self.id}: {error}") from error


def is_vector(source: Any, kwargs: dict[str, Any]) -> bool:
    return _width_argument(_resolved(source), kwargs) is not None


def _resolved(source: Any) -> Any:
    in_envpool = isinstance(source, str) and source.startswith(ENVPOOL)
    return _InEnvPool(source.removeprefix(ENVPOOL)) if in_envpool else source


def _width_argument(source: Any, kwargs: dict[str, Any]) -> str | None:
    """The name of the argument that says how many envs to make, if nothing else gives it."""
    if not callable(source) or isinstance(source, type) and not issubclass(source, VectorEnv):
        return None
    free = {k: p for k, p in inspect.signature(source).parameters.items() if k not in kwargs}
    required = [name for name, p in free.items() if p.default is p.empty]
    return "num_envs" if "num_envs" in free else next(filter(WIDTHS.__contains__, required), None)


def vector(source: Any, kwargs: dict[str, Any], width: int, time_limit: int | None) -> VectorEnv:
    function = _resolved(source)
    if isinstance(function, _InEnvPool) and time_limit:
        kwargs = kwargs | {"max_episode_steps": time_limit}
    with generators.seeded(0):
        made = function(**kwargs, **{str(_width_argument(function, kwargs)): width})
    if not isinstance(made, VectorEnv) or made.num_envs != width:
        got = f"{made.num_envs} envs" if isinstance(made, VectorEnv) else type(made).__name__
        raise UsageError(
            f"a function of num_envs must return a gymnasium.vector.VectorEnv of that many envs, "
            f"but for {width} it returned {got}. If the argument means something else, give it "
            "in env_kwargs"
        )
    return made


def single(source: Any, kwargs: dict[str, Any], time_limit: int | None) -> gym.Env:
    """Every copy is made from the same state of the global generators, and so is the same env."""
    if is_vector(source, kwargs):
        return pools.Single(vector(source, kwargs, 1, time_limit))
    with generators.seeded(0):
        if isinstance(source, str):
            return _registered(source, kwargs, time_limit)
        is_made = isinstance(source, gym.Env | VectorEnv | TensorEnv) or not callable(source)
        if is_made and kwargs:
            raise UsageError("env_kwargs are for an id, a class or a function, not for an instance")
        env = source if is_made else _called(source, kwargs)
    if isinstance(env, VectorEnv):
        raise UsageError(
            "training and evaluation need vector envs of different sizes, so give a function of "
            'num_envs, such as `lambda num_envs: gym.make_vec("Hopper-v5", num_envs)`'
        )
    if isinstance(env, TensorEnv):
        setattr(view := env.gymnasium(time_limit=time_limit), GIVEN_AS_TENSORS, env)
        return view
    if not isinstance(env, gym.Env):
        raise UsageError(
            f"env is, or returned, a {type(env).__name__}, which is no gymnasium.Env. If it is "
            "written for the old `gym`, port it to Gymnasium (step returns five values) or wrap "
            "it with the shimmy package"
        )
    return env


def _called(function: Any, kwargs: dict[str, Any]) -> Any:
    try:
        inspect.signature(function).bind(**kwargs)
    except TypeError as error:
        name = getattr(function, "__name__", "the env")
        raise UsageError(f"env_kwargs don't fit {name}: {error}") from None
    return function(**kwargs)


def _registered(name: str, kwargs: dict[str, Any], time_limit: int | None) -> gym.Env:
    try:
        if games.is_game(name):
            return games.make(name, kwargs, time_limit)
        with user_code.importable(os.getcwd()):
            env = gym.make(name, time_limit, disable_env_checker=True, **kwargs)
    except (gym.error.Error, ModuleNotFoundError) as error:
        raise UsageError(f"can't make the environment {name!r}: {error}") from error
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise UsageError(f"env_kwargs don't fit {name}: {error}") from error
    return _without_mission(env, time_limit) if name.startswith(MINIGRID) else env


def _without_mission(env: Any, time_limit: int | None) -> gym.Env:
    """MiniGrid's mission is text. Where it is always the same, it says nothing."""
    if env.observation_space["mission"].ordered_placeholders is None:
        env = gym.wrappers.FilterObservation(env, ["direction", "image"])
    return env if time_limit else gym.wrappers.TimeLimit(env, env.unwrapped.max_steps)


def name_of(env: Any) -> str:
    if isinstance(env, gym.Env) and not isinstance(env, VectorEnv):
        inner = env.unwrapped
        return inner.spec.id if inner.spec else type(getattr(inner, "tensor_env", inner)).__name__
    own = type(env).__name__ if isinstance(env, TensorEnv) else "env"
    return getattr(env, "__name__", own).strip("<>")


def every_layer(env: gym.Env) -> list[Any]:
    """For a vector env, those of its first env too, if that can be reached."""
    if not isinstance(inner := env.unwrapped, pools.Single):
        return layers(env)
    return layers(inner.pool.envs) + [
        layer for own in getattr(inner.pool.inner, "envs", [])[:1] for layer in layers(own)
    ]


def stack_of(env: gym.Env) -> int:
    """How many frames an observation holds. It saves memory, and does no harm if it is wrong."""
    for layer in every_layer(env):
        if isinstance(layer, wrappers.FrameStackObservation):
            return layer.stack_size
    shape, is_pool = env.observation_space.shape or (), isinstance(env.unwrapped, pools.Single)
    return 4 if is_pool and len(shape) > 2 and shape[0] == 4 else 1  # as ALE's and EnvPool's stack


def require_no_running_statistics(every_layer: list[Any]) -> None:
    for layer in every_layer:
        for name, setting in (("NormalizeObservation", "obs"), ("NormalizeReward", "reward")):
            kinds = getattr(wrappers, name), getattr(wrappers.vector, name)
            if isinstance(layer, kinds) and layer.update_running_mean:
                raise UsageError(
                    f"{name} keeps other statistics in each copy of the env, so training, "
                    "evaluation and checkpoints would disagree. Take it off: by default "
                    f'({setting}_scale="auto") the agent does the same, and saves its statistics'
                )


def time_limit_of(env: gym.Env) -> int | None:
    limits = [  # `spec` shows them only for registered envs
        layer._max_episode_steps for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)
    ]
    if isinstance(inner := env.unwrapped, pools.Single) and (own := inner.pool.time_limit()):
        limits.append(own)
    return min(limits, default=None)
