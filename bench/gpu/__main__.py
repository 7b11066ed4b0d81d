"""Prints JSON for a bug report: checks and speeds on an NVIDIA card, and else counts."""

import argparse
import gc
import json
import sys
from dataclasses import asdict, replace
from importlib.util import find_spec
from typing import Any

import torch

from backends.models.random_llama import RandomLlama
from backends.ops.protocol import Device
from backends.torch.device import TorchDevice
from backends.torch.kernels import trust
from backends.torch.probe import default_dtype, free_memory, prepare
from bench.gpu.counts import counts
from bench.gpu.invariance import batch_sizes_that_differ
from bench.gpu.timing import rated_bandwidth, speeds
from bench.llama_8b import LLAMA_3_8B, weight_bytes

PRECISIONS = ("q4_k_m", "q8_0", "bfloat16")


def on_a_card(precisions: list[str], layers: int) -> dict[str, Any]:
    prepare(torch.get_num_threads())
    dtype = default_dtype("cuda", needs_range=False)
    fault = trust.kernel_fault("cuda", dtype)
    report: dict[str, Any] = {
        "versions": trust.versions("cuda"),
        "rated GB/s": round(rated_bandwidth() / 1e9),
        "trial": fault or "passed",
    }
    if not trust.support_fault("cuda"):
        report["kernels against float32"] = check_kernels(dtype)
    for precision in precisions:
        model = replace(LLAMA_3_8B, form=precision, layers=layers)
        paths: dict[str, Any] = {"plain": TorchDevice("cuda", dtype, expand=True)}
        if not fault:
            from backends.torch.kernels.device import TritonDevice

            paths["kernels"] = TritonDevice.on("cuda", dtype)
        if precision == "q4_k_m":
            paths["plain with no room to expand"] = TorchDevice("cuda", dtype)
        for path, device in paths.items():
            print(f"{precision}, {path}", file=sys.stderr)
            report[f"{precision}, {path}"] = measure(device, model)
    return report


def check_kernels(dtype: str) -> list[dict[str, Any]] | str:
    from backends.torch.kernels.cases import trial_cases
    from backends.torch.kernels.checks import check_all

    try:
        return [asdict(result) for result in check_all(trial_cases(), "cuda", dtype)]
    except Exception as fault:
        return repr(fault)


def measure(device: Device[Any, Any, Any], model: RandomLlama) -> dict[str, Any] | str:
    gc.collect()
    free = free_memory("cuda")
    try:
        backend = model.on(device)
        report: dict[str, Any] = {"GB held": round(torch.cuda.memory_allocated() / 1e9, 2)}
        report["tokens a second"] = speeds(backend, weight_bytes(model), rated_bandwidth())
        if backend.info.batch_invariant:
            report["batch sizes that change a bit"] = batch_sizes_that_differ(backend)
    except (MemoryError, torch.OutOfMemoryError):
        return f"it does not fit in {(free or 0) / 1e9:.3g} GB; try --layers 8"
    return report


def without_a_card() -> dict[str, Any]:
    report = {"CUDA, counted": counts()}
    if find_spec("mlx"):
        from bench import mlx_counts

        report["MLX, counted"] = mlx_counts.counts()
    return report


def has_failed(report: dict[str, Any]) -> bool:
    runs = [each for each in report.values() if isinstance(each, dict)]
    varies = any(run.get("batch sizes that change a bit") for run in runs)
    return varies or report.get("trial", "passed") != "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    parser.add_argument(
        "--layers", type=int, default=LLAMA_3_8B.layers, help="fewer, for a small card"
    )
    parser.add_argument("--counts", action="store_true", help="count even if there is a card")
    arguments = parser.parse_args()
    if arguments.layers < 1:
        parser.error("--layers must be 1 or more")
    if torch.cuda.is_available() and not arguments.counts:
        report = on_a_card(arguments.precision, arguments.layers)
    elif arguments.layers != LLAMA_3_8B.layers or arguments.precision != list(PRECISIONS):
        parser.error("--precision and --layers are for timing, which needs an NVIDIA card")
    else:
        report = without_a_card()
    print(json.dumps(report, indent=2))
    sys.exit(has_failed(report))


if __name__ == "__main__":
    main()
