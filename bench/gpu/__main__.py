"""Prints JSON for a bug report: checks and speeds on an NVIDIA card, and else counts."""

import argparse
import gc
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import torch

from backends.models.random_llama import RandomLlama
from backends.ops.protocol import Device
from backends.protocol import DeviceLost
from backends.torch.device import TorchDevice
from backends.torch.kernels import trust
from backends.torch.probe import default_dtype, prepare
from bench.gpu.counts import counts
from bench.gpu.invariance import batch_sizes_that_differ
from bench.gpu.timing import rated_bandwidth, speeds
from bench.llama_8b import LLAMA_3_8B, weight_bytes

PRECISIONS = ("q4_k_m", "q8_0", "bfloat16")
TILES = "plain with no room to expand"


def on_a_card(precisions: list[str], layers: int) -> dict[str, Any]:
    """Kernels that failed their trial do not run here, where they could spoil the other figures."""
    prepare(torch.get_num_threads())
    dtype = default_dtype("cuda", needs_range=False)
    fault = trust.kernel_fault("cuda", dtype)
    report: dict[str, Any] = {
        "versions": trust.versions("cuda"),
        "rated GB/s": round(rated_bandwidth() / 1e9),
        "faults": [fault] if fault else [],
    }
    devices: dict[str, Device[Any, Any, Any]] = {
        "plain": TorchDevice("cuda", dtype, expand=True),
        TILES: TorchDevice("cuda", dtype),
    }
    if not fault:
        from backends.torch.kernels.device import TritonDevice

        devices = {"kernels": TritonDevice.on("cuda", dtype), **devices}
        with noting_faults("checks", report):
            check_kernels(dtype, report)
    for precision in precisions:
        model = replace(LLAMA_3_8B, form=precision, layers=layers)
        for path, device in devices.items():
            if path != TILES or precision == "q4_k_m":
                with noting_faults(f"{precision}, {path}", report):
                    measure(f"{precision}, {path}", device, model, report)
    return report


@contextmanager
def noting_faults(name: str, report: dict[str, Any]) -> Iterator[None]:
    print(name, file=sys.stderr)
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError):
        report[name] = "it does not fit on this card; try --layers 8"
    except (Exception, DeviceLost) as fault:
        report["faults"].append(f"{name}: {fault!r}")


def check_kernels(dtype: str, report: dict[str, Any]) -> None:
    from backends.torch.kernels.cases import trial_cases
    from backends.torch.kernels.checks import check_all

    errors = report["errors against float32"] = {}
    for result in check_all(trial_cases(), "cuda", dtype):
        errors[result.case] = float(f"{result.error:.2g}")
        if not (result.accurate and result.invariant):
            report["faults"].append(str(result))


def measure(
    name: str, device: Device[Any, Any, Any], model: RandomLlama, report: dict[str, Any]
) -> None:
    gc.collect()
    torch.cuda.empty_cache()
    backend = model.on(device)
    report[name] = {"GB held": round(torch.cuda.memory_allocated() / 1e9, 2)}
    report[name]["tokens a second"] = speeds(backend, weight_bytes(model), rated_bandwidth())
    if backend.info.batch_invariant:
        differing = batch_sizes_that_differ(backend)
        report[name]["invariant"] = not differing
        if differing:
            report["faults"].append(f"{name}: batches of {differing} change a stream's bits")


def without_a_card() -> dict[str, Any]:
    report = {"CUDA, counted": counts()}
    if find_spec("mlx"):
        from bench import mlx_counts

        report["MLX, counted"] = mlx_counts.counts()
    return report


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
    sys.exit(bool(report.get("faults")))


if __name__ == "__main__":
    main()
