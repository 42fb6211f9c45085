"""Compiling a recorded graph, and noting the calls that its code makes.

Both lean on torch's private API. Where that has changed, they take a slower, public way.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, fx

from rl_lightning.engine.compiler import torch_private
from rl_lightning.engine.compiler.torch_private import RENAMED
from rl_lightning.types import tensors_in

aten = torch.ops.aten

Compiled = Callable[[list[Tensor]], Sequence[Tensor]]
"""Takes a graph's inputs, as a list that it may empty, and returns the graph's outputs."""

Replay = tuple[list[Callable[[], Any]], Sequence[Tensor]]
"""Calls that run compiled code on the same tensors again, and the outputs that they fill."""

OPTIONS = {
    "fallback_random": True,  # draw the very numbers that eager code draws
    "reorder_for_locality": False,  # and in the same order
    "reorder_for_peak_memory": False,
    "size_asserts": False,  # the caller checks shapes once a block
    "alignment_asserts": False,
    "pattern_matcher": False,  # its patterns are for large models, and slow to load
}
CPU_OPTIONS = {
    "cpp.vec_isa_ok": True,  # trying AVX on trial programs first takes six seconds
    "graph_partition": False,  # so that one plain function calls the kernels
    "cpp.min_chunk_size": 8192,  # shorter loops aren't worth waking a thread for
    "cpp.use_decompose_tanh": True,
    "cpp.enable_floating_point_contract_flag": "fast",
}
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


def compile_graph(
    make: Callable[[], fx.GraphModule], inputs: list[Tensor], on_cpu: bool
) -> Compiled:
    """Compile through Inductor's on-disk cache. Compiling uses a graph up, so `make` makes one."""
    import torch._inductor

    options: dict[str, Any] = dict(OPTIONS)
    if on_cpu:  # the default number of threads too, but now it is in the cache's key
        options |= CPU_OPTIONS | {"cpp.threads": torch.get_num_threads()}
    with contextlib.suppress(*RENAMED):
        from rl_lightning.engine.compiler.draws import DrawsInOrder

        options["post_grad_custom_post_pass"] = DrawsInOrder()
    known = set(torch._inductor.list_options())
    options = {name: value for name, value in options.items() if name in known}
    try:
        return _directly(make(), inputs, options)
    except RENAMED:
        compiled = torch.compile(make().forward, fullgraph=True, dynamic=False, options=options)
        return torch.no_grad()(lambda tensors: compiled(*tensors))


def _directly(graph: fx.GraphModule, inputs: list[Tensor], options: dict[str, Any]) -> Compiled:
    from torch._functorch import config as autograd_config
    from torch._guards import TracingContext, tracing
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    bare: list[Compiled | None] = []
    counts = len(inputs), len(graph.graph.output_node().args[0])  # type: ignore[arg-type]

    def keep(module: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        stands_alone = _needs_no_wrappers(module, *counts)
        result = compile_fx_inner(module, *args, **kwargs)
        bare.append(getattr(result, "current_callable", None) if stands_alone else None)
        return result

    # Inductor passes over its cache unless it has a ShapeEnv. A hit in the cache in front of that
    # one would pass over `keep`.
    context = TracingContext(FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True))
    with torch.no_grad(), tracing(context), autograd_config.patch(enable_autograd_cache=False):
        wrapped: Any = compile_fx(
            graph, list(inputs), inner_compile=keep, config_patches=options, ignore_shape_env=True
        )
    # The wrappers around the kernels cost a tenth of an update.
    return len(bare) == 1 and bare[0] or (lambda tensors: wrapped(*tensors))


def _needs_no_wrappers(module: fx.GraphModule, inputs: int, outputs: int) -> bool:
    """Does torch say that its graph takes just our inputs and gives just our outputs, in order?

    Otherwise the wrappers have work to do, such as merging inputs or writing changes back.
    """
    try:
        from torch._functorch._aot_autograd.descriptors import PlainAOTInput, PlainAOTOutput

        takes = [node.meta["desc"] for node in module.graph.find_nodes(op="placeholder")]
        gives = list(module.graph.output_node().meta["desc"])
        return takes + gives == [
            *map(PlainAOTInput, range(inputs)),
            *map(PlainAOTOutput, range(outputs)),
        ]
    except RENAMED:
        return False


class _Calls(torch_private.DispatchMode):
    """Notes calls in a form that repeats them on the same memory."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[], Any]] = []

    def kernel(self, kernel: Callable[..., None], *args: Tensor) -> None:
        self.calls.append(functools.partial(kernel, *args))
        kernel(*args)

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = functools.partial(getattr(op, "_op", op), *args, **(kwargs or {}))
        result = call()
        if op in REFILLS:
            self.calls.append(functools.partial(REFILLS[op], result, *args[1:]))
        elif any(returned.alias_info is None for returned in op._schema.returns):
            kept = tensors_in(result)
            self.calls.append(lambda: torch_private.copy_each(kept, tensors_in(call())))
        elif op._schema.is_mutable:
            self.calls.append(call)
        return result


def kernel_calls(compiled: Any, inputs: list[Tensor]) -> Replay | None:
    """Run Inductor's CPU code, and note its calls. None if we can't be sure to see them all."""
    if not isinstance(compiled, FunctionType):
        return None
    code, scope, noted = compiled.__code__, dict(compiled.__globals__), _Calls()
    used = {name for name in code.co_names if name in scope}
    kernels = {name for name in used if name.startswith("cpp_")}
    if not kernels or used - kernels - REPLAYABLE:
        return None
    scope |= {name: functools.partial(noted.kernel, scope[name]) for name in kernels}
    with noted:
        return noted.calls, FunctionType(code, scope)(list(inputs))
