"""However hooks are run, they compute the same."""

import collections
import contextlib
import shutil

import pytest
import torch
from lightning import Callback
from support import CLOSE, EVERY_ALGORITHM, REPLAY, After, both_ways, fit, gap, make, needs_compiler
from torch import nn
from torch.nn.utils import prune
from torch.overrides import TorchFunctionMode

from rl_lightning import DQN, networks
from rl_lightning.engine import Engine
from rl_lightning.engine.compiler import inductor, matmul
from rl_lightning.engine.compiler.accelerate import without_compiler
from rl_lightning.engine.optimizers import ELEMENTWISE
from rl_lightning.types import UsageError, map_tensors

CPU = torch.device("cpu")
SHORT = {"total_steps": 160, "tensor_env": True}


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_traced_equals_eager(name, seeds):
    agent = both_ways(
        lambda **mode: make(name, seeds=seeds, total_steps=160, tensor_env=seeds > 1, **mode)
    )
    assert not agent.session.engine.refused
    assert all(step.variants and not step.retraces for step in agent.session.learner.steps)


@needs_compiler
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("QRDQN", {"seeds": 3, "eval_every": 100, "buffer_size": 100}),
        ("PPO", {"env": "CartPole-v1", "tensor_env": False}),
        ("SAC", {"layer_norm": True}),
        ("DQN", {"reward": lambda t: t.reward + torch.rand_like(t.reward)}),
        ("TD3", {}),
        ("A2C", {"seeds": 2}),
        ("REINFORCE", {"max_episode_steps": 16, "reward": "env + pole_potential"}),
    ],
)
def test_compiled_equals_eager_and_resumes_exactly(name, changes):
    """Every algorithm meets the real compiler here."""

    def build(**more):
        return make(name, **SHORT | changes | more)

    compiled = fit(build(compile=True))
    assert not compiled.session.engine.refused
    assert 0 < gap(compiled, fit(build(compile=False))) < 3e-4  # one Adam step is 1e-3
    fit(build(compile=True, total_steps=96)).trainer.save_checkpoint("half.ckpt")
    resumed = fit(build(compile="auto"), resume="half.ckpt")  # which keeps the earlier choice
    assert gap(compiled, resumed) == 0


@needs_compiler
def test_a_compiled_learning_rate_of_zero_moves_nothing():
    def build(**more):
        return make("DQN", lr_decay_steps=64, compile=True, **SHORT | more)

    late, early = fit(build(target_sync=999)), fit(build(target_sync=999, total_steps=64))
    assert gap(late, early, learnt_only=True) == 0 and not late.session.engine.refused


@needs_compiler
def test_every_way_of_spelling_out_a_product_is_right(monkeypatch):
    monkeypatch.setattr(matmul, "has_wide_registers", lambda: True)
    sizes = [(64, 3, 64), (64, 64, 2), (2, 64, 64), (64, 64, 64), (30, 30, 30)]
    torch.manual_seed(0)
    pairs = [(torch.randn(4, m, k), torch.randn(4, n, k).mT) for m, k, n in sizes]
    engine = Engine(CPU, compile=True)
    results = engine.accelerate(lambda: tuple(a @ b for a, b in pairs), "products")()
    assert not engine.refused
    for result, (a, b) in zip(results, pairs, strict=True):
        torch.testing.assert_close(result, a @ b, atol=1e-4, rtol=0)


@needs_compiler
def test_compiled_code_writes_through_tensors_that_share_memory():
    whole = torch.zeros(4)
    part = whole[:2]

    def step():
        part.add_(1)
        return whole.sum()

    engine = Engine(CPU, compile=True)
    run = engine.accelerate(step, "step")
    assert [run().item() for _ in range(3)] == [2, 4, 6] and not engine.refused


@needs_compiler
def test_replayed_kernels_repeat_every_kind_of_call(monkeypatch):
    noted, kernel_calls = [], inductor.kernel_calls
    monkeypatch.setattr(
        inductor, "kernel_calls", lambda *args: noted.append(kernel_calls(*args)) or noted[-1]
    )

    def play(compile):
        total = torch.zeros(30, 30)

        def step(x):
            x.mul_(2)
            total.add_(x @ x + torch.rand(30) + torch.randn_like(x) + torch.randint(9, (30,)))
            return total.sort().values + torch.randint_like(x, 9)

        engine = Engine(CPU, compile)
        run = engine.accelerate(step, "step")
        torch.manual_seed(0)
        inputs = [torch.randn(30, 30) for _ in range(3)]
        results = [run(x) for x in inputs]
        assert not engine.refused
        return inputs, total, results

    torch.testing.assert_close(play(True), play(False), atol=1e-3, rtol=1e-4)
    assert len(noted) == 1 and noted[0], "this version of torch is compiled for, but not replayed"


@needs_compiler
def test_a_graph_compiled_before_comes_from_the_cache_on_disk():
    from torch._dynamo.utils import counters

    for _ in range(2):
        hits = counters["inductor"]["fxgraph_cache_hit"]
        Engine(CPU, compile=True).accelerate(lambda x: (x @ x.T).sin(), "step")(torch.ones(3, 2))
    assert counters["inductor"]["fxgraph_cache_hit"] == hits + 1


