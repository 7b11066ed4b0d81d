"""Whole AWQ, GPTQ, FP8 and mlx-community checkpoints, on every backend."""

import json
import shutil

import numpy as np
import pytest

from backends.checkpoint.checkpoint import Source
from backends.loader.load_backend import weight_bytes
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import LoadError
from backends.system.hardware import Hardware
from tests.support.checkpoints import decoder, reference_logprobs, save_checkpoint
from tests.support.contract import Feed, load, random_tokens
from tests.support.hardware import BACKENDS
from tests.support.packings import FORMS, mxfp4_gpt_oss, packed_checkpoint

TOKENS = random_tokens(20)
SIZES = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32, "rope_theta": 1e4}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("source"), decoder("qwen2", **SIZES))


def assert_close(got, want, on, *, rounded_again, atol):
    roundings = (on == "cpu") + rounded_again  # the CPU kernels round activations to 8 bits
    if roundings:
        assert np.abs(got - want).mean() < want.std() / 30 * roundings**0.5
    else:
        np.testing.assert_allclose(got, want, atol=atol)


def with_settings(folder, copy, settings):
    shutil.copytree(folder, copy)
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    return copy


@pytest.mark.parametrize("on", BACKENDS)
@pytest.mark.parametrize("name", ["awq", "gptq", "gptq act-order", "fp8 by tiles"])
def test_it_equals_transformers_on_the_same_weights(source, tmp_path, caplog, name, on):
    reference = packed_checkpoint(source, tmp_path, FORMS[name])
    backend = load(tmp_path, on=on)
    assert not backend.info.backend.startswith(("transformers", "mlx-lm"))
    rounded_again = FORMS[name].format == "q8_0"
    assert ("rounded to Q8_0" in caplog.text) == rounded_again
    want = reference_logprobs(reference, TOKENS)
    atol = 2e-2 if name == "awq" and on != "mlx" else 2e-4  # Q4_1 rounds its offsets to float16
    assert_close(Feed(backend, TOKENS).run(), want, on, rounded_again=rounded_again, atol=atol)


@pytest.mark.parametrize("on", BACKENDS)
def test_gpt_oss_runs_from_its_mxfp4_experts(tiny, tmp_path, on):
    want = reference_logprobs(mxfp4_gpt_oss(tiny("gpt-oss"), tmp_path), TOKENS)
    backend = load(tmp_path, on=on)
    assert backend.info.precision.startswith("mxfp4")
    assert_close(Feed(backend, TOKENS).run(), want, on, rounded_again=False, atol=2e-4)


@pytest.mark.parametrize(("name", "bits"), [("awq", 5), ("gptq", 4.5), ("fp8 by tiles", 8.5)])
def test_its_matrices_stay_small(source, tmp_path, name, bits):
    model = packed_checkpoint(source, tmp_path, FORMS[name])
    sizes = {name: weight.numel() for name, weight in model.named_parameters()}
    want = sum(n * (bits / 8 if key.endswith("_proj.weight") else 4) for key, n in sizes.items())
    assert weight_bytes(open_checkpoint(Source(str(tmp_path))), Hardware(1)) == want


@pytest.mark.parametrize("on", BACKENDS)
@pytest.mark.parametrize(
    ("mode", "bits", "group"), [("affine", 4, 64), ("affine", 6, 64), ("mxfp4", 4, 32)]
)
def test_an_mlx_checkpoint_equals_mlx_lm(source, tmp_path, caplog, mode, bits, group, on):
    mx = pytest.importorskip("mlx.core")
    mlx_lm = pytest.importorskip("mlx_lm.utils")
    model, config = mlx_lm.load_model(source)
    model.set_dtype(mx.bfloat16)  # as the published ones are
    model, config = mlx_lm.quantize_model(model, config, group, bits, mode=mode)
    folder = shutil.copytree(source, tmp_path / "mlx", ignore=shutil.ignore_patterns("model*"))
    mlx_lm.save_model(folder, model)
    mlx_lm.save_config(config, folder / "config.json")
    model, _ = mlx_lm.load_model(folder)
    model.set_dtype(mx.float32)
    tokens = mx.array([TOKENS])
    rows = model.model.embed_tokens(tokens).astype(mx.float32)  # mxfp4's come as bfloat16
    logits = model(tokens, input_embeddings=rows)[0]
    want = np.array(logits - mx.logsumexp(logits, -1, keepdims=True))

    got = Feed(load(folder, on=on), TOKENS).run()
    widened = bits == 6 and on != "mlx"
    assert ("its mlx6 tensors are widened" in caplog.text) == widened
    assert_close(got, want, on, rounded_again=widened, atol=2e-4)


@pytest.mark.parametrize("on", BACKENDS)
def test_an_unknown_method_is_refused_by_its_name(source, tmp_path, on):
    folder = with_settings(source, tmp_path / "copy", {"quant_method": "hqq"})
    with pytest.raises(LoadError, match="quantised with hqq, which is not supported"):
        load(folder, on=on)


def test_a_packed_model_of_another_family_is_told_to_use_its_unquantised_weights(tmp_path):
    source = save_checkpoint(tmp_path / "source", decoder("olmo2", **SIZES))
    packed_checkpoint(source, tmp_path, FORMS["awq"])
    with pytest.raises(LoadError, match=r"with awq, but this olmo2 model .* unquantised weights"):
        load(tmp_path)


def test_the_packings_settings_are_part_of_a_checkpoints_identity(source, tmp_path):
    form = FORMS["gptq by rows"]
    packed_checkpoint(source, tmp_path, form)
    first = open_checkpoint(Source(str(tmp_path))).identity
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"]["checkpoint_format"] = "gptq_v2"
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert open_checkpoint(Source(str(tmp_path))).identity != first
