"""Settings as YAML, in a file or as the value of a flag."""

import re
from pathlib import Path
from typing import Any

import yaml

from rl_lightning import user_code
from rl_lightning.core.checkpoint import FUNCTIONS, REWARDS
from rl_lightning.core.stored import ABSENT, PLAIN, placeholder, plain
from rl_lightning.per_seed import PerSeed
from rl_lightning.rewards.text import anchor
from rl_lightning.types import UsageError

MAX_BYTES = 2**20


class _Loader(yaml.SafeLoader):
    """Reads numbers as people mean them: YAML 1.1 takes `1e-3` for text and `010` for 8."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_yaml_int(self, node: yaml.ScalarNode) -> int:
        digits = node.value.replace("_", "")
        return int(digits) if digits.isdigit() else super().construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?\d[\d_]*\.?\d*[eE][-+]?\d+$"),
    list("-+0123456789"),
)
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("^None$"), ["N"])


def value(text: str | bytes, source: str = "the flag's value") -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"can't read {source}{line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise UsageError(f"can't read {source}; save it as UTF-8 text: {error}") from None


def read(path: str | Path) -> dict[str, Any]:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"can't read the config {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"the config {path} is larger than the limit of 1 MiB")
    # Text pasted from a web page has no-break spaces, which YAML doesn't take for spaces.
    settings = value(data.replace("\N{NO-BREAK SPACE}".encode(), b" "), f"the config {path}") or {}
    if not isinstance(settings, dict):
        raise UsageError(f"the config {path} must be lines of `name: value`")
    return settings


def sayable(value: Any, depth: int = 0) -> Any:
    """Settings for `write`. What YAML would give back as something else is only named."""
    if type(value) is dict and all(type(key) in PLAIN for key in value):
        return {key: sayable(item, depth + 1) for key, item in value.items()}
    if type(value) is list or type(value) is tuple and depth == 1:  # as a flag would give it
        items = [sayable(item, depth + 1) for item in value]
        return placeholder(value) if ABSENT in str(items) else items
    return plain(value) if type(value) in (*PLAIN, PerSeed) else placeholder(value)


def anchored(settings: dict[str, Any]) -> dict[str, Any]:
    """The same settings, with paths that mean the same from any folder."""
    texts = {name: x for name, x in settings.items() if isinstance(x, str)}
    named = ("env", "algorithm", *FUNCTIONS)
    files = {
        k: user_code.absolute(x)
        for k, x in texts.items()
        if k in named and user_code.is_reference(x)
    }
    return settings | files | {k: anchor(x) for k, x in texts.items() if k in REWARDS}


def completed(
    settings: dict[str, Any], given: dict[str, Any], *in_python: dict[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """A config's settings, with the Python objects that it only names; or a request for one."""
    whole = {}
    for name, value in settings.items():
        offered = [source[name] for source in in_python if name in source]
        same = [x for x in offered if value in (placeholder(x), plain(x))]
        typed = given.get(name)
        if same:
            whole[name] = same[0]
        elif not isinstance(value, dict):
            whole[name] = value
        elif ABSENT not in value:
            inner = (x for x in offered if isinstance(x, dict))
            whole[name] = completed(
                value, typed if isinstance(typed, dict) else {}, *inner, prefix=f"{name}."
            )
        elif name not in given:
            raise UsageError(
                f"{prefix}{name} was a Python object ({value[ABSENT]}), which a config can't hold; "
                "run the script that gave it, or give it again"
            )
    return whole


def write(settings: dict[str, Any]) -> str:
    """A setting a line. Left to itself, YAML would run them together if none is a list."""
    is_flat = all(type(value) in PLAIN for value in settings.values())
    style = False if is_flat else None
    return yaml.safe_dump(settings, sort_keys=False, default_flow_style=style, allow_unicode=True)
