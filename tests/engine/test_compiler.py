"""When the compiler, or torch's private API, is not as it should be."""

import contextlib
import os
import subprocess
import sys
import types
import weakref
from pathlib import Path

import pytest
import torch
import yaml
from support import fit, gap, make, needs_compiler

from rl_lightning.engine import Engine, native_kernels
from rl_lightning.engine.compiler import graphs, inductor, torch_private
from rl_lightning.engine.compiler.accelerate import without_compiler
from rl_lightning.engine.compiler.tracing import Trace
from rl_lightning.types import UsageError

CPU = torch.device("cpu")
SHORT = {"total_steps": 160, "tensor_env": True}

NO_HEADERS = """#!/bin/sh
case "$*" in --version|-v|-dumpversion|-dumpfullversion) exec g++ "$@";; esac
echo "fatal error: Python.h: No such file or directory" >&2; exit 1
"""
BOTH_MODES = """
from rl_lightning.cli.commands import run
for mode in ("auto", "true"):
    run(f"train dqn CartPole-v1 --config /dev/null --total_steps 1e6 --trainer.max_steps 2 "
        f"--media false --compile {mode}".split())
"""


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [("absent", "needs a C++ compiler"), pytest.param("g++", "Python.h", marks=needs_compiler)],
)
def test_without_a_working_compiler_auto_plans_as_eager_and_true_is_refused(
    compiler, cause, tmp_path
):
    Path("g++").write_text(NO_HEADERS)
    Path("g++").chmod(0o755)
    env = {"CXX": str(tmp_path / compiler), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    result = subprocess.run(
        [sys.executable, "-c", BOTH_MODES], env=os.environ | env, capture_output=True, text=True
    )
    notice, error = (line for line in result.stderr.splitlines() if cause in line)
    assert notice.startswith("Running eagerly") and error.startswith("error: compile is true")
    (config,) = Path("lightning_logs").glob("*/*/config.yaml")
    settings = yaml.safe_load(config.read_text())
    assert (settings["tensor_env"], settings["compile"], result.returncode) == (False, False, 2)


@needs_compiler
def test_a_function_that_fails_to_compile_is_an_error_only_if_compile_is_true(monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("no lowering for this")

    fit(make("DQN", compile=True), max_steps=0)  # the trial passes
    monkeypatch.setattr(inductor, "compile_graph", fail)
    with pytest.raises(UsageError, match="for acting.*no lowering for this"):
        fit(make("DQN", compile=True, **SHORT))
    agent = fit(
        make("DQN", compile="auto", total_steps=10**7, tensor_env=True, lr_decay_steps=None),
        max_steps=5,
    )
    assert (
        gap(agent, fit(make("DQN", lr_decay_steps=None, **SHORT))) < 1e-6
        and caplog.text.count("no lowering") == 1
    )


@pytest.mark.parametrize("fault", ["does nothing", "keeps its first results", "is wrong"])
def test_a_replay_that_differs_from_the_eager_call_is_dropped(fault, monkeypatch, caplog):
    def replay(compiled, inputs):
        outputs = [x.clone() for x in compiled(list(inputs))]
        calls = {
            "does nothing": [],
            "keeps its first results": [lambda: compiled(list(inputs))],
            "is wrong": [lambda: [x.copy_(y + 1) for x, y in zip(outputs, compiled(list(inputs)))]],
        }
        return calls[fault], outputs

    monkeypatch.setattr(inductor, "kernel_calls", replay)
    with without_compiler():
        agent = fit(make("DQN", compile=True, **SHORT))
    assert gap(agent, fit(make("DQN", **SHORT))) < 1e-5 and "another result" in caplog.text
    assert agent.session.engine.refused.keys() == {"acting", "rewards and sampling", "loss"}


@needs_compiler
def test_wrappers_are_skipped_only_where_torch_says_that_they_do_nothing(monkeypatch):
    verdicts, judge = [], inductor._needs_no_wrappers
    monkeypatch.setattr(
        inductor, "_needs_no_wrappers", lambda *args: verdicts.append(judge(*args)) or verdicts[-1]
    )
    whole, alone = torch.zeros(4), torch.zeros(2)
    part = whole[:2]
    engine = Engine(CPU, compile=True)
    engine.accelerate(lambda: alone.add_(1) * 2, "apart")()
    shared = engine.accelerate(lambda: part.add_(1).sum() + whole.sum(), "shared")
    assert [shared().item() for _ in range(3)] == [4, 8, 12]
    assert verdicts == [True, False] and not engine.refused
    swapped = torch.fx.symbolic_trace(lambda a, b: (a + b,))
    assert not judge(swapped, 2, 1)  # the counts match, but torch doesn't say which is which


class Without(types.ModuleType):
    """A module as our code would find it if torch had renamed its private names."""

    def __init__(self, module):
        self.module = module

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.module, name)
        return Without(found) if isinstance(found, types.ModuleType) else found


@pytest.mark.parametrize("compile", [False, True])
def test_renamed_private_shortcuts_cost_only_speed(compile, monkeypatch):
    expected = fit(make("DQN", **SHORT))
    if not compile:
        monkeypatch.setattr(torch_private, "torch", Without(torch))
    monkeypatch.delattr(torch, "_foreach_copy_")
    with without_compiler():
        assert gap(fit(make("DQN", compile=compile, **SHORT)), expected) < 1e-5


@needs_compiler
def test_a_renamed_way_into_inductor_costs_only_speed(monkeypatch):
    def renamed(*_):
        raise ImportError("cannot import name 'compile_fx_inner'")

    monkeypatch.setattr(inductor, "_directly", renamed)
    total, engine = torch.zeros(3), Engine(CPU, compile=True)
    step = engine.accelerate(lambda x: total.add_(x).sum(), "step")
    assert [step(torch.ones(3)).item() for _ in range(3)] == [3, 6, 9] and not engine.refused


def test_on_a_gpu_a_tensor_made_on_the_cpu_keeps_a_hook_eager():
    engine = Engine(torch.device("meta"), compile=True)
    engine.accelerate(lambda x: x * torch.rand(()), "step")(torch.ones(2, device="meta"))
    assert "not on the GPU" in engine.refused["step"]


def test_on_a_gpu_a_python_number_under_vmap_doesnt():
    x = torch.ones(2, device="meta")
    trace = Trace(torch.vmap(lambda own: 0.5 * own), [x], x.device)
    assert trace.problem is None and "scalar_tensor" in trace.text


def test_no_cuda_graph_is_freed_while_another_is_in_use(monkeypatch):
    made = []

    class CUDAGraph:
        def __init__(self):
            made.append(weakref.ref(self))

        def replay(self):
            pass

    monkeypatch.setattr(torch.cuda, "CUDAGraph", CUDAGraph)
    monkeypatch.setattr(torch.cuda, "graph", lambda *_, **__: contextlib.nullcontext())
    parts = {"inputs": [], "args": [], "changed_args": [], "undo": tuple}
    trace = types.SimpleNamespace(device=torch.device("cuda"), **parts)
    held = [graphs.Graph(tuple, trace) for _ in range(2)]
    held[0] = graphs.Graph(tuple, trace)
    assert all(graph() for graph in made)
    held.clear()
    graphs.Graph(tuple, trace)
    assert [bool(graph()) for graph in made] == [False, False, False, True]


@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="an earlier torch")
def test_torchs_triton_products_are_off_on_a_gpu_and_only_meanwhile():
    is_off = torch.backends.python_native.is_operation_disabled
    with native_kernels.only(torch.device("cuda")):
        assert is_off("bmm")
    assert not is_off("bmm")
