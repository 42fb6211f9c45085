"""Every use of torch's private API. `tests/test_engine.py` holds torch to what is assumed here."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._python_dispatch import TorchDispatchMode

from rl_lightning.engine import matmul
from rl_lightning.types import tensors_in

aten = torch.ops.aten

Compiled = Callable[[list[Tensor]], Sequence[Tensor]]
"""Takes a graph's inputs, as a list that it may empty, and returns the graph's outputs."""

Replay = tuple[list[Callable[[], Any]], Sequence[Tensor]]
"""Calls that run compiled code on the same tensors again, and the outputs that they fill."""

# What the code around Inductor's kernels may use: each only lays out memory, checks, or dispatches.
REPLAYABLE = {
    *("empty_strided_cpu", "reinterpret_tensor", "assert_size_stride", "assert_alignment"),
    *("torch", "aten", "extern_kernels", "device", "inf", "nan"),
}
# In-place twins of random draws, which take the same arguments after the first.
REFILLS: dict[Any, Callable[..., Tensor]] = {
    **dict.fromkeys([aten.rand.default, aten.rand_like.default], Tensor.uniform_),
    **dict.fromkeys([aten.randn.default, aten.randn_like.default], Tensor.normal_),
    aten.randint_like.default: Tensor.random_,
}

copy_each = torch._foreach_copy_
hooks_among = operator.itemgetter(
    "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
)
"""From a module's `vars` to the dicts of the hooks that run when it is called."""


class Recorder(TorchDispatchMode):
    """Runs tensor operations and writes them into an FX graph, below autograd and vmap.

    A tensor that no recorded operation made becomes an input of the graph. That is how weights,
    optimizer state and buffers get in, without the traced code having to list them.
    """

    def __init__(self, args: Sequence[Tensor], refuse: Callable[[str], None]) -> None:
        super().__init__()
        self.refuse = refuse
        self.graph = fx.Graph()
        self.body = self.graph.call_function(operator.pos, (0,))  # inputs go before this mark
        self.nodes: dict[Tensor, fx.Node] = {}  # tensors hash by identity
        self.inputs: list[Tensor] = []
        self.originals: list[Tensor] = []
        self.scalars: set[fx.Node] = set()
        self.versions = {tensor: tensor._version for tensor in args}
        for tensor in args:
            self.node(tensor)

    def changed_args(self) -> list[int]:
        """Which arguments have been changed in place."""
        return [i for i, (x, version) in enumerate(self.versions.items()) if x._version != version]

    def node(self, tensor: Tensor) -> fx.Node:
        if tensor not in self.nodes:
            with self.graph.inserting_before(self.body):
                self.nodes[tensor] = self.graph.placeholder(f"input_{len(self.inputs)}")
            self.inputs.append(tensor)
            self.originals.append(tensor.detach().clone())
        return self.nodes[tensor]

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        if torch.Tag.data_dependent_output in op.tags:
            self.refuse("reads a tensor's value in Python, by `.item()` or an `if`")
        elif _shape_depends_on_data(op, args):
            self.refuse("makes a tensor whose shape depends on data, as a boolean mask does")
        arguments = fx.node.map_aggregate(
            (args, kwargs), lambda x: self.node(x) if isinstance(x, Tensor) else x
        )
        if op is aten.lift_fresh.default:  # `torch.tensor(...)`: a new tensor on each call
            op = aten.clone.default
        result = op(*args, **kwargs)
        if isinstance(result, Tensor) and result.is_cpu and result.numel() >= 1024:
            arguments = fx.node.map_arg(arguments, self._hoisted)
        target = op if kwargs else matmul.spelled_out(op, args, _store) or op
        node = self.graph.call_function(target, *arguments)
        if isinstance(result, Tensor):
            self.nodes[result] = node
            if result.ndim == 0 and result.is_floating_point() and not op._schema.is_mutable:
                self.scalars.add(node)
        elif isinstance(result, tuple | list):
            for i, item in enumerate(result):
                if isinstance(item, Tensor):
                    self.nodes[item] = self.graph.call_function(operator.getitem, (node, i))
        return result

    def _hoisted(self, node: fx.Node) -> fx.Node:
        """Inductor would work out a scalar, such as Adam's step size, anew for every element."""
        return self.graph.call_function(_store_scalar, (node,)) if node in self.scalars else node

    def finish(self, outputs: Sequence[Tensor]) -> fx.GraphModule:
        self.graph.output(tuple(self.node(tensor) for tensor in outputs))
        self.graph.erase_node(self.body)
        return fx.GraphModule(nn.Module(), self.graph)


def _shape_depends_on_data(op: Any, args: Any) -> bool:
    if op is aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return torch.Tag.dynamic_output_shape in op.tags


