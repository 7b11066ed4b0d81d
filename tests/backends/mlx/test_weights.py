import gc
import shutil
from dataclasses import replace

import numpy as np
import pytest

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.gguf.blocks import unpack
from backends.checkpoint.quantisation.formats import QUANTS
from backends.checkpoint.tensors import Tensor
from backends.loader.load_backend import load_backend, weight_bytes
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import LoadError
from backends.system.hardware import Hardware
from gateway.catalog.catalog import load_catalog
from gateway.settings import Settings
from tests.support.checkpoints import decoder, save_checkpoint
from tests.support.contract import Feed, load, random_tokens
from tests.support.gguf_files import Type, candle_madlad, encode

mx = pytest.importorskip("mlx.core")
mlx_lm = pytest.importorskip("mlx_lm.utils")


def blocks_of(name):
    weights = np.random.default_rng(0).normal(0, 0.02, (64, 512)).astype(np.float32)
    return unpack(name, encode(weights, Type[name.upper()]))


def packed(blocks, dtype):
    """The blocks on the device, and the weights that they stand for there."""
    from backends.mlx.matrix import load_part

    part = load_part([Tensor((64, 512), blocks.quant.name, lambda: iter([blocks]))], dtype)
    if part.mode == "mxfp4":
        return part, np.array(mx.dequantize(*part.arrays, mode="mxfp4", dtype=mx.float32))
    codes, scales, biases = part.arrays
    wide = scales.astype(mx.float32), biases.astype(mx.float32)
    return part, np.array(mx.dequantize(codes, *wide, part.group, part.bits))


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16], ids=str)
@pytest.mark.parametrize("name", QUANTS)
def test_sixteen_bit_scales_promote_nothing_and_err_less_than_the_format_does(name, dtype):
    blocks = blocks_of(name)
    part, held = packed(blocks, dtype)
    assert part.product(mx.ones((1, 512), dtype)).dtype == dtype
    assert part.rows(mx.array([0])).dtype == dtype
    steps, _ = blocks.affine()
    if blocks.quant.table:
        steps *= np.diff(np.unique(blocks.quant.table)).mean()
    variance_of_rounding = np.mean(steps**2) / 12
    assert np.mean((held - blocks.floats()) ** 2) < variance_of_rounding / 5


def test_a_widened_group_of_zeros_stays_zero():
    blocks = blocks_of("q6_k")
    _, held = packed(replace(blocks, scale=np.zeros_like(blocks.scale)), mx.bfloat16)
    assert not held.any()


def test_a_load_leaves_other_threads_on_their_device(monkeypatch):
    """MLX has one default device for the whole process, and the engine runs during a load."""
    for sets_the_default in ("stream", "StreamContext", "set_default_device"):
        monkeypatch.setattr(mx, sets_the_default, lambda *_: pytest.fail("the device was switched"))
    for name in QUANTS:
        packed(blocks_of(name), mx.bfloat16)


def quantised_by_mlx_lm(folder, model_type, mode, group):
    settings = decoder(model_type, hidden_size=128, intermediate_size=192, head_dim=32)
    source = save_checkpoint(folder / "source", settings | {"rope_theta": 1e4})
    model, config = mlx_lm.quantize_model(*mlx_lm.load_model(source), group, 4, mode=mode)
    target = shutil.copytree(source, folder / "packed", ignore=shutil.ignore_patterns("model*"))
    mlx_lm.save_model(target, model)
    mlx_lm.save_config(config, target / "config.json")
    return Source(str(target))


def quantised_madlad(tiny, folder):
    candle_madlad(tiny("madlad"), folder)
    return Source(str(folder), weight_file="model-q4k.gguf")