@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_a_population_equals_separate_agents_fed_the_same_data(name, monkeypatch):
    monkeypatch.setattr(torch, "randn_like", lambda x: torch.full_like(x, 0.3))
    blocks = []

    class Keep(Callback):
        def on_train_batch_start(self, trainer, agent, block, _):
            blocks.append((block, agent.env_steps, int(agent.session.collector.steps.min())))

    settings = {"total_steps": 128, "max_grad_norm": 0.1, "lr_decay_steps": None}
    if name in ("A2C", "PPO"):
        settings["normalize_value"] = False  # its scale follows the playing, which isn't repeated
    together = fit(make(name, seeds=3, **settings), Keep())
    for i in range(3):
        alone = fit(make(name, seed=i, **settings), max_steps=0).train()
        for block, start, end in blocks:
            own = map_tensors(lambda x, i=i: x[:, i : i + 1], block)
            alone.session.learner.learn(own, start, end)
        assert gap(alone, together.member(i), learnt_only=True) < CLOSE


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("name", ["QRDQN", "SAC", "PPO"])
def test_one_members_nan_never_reaches_another(name, compile):
    agents = [
        make(name, seeds=3, max_grad_norm=1, check_finite=False, compile=compile, **SHORT)
        for _ in "ab"
    ]
    for parameter in agents[0].parameters():
        parameter.data[1] = torch.nan
    with without_compiler():
        sick, well = map(fit, agents)
    assert next(sick.parameters())[1].isnan().all()
    assert gap(sick.member(0), well.member(0)) == gap(sick.member(2), well.member(2)) == 0


@pytest.mark.parametrize("name", ["DQN", "QRDQN", "SAC", "TD3", "PPO"])
def test_between_logs_no_tensor_is_read_or_made_on_the_host(name):
    """Either would make a GPU's host wait. `test_gpu.py` asks CUDA itself."""
    waits = {"item", "tolist", "numpy", "cpu", "nonzero", "tensor", "as_tensor", "from_numpy"}
    waits |= {"__bool__", "__int__", "__float__", "__index__", "__array__"}
    seen = collections.defaultdict(set)

    class Watch(TorchFunctionMode):
        def __torch_function__(self, func, _, args=(), kwargs=None):
            seen[agent.global_step].add(func.__name__)
            return func(*args, **kwargs or {})

    agent = make(name, seeds=2, total_steps=320, compile=True)
    with without_compiler(), contextlib.ExitStack() as stack:
        fit(
            agent,
            After(3, lambda _: stack.enter_context(Watch())),
            After(10, lambda _: stack.close()),
        )
    assert all(seen[block] and not seen[block] & waits for block in range(3, 9))
    assert seen[9] & waits and not agent.session.engine.refused  # the last block logs


def test_optimizers_that_could_mix_members_are_refused():
    with pytest.raises(UsageError, match="Adafactor might mix"):
        fit(make("DQN", seeds=2, optimizer=torch.optim.Adafactor))


@pytest.mark.parametrize("optimizer", sorted(cls.__name__ for cls in ELEMENTWISE))
def test_a_learning_rate_that_falls_to_zero_runs_inside_traces(optimizer):
    settings = SHORT | {"optimizer": getattr(torch.optim, optimizer), "lr_decay_steps": 96}
    agent = both_ways(lambda **mode: make("DQN", **settings, **mode))
    assert not agent.session.engine.refused and not agent.session.learner.steps[0].retraces


def test_a_users_network_with_buffers_is_each_members_own():
    def normalised(inputs, outputs):
        return nn.Sequential(
            nn.Linear(inputs, 8, bias=False), nn.BatchNorm1d(8), nn.Linear(8, outputs)
        )

    settings = SHORT | {"network": normalised, "seeds": 2, "num_envs": 4}
    means = both_ways(lambda **mode: make("DQN", **settings, **mode)).q[1].running_mean
    assert means.shape == (2, 8) and not torch.equal(means[0], means[1])


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_layers_are_called_as_functions_only_while_nothing_is_hooked_on_them(kind, everywhere):
    network, x, seen = networks.mlp(3, 2, [4], "tanh"), torch.randn(5, 3), []
    if everywhere:
        register = getattr(nn.modules.module, f"register_module_{kind}_hook")
    else:
        register = getattr(network[2], f"register_{kind}_hook")
    with register(lambda layer, *_: seen.append(layer)):
        network(x).sum().backward()
    assert network[2] in seen


def test_layers_compute_what_a_sequential_does_whatever_is_done_to_them():
    network, x = networks.mlp(3, 2, [4, 4, 4], layer_norm=True), torch.randn(5, 3)
    nn.utils.parametrizations.weight_norm(network[0])
    prune.l1_unstructured(network[3], "weight", 0.5)
    network[6].forward = torch.sin
    assert torch.equal(network(x), nn.Sequential(*network)(x))
    assert network[:3](x).shape == (5, 4)


def test_a_module_under_two_names_is_stacked_once():
    class Aliased(DQN):
        def build_networks(self):
            super().build_networks()
            self.first_layer = self.q[0]

    settings = SHORT | REPLAY | {"seeds": 2}
    aliased, plain = (fit(cls("CartPole-v1", **settings)) for cls in (Aliased, DQN))
    assert isinstance(aliased.first_layer.weight, nn.Parameter)
    assert torch.equal(aliased.first_layer.weight, plain.q[0].weight)


def test_auto_compiles_long_runs_only():
    plans = [
        fit(DQN("CartPole-v1", total_steps=n), max_steps=0).session.plan for n in (5_000, 500_000)
    ]
    assert [tuple(plan) for plan in plans] == [(False, False), (bool(shutil.which("g++")),) * 2]
