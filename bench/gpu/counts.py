"""Launches and bytes of one decode step, counted on torch's meta device, which has no memory.

A launch is a kernel of ours, or an op of torch's that is no view. Its bytes are those of all the
tensors that it reads or writes, once each, and of the cached keys and values. Of an embedding
table, only the rows that are read count, and of the experts, one for each group of rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from backends.models.random_llama import RandomLlama
from backends.models.runner import Runner
from backends.torch.device import TorchDevice
from bench.gpu.qwen3_30b import RandomQwen3Moe
from bench.gpu.streams import SAMPLED, Streams
from bench.llama_8b import LLAMA_3_8B, weight_bytes

CONTEXT = 300
STREAMS = (1, 8)
_NO_WORK = {"empty", "empty_like", "new_empty", "lift_fresh"}
_GATHERS = {"index", "index_select"}
_SCATTERS = {"index_copy_"}


class Tally(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.launches = 0
        self.bytes = 0

    def count_kernel(self, launch: Any) -> None:
        arguments = launch.arguments
        moved = {id(tensor): tensor.nbytes for tensor in _tensors(arguments)}
        self.launches += 1
        if "tokens" in arguments:
            self.bytes += 2 * arguments["out"].nbytes
            return
        if "pair_groups" in arguments:
            arrays = _tensors([arguments[name] for name in ("weights", "high", "groups", "blocks")])
            share = len(arguments["pair_groups"]) * arguments["outputs"] / arrays[0].shape[-2]
            moved |= {id(array): int(array.nbytes * min(share, 1)) for array in arrays}
        self.bytes += sum(moved.values())
        if "pages" in arguments:  # it finds them by their addresses
            queries = arguments["queries"]
            key_bytes = arguments["kv_heads"] * arguments["DIM"] * queries.itemsize
            self.bytes += len(queries) * (CONTEXT + 1) * 2 * key_bytes

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name = function.overloadpacket.__name__
        read = _tensors((args, kwargs))
        written = _tensors(result)
        storages = {id(tensor.untyped_storage()) for tensor in read}
        is_view = all(id(tensor.untyped_storage()) in storages for tensor in written)
        if name in _NO_WORK or (is_view and not function._schema.is_mutable):
            return result
        if name in _GATHERS:
            read = written
        if name in _SCATTERS:
            read = written = read[-1:]
        self.launches += 1
        self.bytes += sum(tensor.nbytes for tensor in read + written)
        return result


def counts() -> dict[str, object]:
    report: dict[str, object] = {}
    for form in ("q4_k_m", "bfloat16"):
        model = replace(LLAMA_3_8B, form=form)
        if find_spec("triton"):
            report[f"{form}, kernels"] = count_kernels(model)
        report[f"{form}, plain"] = count_plain(model, expand=True)
    report["q4_k_m, plain with no room to expand"] = count_plain(LLAMA_3_8B, expand=False)
    if find_spec("triton"):
        report["Qwen3-30B-A3B in q4_k, kernels"] = count_kernels(RandomQwen3Moe())
    return report


def count_kernels(model: RandomLlama | RandomQwen3Moe) -> dict[str, float]:
    from backends.torch.kernels.device import TritonDevice
    from backends.torch.kernels.gpu import Gpu

    tally = Tally()
    gpu = Gpu(torch.device("meta"), torch.bfloat16, submit=tally.count_kernel)
    weights = model.weight_bytes() if isinstance(model, RandomQwen3Moe) else weight_bytes(model)
    return _count(model.on(TritonDevice(gpu)), weights, tally)


def count_plain(model: RandomLlama, *, expand: bool) -> dict[str, float]:
    backend = model.on(TorchDevice("meta", "bfloat16", expand=expand))
    return _count(backend, weight_bytes(model), Tally())


def _count(backend: Runner, weights: int, tally: Tally) -> dict[str, float]:
    report: dict[str, float] = {}
    for count in STREAMS:
        streams = Streams(backend, count, CONTEXT + 1)
        streams.position = CONTEXT
        tally.launches = tally.bytes = 0
        with tally:
            streams.submit([[1]] * count, SAMPLED)
        report[f"launches for {count}"] = tally.launches
        if count == 1:
            report["GB"] = round(tally.bytes / 1e9, 2)
            report["bytes over the weights' bytes"] = round(tally.bytes / weights, 3)
    report["seeded streams share a pass"] = backend.info.batch_invariant
    return report


def _tensors(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