SOURCES = {
    "tied": lambda tiny, _: Source(str(tiny("llama"))),
    "biases": lambda tiny, _: Source(str(tiny("llama3"))),
    "q4": lambda tiny, _: Source(str(tiny("madlad")), quantize="q4"),
    "q8": lambda tiny, _: Source(str(tiny("qwen3")), quantize="q8"),
    "experts and states": lambda tiny, _: Source(str(tiny("qwen3.5-moe"))),
    "two embeddings": lambda tiny, _: Source(str(tiny("gemma4"))),
    "gguf": quantised_madlad,
    "affine": lambda _, folder: quantised_by_mlx_lm(folder, "qwen3", "affine", 64),
    "mxfp4": lambda _, folder: quantised_by_mlx_lm(folder, "qwen3", "mxfp4", 32),
    "mlx-lm": lambda tiny, _: Source(str(tiny("olmo3"))),
    "mlx-lm affine": lambda _, folder: quantised_by_mlx_lm(folder, "gemma", "affine", 64),
    "mlx-lm mxfp4": lambda _, folder: quantised_by_mlx_lm(folder, "gemma", "mxfp4", 32),
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("source", SOURCES)
def test_the_counted_bytes_are_what_a_load_holds(tiny, tmp_path, source, dtype):
    def active():
        gc.collect()
        mx.synchronize()
        return mx.get_active_memory()

    checkpoint = open_checkpoint(SOURCES[source](tiny, tmp_path))
    hardware = Hardware(1, "mlx", "cpu", dtype)
    mx.clear_cache()  # a buffer from the pool may be larger than was asked for
    limit = mx.set_cache_limit(0)
    try:
        before = active()
        backend = load_backend(checkpoint, hardware)
        held = active() - before
    finally:
        mx.set_cache_limit(limit)
    assert backend.info.backend.startswith("mlx-lm") == source.startswith("mlx-lm")
    if mx.metal.is_available():
        pytest.skip("Metal rounds each buffer up to a page, which swamps so small a model")
    assert weight_bytes(checkpoint, hardware) == pytest.approx(held, rel=0.005)


def test_mlx_lm_casts_only_what_the_model_allows(tiny, monkeypatch):
    from mlx.utils import tree_flatten
    from mlx_lm.models import mamba

    allows = property(lambda model: lambda name: "A_log" not in name)
    monkeypatch.setattr(mamba.Model, "cast_predicate", allows, raising=False)
    backend = load(tiny("mamba"), on="mlx", dtype="bfloat16")
    types = {("A_log" in name, a.dtype) for name, a in tree_flatten(backend._model.parameters())}
    assert types == {(True, mx.float32), (False, mx.bfloat16)}
    assert np.isfinite(Feed(backend, random_tokens(5)).run()).all()


@pytest.fixture
def load_on_a_mac(tiny, monkeypatch):
    """Loads a model of 0.3 MB, given the room in Metal's working set and the available memory."""

    def load(room, available, **settings):
        working_set = {"max_recommended_working_set_size": mx.get_active_memory() + room}
        monkeypatch.setattr(mx.metal, "is_available", lambda: True)
        monkeypatch.setattr(mx, "device_info", lambda: working_set)
        monkeypatch.setattr("backends.system.hardware.available_memory", lambda: available)
        settings = Settings(backend="mlx", kernels=False, **settings)
        return load_catalog([str(tiny("llama"))], settings)

    gc.collect()
    return load


@pytest.mark.parametrize(("available", "warns"), [(100_000, True), (10**9, False)])
def test_low_available_memory_is_a_warning_on_a_mac(load_on_a_mac, caplog, available, warns):
    catalog = load_on_a_mac(room=10**8, available=available)
    assert len(catalog.models) == 1
    assert catalog.limits.memory == pytest.approx(10**8 / 2, rel=0.02)
    assert caplog.text.count("may compress or swap") == warns


def test_a_model_over_metals_working_set_is_refused(load_on_a_mac):
    with pytest.raises(LoadError, match=r"0\.0001 GB is available"):
        load_on_a_mac(room=100_000, available=10**9)


def test_on_demand_takes_a_model_of_over_half_the_working_set(load_on_a_mac, tiny, monkeypatch):
    """As an 8B model in Q4_K_M is on a Mac of 16 GB."""
    monkeypatch.setattr("gateway.catalog.catalog.cached_models", lambda **allowed: [])
    size = weight_bytes(open_checkpoint(Source(str(tiny("llama")))), Hardware(1, "mlx", "metal"))
    room = int(size / 0.6)
    catalog = load_on_a_mac(room, available=10**9, on_demand=True, cache_memory=10**7)
    assert len(catalog.models) == 1
    assert catalog.model_memory < room * 0.7
