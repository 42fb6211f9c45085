"""Float settings that differ between the members of a population.

No constructor sees a `PerSeed`: each member is constructed with its own numbers. A float attribute
that then differs becomes a buffer, which a hook sees as one number. Other differences are refused.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from lightning.fabric.utilities.data import AttributeDict
from torch import Tensor, nn

from rl_lightning.core import members
from rl_lightning.core.copies import Copier
from rl_lightning.core.stored import PLAIN, readable
from rl_lightning.engine import population
from rl_lightning.engine.authors import is_ours
from rl_lightning.functional import Schedule
from rl_lightning.per_seed import PerSeed
from rl_lightning.types import UsageError

IN_HPARAMS = "_own_"  # begins the name of a buffer that `self.hparams` shows
NOT_COMPARED = (
    *("_parameters", "_buffers", "_modules", "_hparams", "_hparams_initial"),
    *("settings", "arguments", "defaults", "schedules"),
)


def refusal(names: Sequence[str], why: str) -> UsageError:
    return UsageError(
        f"{' and '.join(names)} can't be a PerSeed: {why}. Train a population for each value"
    )


def first_members(
    init: Callable[..., None], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any], dict[str, PerSeed]]:
    """A call's arguments with the first value of each `PerSeed`, and those by name."""
    parameters = list(inspect.signature(init).parameters.values())[1:]
    names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD][: len(args)]
    defaults = {p.name: p.default for p in parameters if isinstance(p.default, PerSeed)}
    found = {}
    for name, value in (defaults | dict(zip(names, args)) | kwargs).items():
        if own := PerSeed.read(value):
            found[name] = own
        elif isinstance(value, dict | list | tuple):
            inner = value.values() if isinstance(value, dict) else value
            if any(isinstance(item, PerSeed) for item in inner):
                raise refusal([f"a part of {name}"], "only a setting that is one float can")
    firsts = {name: own.values[0] for name, own in found.items()}
    args = (*(firsts.pop(name, x) for name, x in zip(names, args)), *args[len(names) :])
    return args, kwargs | firsts, found


@contextlib.contextmanager
def as_floats(given: dict[str, PerSeed]) -> Iterator[None]:
    """With no annotation to say so, a count shows only when it is used as one."""
    try:
        yield
    except TypeError as error:
        counts = [name for name, own in given.items() if all(map(float.is_integer, own.values))]
        if not counts or "float" not in str(error):
            raise
        raise refusal(counts, "it seems to be a count, and so shapes what is built") from error


class OwnValues(NamedTuple):
    """Each field has a value for each member."""

    settings: dict[str, PerSeed] = {}
    floats: dict[str, list[float]] = {}  # attributes, by their paths
    schedules: dict[str, list[Schedule]] = {}

    @classmethod
    def survey(
        cls, agent: Any, given: dict[str, PerSeed], build: Callable[[dict[str, float]], Any]
    ) -> "OwnValues":
        """`build` makes an agent with other values, and the same random draws."""
        for name, own in given.items():
            if type(agent.settings[name]) is not float:
                raise refusal([name], "it is no float, and so shapes what is built")
            if len(own.values) != agent.seeds:
                raise UsageError(
                    f"{name} has values for {len(own.values)} seed(s), and the agent has "
                    f"{agent.seeds}; set seeds={len(own.values)}"
                )
        if agent.seeds == 1 or not given:
            return cls()
        rows = list(zip(*(own.values for own in given.values())))
        built = {row: _Form.of(build(dict(zip(given, row)))) for row in dict.fromkeys(rows)}
        first = built[rows[0]]
        for row, form in built.items():
            if why := first.conflict(form):
                alone = {k: dict(zip(given, rows[0])) | {k: x} for k, x in zip(given, row)}
                guilty = [k for k, x in alone.items() if first.conflict(_Form.of(build(x)))]
                raise refusal(guilty or list(given), why)
        forms = [built[row] for row in rows]
        floats = {path: [form.floats[path] for form in forms] for path in first.floats}
        floats = {path: values for path, values in floats.items() if len(set(values)) > 1}
        if not is_ours(type(agent).__module__):
            floats |= {IN_HPARAMS + name: list(own.values) for name, own in given.items()}
        schedules = {name: [form.schedules[name] for form in forms] for name in first.schedules}
        return cls(given, floats, {k: x for k, x in schedules.items() if not _are_one(x)})

    def of_member(self, index: int) -> dict[str, float]:
        return {name: own.values[index] for name, own in self.settings.items()}

    def holders(self, member: Any) -> list[Any]:
        """The objects in which a newly built member has its own values."""
        paths = (path for path in self.floats if not path.startswith(IN_HPARAMS))
        floats = [getattr(*members.place(member, path)) for path in paths]
        return [*floats, *(member.schedules[name] for name in self.schedules)]

    def give_to(self, agent: Any) -> None:
        starts = {name: [own(0) for own in every] for name, every in self.schedules.items()}
        for path, values in (self.floats | starts).items():
            population.give_each(*members.place(agent, path), torch.tensor(values).float())
        for name, every in self.schedules.items():
            agent.schedules[name] = _ForEach(every)
        _note(agent, self.settings)

    def keep_only(self, one: Any, index: int) -> None:
        """Make a copy of the population's agent into that of a single run."""
        if not self.settings:
            return
        for path in (*self.floats, *self.schedules):
            population.take_back(*members.place(one, path))
        for path, values in self.floats.items():
            part, key = members.place(one, path)
            vars(part)[key] = values[index]
        for name, every in self.schedules.items():
            one.add_schedule(name, every[index])
        one.reach(one.env_steps)
        one.own_values = OwnValues()
        _note(one, self.of_member(index))

    @contextlib.contextmanager
    def worn(self, agent: Any, index: int) -> Iterator[None]:
        """Inside, the agent's attributes are one member's floats."""
        with contextlib.ExitStack() as undo:
            for path, values in self.floats.items():
                part, key = members.place(agent, path)
                vars(part)[key] = values[index]
                undo.callback(vars(part).pop, key)
            undo.callback(agent.hparams.update, dict(agent.hparams))
            agent.hparams.update(self.of_member(index))
            yield


