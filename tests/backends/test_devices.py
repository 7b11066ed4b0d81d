"""What MLX and torch must both do, beyond the contract."""

import numpy as np
import openai
import pytest

from backends.checkpoint.gguf.blocks import unpack
from backends.checkpoint.quantisation.formats import QUANTS
from backends.checkpoint.tensors import Tensor
from backends.protocol import LoadError
from backends.torch.device import TorchDevice
from tests.support.checkpoints import reference_logprobs, reference_model
from tests.support.contract import Feed, load, random_tokens
from tests.support.gguf_files import Type, bits_in_a_file, candle_madlad, encode
from tests.support.hardware import BACKENDS, flags_for
from tests.support.servers import serve_process, user

TOKENS = random_tokens(90)
pytestmark = pytest.mark.parametrize("on", [on for on in BACKENDS if on != "cpu"])


def device_for(on):
    if flags_for(on)["backend"] == "torch":
        return TorchDevice(flags_for(on)["device"], "float32")
    from backends.mlx.device import MlxDevice

    return MlxDevice("any", "float32")


def held_by_mlx(part, blocks):
    """The weights that it should have, and their bits. It rounds again what it has no form for."""
    import mlx.core as mx

    want, quant = blocks.floats(), blocks.quant
    if quant.name == "mxfp4":
        return want, 4.25
    if quant.name not in ("q2_k", "q3_k", "q6_k", "iq4_nl", "iq4_xs"):
        return want, quant.bits + 2  # two float32 for each 32 weights
    group = min(quant.block, 64)
    held = np.array(part.rows(mx.arange(len(want))))
    half_steps = np.ptp(want.reshape(-1, group), 1, keepdims=True) / (2 ** (quant.bits + 2) - 1) / 2
    assert (np.abs(held - want).reshape(-1, group) <= half_steps + 1e-6).all()
    return held, quant.bits + 2 + 64 / group


@pytest.mark.parametrize("name", QUANTS)
def test_quantised_weights_stay_packed_and_unpack_to_the_same_values(on, name, monkeypatch):
    monkeypatch.setattr("backends.torch.matrix.TILE_WEIGHTS", 512 * 30)
    monkeypatch.setattr("backends.torch.matrix.GPU_TILE_WEIGHTS", 512 * 30)
    weights = np.random.default_rng(0).normal(0, 0.1, (70, 512)).astype(np.float32)
    blocks = unpack(name, encode(weights, Type[name.upper()]))
    device, want = device_for(on), blocks.floats()
    matrix = device.matrix([Tensor(want.shape, name, lambda: iter([blocks[:9], blocks[9:]]))])
    with device.step() as step:
        rows = step.embed(matrix, [69, 3])
        product = step.run(lambda ops, x: ops.linear(x, matrix), rows).tolist()
    held, bits = want, bits_in_a_file(name) + 0.125
    if on == "mlx":
        held, bits = held_by_mlx(matrix.parts[0], blocks)
    np.testing.assert_allclose(rows.tolist(), held[[69, 3]], atol=1e-6)
    np.testing.assert_allclose(product, held[[69, 3]] @ held.T, atol=1e-4)

    arrays = matrix.parts[0].arrays
    size = sum(array.nbytes for array in (arrays.values() if on != "mlx" else arrays))
    assert 8 * size / want.size <= bits


def test_a_quantised_madlad_equals_transformers_on_the_same_weights(tiny, tmp_path, on):
    reference = candle_madlad(tiny("madlad"), tmp_path)
    feed = Feed(load(tmp_path, on=on, weight_file="model-q4k.gguf"), TOKENS)
    np.testing.assert_allclose(
        feed.run(), reference_logprobs(reference, feed.tokens, TOKENS), atol=1e-3
    )


@pytest.mark.parametrize(
    ("family", "dtype"),
    [("qwen3", "bfloat16"), ("llama3", "bfloat16"), ("phi4mini", "float16"), ("t5", "bfloat16"),
     ("gemma3", "bfloat16"), ("granite", "bfloat16"), ("olmo3", "bfloat16")],
)  # fmt: skip
def test_sixteen_bit_types_stay_near_transformers(tiny, on, family, dtype):
    feed = Feed(load(tiny(family), on=on, dtype=dtype), TOKENS)
    want = reference_logprobs(reference_model(tiny(family)), feed.tokens, TOKENS)
    error = np.abs(feed.run(60, 1, 29) - want).mean()
    assert 1e-4 < error < want.std() / 30


def test_t5_is_never_run_in_float16_and_a_cpu_defaults_to_float32(tiny, on):
    with pytest.raises(LoadError, match="overflow in float16"):
        load(tiny("t5"), on=on, dtype="float16")
    info = load(tiny("llama"), on=on, dtype=None).info
    assert (info.dtype == "float32") == ("(cpu)" in info.backend)


def test_real_models_answer_the_sdk_as_the_cpu_kernels_do(real_server, on):
    def streamed(url, model, text):
        with openai.OpenAI(base_url=url, api_key="none") as sdk:
            stream = sdk.chat.completions.create(
                model=model, messages=user(text), temperature=0, max_tokens=10, stream=True
            )
            return "".join(chunk.choices[0].delta.content or "" for chunk in stream)

    flags = [part for name, value in flags_for(on).items() for part in (f"--{name}", value)]
    models = "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"
    asked = "Name a river.", "translate English to German: The door is open."
    env = {"PYTHONPROFILEIMPORTTIME": "1"}
    with serve_process(*models, *flags, "--dtype", "float32", env=env) as client:
        got = [streamed(client.url, *pair) for pair in zip(models, asked, strict=True)]
        imported = {line.split("|")[-1].strip() for line in client.log.read_text().splitlines()}
    assert got == [streamed(real_server.url, *pair) for pair in zip(models, asked, strict=True)]
    assert got[1] == "Die Tür ist offen."
    assert imported & {"torch", "mlx.core", "transformers", "llvmlite"} == {
        "mlx.core" if on == "mlx" else "torch"
    }
