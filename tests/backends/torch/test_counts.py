"""What one decode step of an 8B shape costs, and the rest of `python -m bench.gpu`."""

import subprocess
import sys

import pytest

pytest.importorskip("triton")

from backends.cpu.device import CpuDevice
from backends.models.random_llama import RandomLlama
from backends.torch.device import TorchDevice
from bench.gpu import invariance, timing
from bench.gpu.counts import count_kernels, count_plain
from bench.gpu.qwen3_30b import RandomQwen3Moe
from bench.llama_8b import LLAMA_3_8B


def test_the_kernels_read_the_weights_once_in_few_launches():
    counted = count_kernels(LLAMA_3_8B)
    assert 1 < counted["bytes over the weights' bytes"] <= 1.15
    assert 300 < counted["launches for 1"] == counted["launches for 8"] <= 400


def test_a_layer_of_experts_takes_fifteen_launches_for_any_streams():
    one, two = (count_kernels(RandomQwen3Moe(layers=layers)) for layers in (1, 2))
    assert two["launches for 1"] - one["launches for 1"] == 15
    assert two["launches for 8"] == two["launches for 1"]
    assert 0.03 <= round(two["GB"] - one["GB"], 2) <= 0.04  # all of a layer's weights are 0.35


def test_the_plain_path_reads_expanded_weights_once():
    assert 15 < count_plain(LLAMA_3_8B, expand=True)["GB"] <= 16


def test_the_benchmark_needs_no_package_of_the_gateway():
    absent = (
        "gateway gguf huggingface_hub numba psutil pydantic safetensors tokenizers transformers"
    )
    script = f"""
import sys
sys.modules.update(dict.fromkeys({absent.split()}))
import bench.gpu.__main__, backends.torch.kernels.trial
"""
    subprocess.run([sys.executable, "-c", script], check=True)


TINY = RandomLlama("bfloat16", layers=1, width=64, inner=64, heads=2, kv_heads=1, vocab_size=99)


def test_the_timing_loops_run(monkeypatch):
    monkeypatch.setattr(timing, "LONG_CONTEXT", 1000)
    monkeypatch.setattr(timing, "STEPS", 3)
    speeds = timing.speeds(TINY.on(TorchDevice("cpu", "float32")), 1, 1)
    assert len(speeds) == 7
    assert min(speeds.values()) > 0


def test_the_invariance_check_tells_plain_torch_from_invariant_kernels():
    assert invariance.batch_sizes_that_differ(TINY.on(CpuDevice(1))) == []
    assert invariance.batch_sizes_that_differ(TINY.on(TorchDevice("cpu", "float32")))
