"""A pass that keeps random draws in order. It leans on torch's private API, so import it late.

Torch 2.11 swaps two draws when that lets it fuse a GPU's kernels, and each then gets the other's
numbers.
"""

import itertools

import torch
from torch import fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.fx_passes.control_dependencies import preserve_node_ordering
from torch.utils._ordered_set import OrderedSet


class DrawsInOrder(CustomGraphPass):
    def __call__(self, graph: fx.Graph) -> None:
        seeded = torch.Tag.nondeterministic_seeded
        draws = [node for node in graph.nodes if seeded in getattr(node.target, "tags", ())]
        waits = {later: OrderedSet([earlier]) for earlier, later in itertools.pairwise(draws)}
        preserve_node_ordering(graph, waits)

    def uuid(self) -> bytes:
        return get_hash_for_files((__file__,))