def as_a_hook_sees(hparams: Any, buffers: dict[str, Any]) -> Any:
    """Inside a hook, each of the buffers is one member's number."""
    own = [key for key, x in buffers.items() if key.startswith(IN_HPARAMS) and not x.ndim]
    if not own:
        return hparams
    return AttributeDict(hparams | {key.removeprefix(IN_HPARAMS): buffers[key] for key in own})


def _note(agent: Any, settings: dict[str, Any]) -> None:
    shown = readable(settings)
    logs = (vars(agent).get(name, {}) for name in ("_hparams", "_hparams_initial", "_hparams_seen"))
    for noted, values in (
        (agent.settings, settings),
        (agent.arguments, settings),
        *((log, shown) for log in logs),
    ):
        noted.update({name: x for name, x in values.items() if name in noted})
    for name in settings:
        agent.defaults.pop(name, None)


class _ForEach(NamedTuple):
    schedules: list[Schedule]

    def __call__(self, step: int) -> list[float]:
        return [float(schedule(step)) for schedule in self.schedules]


def _are_one(schedules: list[Any]) -> bool:
    """That can be told only of partials, as the built-in ones are."""
    parts = [(x.func, x.args, x.keywords) if hasattr(x, "keywords") else x for x in schedules]
    return all(own == parts[0] for own in parts)


class _Form(NamedTuple):
    """What a built agent is made of, by path."""

    floats: dict[str, float]  # those that could be buffers
    fixed: dict[str, list[Any]]  # all else that can be compared
    schedules: dict[str, Schedule]

    @classmethod
    def of(cls, agent: Any) -> "_Form":
        tensors = members.tensors_of(agent, ["actions"])
        fixed: dict[str, list[Any]] = {path: [list(x.shape)] for path, x in tensors.items()}
        fixed |= {f"actions.{k}": [x] for k, x in agent.actions.named_buffers()}
        floats, apart = {}, {id(x): x for x in (*agent.modules(), *tensors.values())}
        for prefix, part in agent.named_modules():
            is_torchs = type(part).__module__.startswith("torch.")  # which reads floats in Python
            for key, value in vars(part).items():
                path = f"{prefix}.{key}".lstrip(".")
                if key in NOT_COMPARED or isinstance(value, Tensor):
                    continue
                can_be_buffer = not (is_torchs or hasattr(type(part), key) or prefix == "actions")
                if isinstance(value, float) and can_be_buffer:
                    floats[path] = value
                else:
                    fixed[path] = _contents(value, apart)
        return cls(floats, fixed, agent.schedules)

    def conflict(self, other: "_Form") -> str | None:
        """Why the two can't be members of one population."""
        paths, others_paths = ({*x.floats, *x.fixed, *x.schedules} for x in (self, other))
        if odd := paths ^ others_paths:
            return f"it decides whether there is a {min(odd)}"
        for path, own in self.fixed.items():
            others = other.fixed[path]
            if len(own) != len(others) or not all(map(members.same, own, others)):
                return (
                    f"it changes {path}, and members can differ only in the values of tensors and "
                    "in floats that a constructor sets as attributes of your own modules"
                )
        return None


def _contents(value: Any, apart: dict[int, nn.Module | Tensor]) -> list[Any]:
    items = value if type(value) in (list, tuple) else [value]
    if all(type(item) in PLAIN for item in items):
        return [repr(value)]
    (copy := Copier(dict(apart), lambda x: x))(value)
    return copy.numbers
