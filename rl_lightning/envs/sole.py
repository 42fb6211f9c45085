"""An env of which there is one: whoever resets it has it until that episode ends."""

import weakref
from collections.abc import Callable, Sequence
from typing import IO, Any

import gymnasium as gym


class Sole:
    """It is opened for the first loan, and closed after the last unless it is `kept`."""

    def __init__(self, kept: gym.Env | None = None, files: Sequence[IO[Any]] = ()) -> None:
        self.env, self.is_kept, self.files, self.loans = kept, kept is not None, files, 0
        self.finish: Callable[[], None] | None = None  # plays out the episode that is under way

    @classmethod
    def owning(cls, env: gym.Env, files: Sequence[IO[Any]]) -> "Sole":
        """Opening it again would overwrite its files, so it stays open while it has an owner."""
        weakref.finalize(sole := cls(env, files), env.close)
        return sole

    def lend(self, open_env: Callable[[], gym.Env], render: bool) -> gym.Env:
        self.env = open_env() if self.env is None else self.env
        self.loans += 1
        return _Loan(self, render)

    def vacate(self) -> None:
        finish, self.finish = self.finish, None
        if finish:
            finish()

    def take_back(self) -> None:
        self.loans -= 1
        for file in self.files:
            if not file.closed:
                file.flush()
        if self.env is not None and not (self.loans or self.is_kept):
            env, self.env = self.env, None
            env.close()


class _Loan(gym.Wrapper):
    def __init__(self, sole: Sole, render: bool) -> None:
        assert sole.env is not None
        super().__init__(sole.env)
        self.sole: Sole | None = sole
        self.renders = render and "rgb_array" in self.metadata.get("render_modes", ())

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        assert self.sole
        self.sole.vacate()
        return self.env.reset(seed=seed, options=options)

    def render(self) -> Any:
        own = self.unwrapped.render_mode
        self.unwrapped.render_mode = "rgb_array" if self.renders else own
        try:
            return self.unwrapped.render() if self.renders else self.env.render()
        finally:
            self.unwrapped.render_mode = own

    def close(self) -> None:
        sole, self.sole = self.sole, None
        if sole:
            sole.take_back()
