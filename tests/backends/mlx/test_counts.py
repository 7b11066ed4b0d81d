"""One decode step of a Llama-3-8B shape, counted from its graph."""

import subprocess
import sys
from dataclasses import replace

import pytest

mx = pytest.importorskip("mlx.core")
mlx_counts = pytest.importorskip("bench.mlx_counts")
family_counts = pytest.importorskip("bench.mlx_family_counts")

PATHS = ["stock", "kernels", "kernels_seeded"]


@pytest.fixture(scope="module")
def counts():
    return mlx_counts.counts()


@pytest.mark.parametrize("path", PATHS)
def test_a_q4_k_m_step_moves_little_more_than_the_weights(counts, path):
    assert counts["q4_k_m"]["weight_bytes"] == pytest.approx(4.62e9, rel=0.002)
    assert 1 < counts["q4_k_m"][path]["bytes_over_weights_1_stream"] <= 1.2


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("form", ["q4_k_m", "bfloat16"])
def test_eight_streams_take_few_more_launches_than_one(counts, form, path):
    assert counts[form][path]["launches_1_stream"] > 32 * 10
    assert counts[form][path]["launches_8_over_1"] <= 1.3


@pytest.mark.parametrize("has_kernels", [False, True])
def test_launches_stop_growing_at_two_streams(has_kernels):
    kernels = mlx_counts.Kernels() if has_kernels else None
    model = replace(mlx_counts.LLAMA_3_8B, layers=2)
    runner = model.on(mlx_counts.ShapesOnlyDevice("metal", "bfloat16", kernels))
    graphs = [mlx_counts.decode_graph(runner, range(50, 50 + n), seeded=False) for n in (2, 32)]
    assert mlx_counts.launches(graphs[0]) == mlx_counts.launches(graphs[1])


def test_a_shared_mask_is_not_copied_in_each_layer():
    model = replace(mlx_counts.LLAMA_3_8B, layers=2)
    runner = model.on(mlx_counts.ShapesOnlyDevice("metal", "bfloat16"))
    graph = mlx_counts.decode_graph(runner, mlx_counts.POSITIONS, seeded=False)
    ops = [node.op for node in graph]
    assert ops.count("attention") == 2
    assert not any(op.startswith("copy") for op in ops)


def test_the_counts_expose_wide_scales_and_a_call_for_each_stream(monkeypatch):
    from backends.mlx import attention, matrix

    pack = matrix.pack
    monkeypatch.setattr(matrix, "pack", lambda chunks, dtype: pack(chunks, mx.float32))
    monkeypatch.setattr(attention, "MAX_PADDED_KEYS", 0)
    stock = mlx_counts.counts()["q4_k_m"]["stock"]
    assert stock["bytes_over_weights_1_stream"] > 1.3
    assert stock["launches_8_over_1"] > 1.5


def test_one_stream_takes_no_more_launches_than_mlx_lms_own_step(counts):
    from mlx.utils import tree_map
    from mlx_lm.models import cache, llama

    def shape_only(array):
        return mx.broadcast_to(mx.ones((1,), mx.bfloat16), array.shape)

    settings = llama.ModelArgs.from_dict({**mlx_counts.LLAMA_3_8B.config(), "rms_norm_eps": 1e-5})
    model = llama.Model(replace(settings, tie_word_embeddings=False))
    model.update(tree_map(shape_only, model.parameters()))  # its own are never evaluated
    caches = cache.make_prompt_cache(model)
    for layer in caches:
        mx.eval(layer.update_and_fetch(*[mx.zeros((1, 8, 100, 128), mx.bfloat16)] * 2))
    mx.eval(model.parameters())

    def step():
        logits = model(mx.array([[1]]), cache=caches)[:, -1]
        return [mx.argmax(logits - mx.logsumexp(logits, keepdims=True), -1)]

    theirs = mlx_counts.launches(mlx_counts.graph_of(step))
    assert theirs == pytest.approx(32 * 17, abs=10)
    for form in counts.values():
        assert form["stock"]["launches_1_stream"] <= theirs
        assert form["kernels"]["launches_1_stream"] <= theirs


@pytest.mark.parametrize("name", ["qwen3.5", "qwen3.5-moe", "gemma4-moe", "gpt-oss", "lfm2-moe"])
def test_one_stream_of_a_newer_family_takes_no_more_launches_than_on_mlx_lm(name):
    theirs = family_counts.mlx_lm_launches(name)
    for kernels in (None, mlx_counts.Kernels()):
        graph = mlx_counts.decode_graph(family_counts.our_runner(name, kernels), [99], seeded=False)
        assert theirs / 3 < mlx_counts.launches(graph) <= theirs


@pytest.mark.parametrize("path", PATHS)
def test_launches_for_experts_and_states_stop_growing_at_two_streams(path):
    kernels = None if path == "stock" else mlx_counts.Kernels()
    runner = family_counts.our_runner("qwen3.5-moe", kernels)
    seeded = path == "kernels_seeded"
    graphs = [mlx_counts.decode_graph(runner, range(50, 50 + n), seeded=seeded) for n in (2, 32)]
    assert mlx_counts.launches(graphs[0]) == mlx_counts.launches(graphs[1])


def test_a_gate_takes_no_launch_of_its_own():
    from backends.mlx.activations import ACTIVATIONS, activate_gated

    gate = mx.array([[1.0, 2.0]])
    up = mx.array([[3.0, 4.0]])
    for name, activation in ACTIVATIONS.items():
        alone = len(mlx_counts.ops_of(activation(gate)))
        assert len(mlx_counts.ops_of(activate_gated(gate, up, name))) == max(alone, 1)
    assert len(mlx_counts.ops_of(activate_gated(gate, up, "silu"))) == 1


def test_the_command_imports_neither_torch_nor_the_gateway(request):
    command = [sys.executable, "-X", "importtime", "-m", "bench.mlx_counts"]
    ran = subprocess.run(
        command, cwd=request.config.rootpath, capture_output=True, text=True, check=True
    )
    imported = {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}
    assert imported & {"mlx.core", "torch", "gateway", "mlx_lm", "transformers"} == {"mlx.core"}
    assert '"launches_8_over_1"' in ran.stdout
