"""Launches and bytes of one decode step, counted on torch's meta device, which has no memory.

A launch is a kernel of ours, or an op of torch's that is no view. Its bytes are those of all the
tensors that it reads or writes, once each, and of the cached keys and values. Of an embedding
table, only the rows that are read count.
"""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from backends.models.runner import Runner
from backends.torch.device import TorchDevice
from bench.gpu.llama import (
    KV_WIDTH,
    LAYERS,
    SAMPLED,
    Streams,
    build_llama,
    llama_tensors,
    step_weight_bytes,
)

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
        self.bytes += sum(moved.values())
        if "pages" in arguments:  # it finds them by their addresses
            self.bytes += len(arguments["queries"]) * (CONTEXT + 1) * 2 * KV_WIDTH * 2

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
    for precision in ("q4_k_m", "bfloat16"):
        for path, count in _paths(precision).items():
            report[f"{precision}, {path}"] = count(precision)
    return report


def count_kernels(precision: str, layers: int = LAYERS) -> dict[str, float]:
    from backends.torch.kernels.device import TritonDevice
    from backends.torch.kernels.gpu import Gpu

    tally = Tally()
    gpu = Gpu(torch.device("meta"), torch.bfloat16, submit=tally.count_kernel)
    tensors = llama_tensors(precision, layers)
    return _count(build_llama(TritonDevice(gpu), tensors), step_weight_bytes(tensors), tally)


def count_plain(precision: str, layers: int = LAYERS, *, expand: bool = True) -> dict[str, float]:
    tensors = llama_tensors(precision, layers)
    backend = build_llama(TorchDevice("meta", "bfloat16", expand=expand), tensors)
    return _count(backend, step_weight_bytes(tensors), Tally())


def _paths(precision: str) -> dict[str, Callable[[str], dict[str, float]]]:
    paths: dict[str, Callable[[str], dict[str, float]]] = {"plain": count_plain}
    if precision != "bfloat16":
        paths["plain with no room to expand"] = lambda each: count_plain(each, expand=False)
    return {"kernels": count_kernels, **paths} if find_spec("triton") else paths


def _count(backend: Runner, weight_bytes: float, tally: Tally) -> dict[str, float]:
    report: dict[str, float] = {}
    for count in STREAMS:
        streams = Streams(backend, count, CONTEXT)
        streams.reserve(1)
        tally.launches = tally.bytes = 0
        with tally:
            streams.submit([[1]] * count, SAMPLED)
        report[f"launches for {count}"] = tally.launches
        if count == 1:
            report["GB"] = round(tally.bytes / 1e9, 2)
            report["bytes over the weights' bytes"] = round(tally.bytes / weight_bytes, 3)
    # The engine gives a seeded stream a pass of its own, unless its neighbours cannot matter.
    report["passes for 8 seeded streams"] = 1 if backend.info.batch_invariant else 8
    return report


def _tensors(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