def _store(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    from torch._inductor import inductor_prims

    return inductor_prims.force_stride_order(tensor, strides)


def _store_scalar(scalar: Tensor) -> Tensor:
    return _store(scalar.expand(2), [1])[0]  # it takes two numbers for a layout to mean anything


def inductor(graph: fx.GraphModule, inputs: list[Tensor], on_cpu: bool) -> Compiled:
    """Compile a graph, through Inductor's on-disk cache."""
    from torch._functorch import config as autograd_config
    from torch._guards import TracingContext, tracing
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    options: dict[str, Any] = {
        "fallback_random": True,  # draw the very numbers that eager code draws
        "reorder_for_locality": False,  # and in the same order
        "reorder_for_peak_memory": False,
        "size_asserts": False,  # the caller checks shapes once a block
        "alignment_asserts": False,
        "pattern_matcher": False,  # its patterns are for large models, and slow to load
    }
    if on_cpu:
        options |= {
            "cpp.threads": torch.get_num_threads(),  # the default too, but now in the cache's key
            "cpp.vec_isa_ok": True,  # trying AVX on trial programs first takes six seconds
            "graph_partition": False,  # so that one plain function calls the kernels
            "cpp.min_chunk_size": 8192,  # shorter loops aren't worth waking a thread for
            "cpp.use_decompose_tanh": True,
            "cpp.enable_floating_point_contract_flag": "fast",
        }
    compiled: list[Any] = []
    signature = _signature(graph)

    def keep(module: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        is_unchanged = _signature(module) == signature
        result = compile_fx_inner(module, *args, **kwargs)
        if is_unchanged:
            compiled.append(result)
        return result

    # Inductor passes over its cache unless it has a ShapeEnv. A hit in the cache in front of that
    # one would pass over `keep`.
    context = TracingContext(FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True))
    with torch.no_grad(), tracing(context), autograd_config.patch(enable_autograd_cache=False):
        wrapped: Any = compile_fx(
            graph, list(inputs), inner_compile=keep, config_patches=options, ignore_shape_env=True
        )
    # The wrappers around the kernels cost a tenth of an update. They have work to do only where
    # inputs share memory or are changed in ways that need writing back, which alters the signature.
    return compiled[0].current_callable if compiled else lambda tensors: wrapped(*tensors)


def _signature(module: Any) -> tuple[int, int]:
    """How many inputs and outputs a graph has."""
    return len(module.graph.find_nodes(op="placeholder")), len(module.graph.output_node().args[0])


class _Calls(TorchDispatchMode):
    """Notes calls in a form that repeats them on the same memory."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[], Any]] = []

    def kernel(self, kernel: Callable[..., None], *args: Tensor) -> None:
        self.calls.append(functools.partial(kernel, *args))
        kernel(*args)

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = functools.partial(op._op, *args, **(kwargs or {}))
        result = call()
        if op in REFILLS:
            self.calls.append(functools.partial(REFILLS[op], result, *args[1:]))
        elif any(returned.alias_info is None for returned in op._schema.returns):
            kept = tensors_in(result)
            self.calls.append(lambda: copy_each(kept, tensors_in(call())))
        elif op._schema.is_mutable:
            self.calls.append(call)
        return result


def kernel_calls(compiled: Any, inputs: list[Tensor]) -> Replay | None:
    """Run Inductor's CPU code, and note its calls. None if we can't be sure to see them all."""
    code, scope, noted = compiled.__code__, dict(compiled.__globals__), _Calls()
    used = {name for name in code.co_names if name in scope}
    kernels = {name for name in used if name.startswith("cpp_")}
    if not kernels or used - kernels - REPLAYABLE:
        return None
    scope |= {name: functools.partial(noted.kernel, scope[name]) for name in kernels}
    with noted:
        return noted.calls, FunctionType(code, scope)(list(inputs))


def has_compiler() -> bool:
    """Is there a C++ compiler that Inductor can use?"""
    from torch._inductor import cpp_builder

    try:
        cpp_builder.get_cpp_compiler()
    except RuntimeError:
        return False
    return True


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Make `torch.compiler.is_compiling()` true: optimizers then keep their step count a tensor."""
    before = torch.compiler._is_compiling_flag
    torch.compiler._is_compiling_flag = True
    try:
        yield
    finally:
        torch.compiler._is_compiling_flag = before


def through_layers(layers: nn.Sequential, x: Tensor) -> Tensor:
    """`layers.forward(x)`, less the machinery of `Module.__call__` on layers that have no hooks."""
    all_hooked = nn.modules.module._has_any_global_hook()
    for layer in layers:
        own = vars(layer)
        if all_hooked or any(hooks_among(own)) or "forward" in own:
            x = layer(x)
        elif type(layer) is nn.Linear and len(weights := own["_parameters"]) == 2:
            x = nn.functional.linear(x, weights["weight"], weights["bias"])
        elif type(layer) is nn.ReLU and layer.inplace:
            x = x.relu_()
        else:
            x = layer.forward(x)
    return x


def gradients(loss: Tensor, parameters: tuple[Tensor, ...]) -> tuple[Tensor | None, ...]:
    """`torch.autograd.grad(..., allow_unused=True)`, less a tenth of its time spent on checks."""
    start = (torch.ones_like(loss),)
    engine = torch.autograd.Variable._execution_engine
    return engine.run_backward((loss,), start, False, False, parameters, True, False)


def bare_step(
    optimizer: torch.optim.Optimizer, parameters: Sequence[Tensor]
) -> Callable[[list[Tensor]], None] | None:
    """For a plain fused Adam, the two kernels of `step()` on given gradients, and nothing else.

    On small networks they are a quarter of its time. Good until the optimizer is next changed.
    """
    group, *other_groups = optimizer.param_groups
    has_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    if type(optimizer) is not torch.optim.Adam or other_groups or has_hooks or not group["fused"]:
        return None
    states = [optimizer.state.get(parameter) for parameter in parameters]
    if group["amsgrad"] or group["decoupled_weight_decay"] or not all(states):
        return None
    means, squares, steps = (
        [s[key] for s in states if s] for key in ("exp_avg", "exp_avg_sq", "step")
    )
    weights = [parameter.detach() for parameter in parameters]
    options = {key: group[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
    options["beta1"], options["beta2"] = group["betas"]
    ones = [torch.ones_like(steps[0])] * len(steps)

    def step(found: list[Tensor]) -> None:
        torch._foreach_add_(steps, ones)
        torch._fused_adam_(weights, found, means, squares, [], steps, **options)

    return step
