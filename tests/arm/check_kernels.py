"""The kernels on emulated Arm processors. `scripts/test-arm` runs this; pytest alone does not."""

import itertools
import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding as llvm

from backends.cpu.target import Target
from tests.arm import cases, workload

TILES = {"neoverse-n1": "neon", "cortex-a53": "portable"}  # by qemu's name for the processor
PRODUCTS = list(itertools.product(cases.FORMATS, cases.ACTIVATIONS))
MODELS = cases.FLOAT_MODELS + cases.QUANTISED_MODELS
# The mask and the value of SDOT's fixed bits: by vector, and by element.
SDOT_ENCODINGS = [(0xBFE0FC00, 0x0E809400), (0xBFC0F400, 0x0F80E000)]
TIMEOUT_SECONDS = 1800  # a fault in the thread pool would spin for ever


@pytest.fixture(scope="module")
def products():
    return {key: cases.product_case(*key) for key in PRODUCTS}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {name: cases.model_case(name, tmp_path_factory.mktemp(name)) for name in MODELS}


@pytest.fixture(scope="module")
def encoders():
    return {name: cases.encoder_case(name) for name in cases.ENCODERS}


@pytest.fixture(scope="module")
def inputs(products, models, encoders):
    groups = (products, models, encoders)
    return [{key: case.inputs for key, case in group.items()} for group in groups]


@pytest.fixture(scope="module", params=TILES)
def processor(request):
    return request.param


@pytest.fixture(scope="module")
def arm(processor, inputs, tmp_path_factory):
    folder = tmp_path_factory.mktemp(processor)
    (folder / "input").write_bytes(pickle.dumps(inputs))
    child = subprocess.run(
        [os.environ["ARM_PYTHON"], "-m", workload.__name__, folder / "input", folder / "output"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "QEMU_CPU": processor},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    if child.returncode != 0:
        pytest.fail(f"status {child.returncode} on {processor}:\n{child.stderr}", pytrace=False)
    return pickle.loads((folder / "output").read_bytes())


@pytest.fixture(scope="module")
def native(inputs):
    target = Target.host()
    if not (target.fuses_multiply_add and target.converts_float16):
        pytest.skip("without FMA and F16C, this processor rounds otherwise than Arm")
    return workload.run(*inputs)


def count_sdot(object_code):
    sections = llvm.ObjectFileRef.from_data(object_code).sections()
    text = b"".join(section.data() for section in sections if section.is_text())
    instructions = np.frombuffer(text, "<u4")
    assert instructions.size
    return sum(np.count_nonzero(instructions & mask == bits) for mask, bits in SDOT_ENCODINGS)


def assert_same_bits(got, want):
    np.testing.assert_array_equal(got.view(np.uint32), want.view(np.uint32), strict=True)


def test_the_processor_gets_its_tile(arm, processor):
    assert arm["tile"] == TILES[processor]


def test_only_the_neon_tile_has_dot_product_instructions(arm, processor):
    assert (count_sdot(arm["object code"]) > 0) == (TILES[processor] == "neon")


@pytest.mark.parametrize("key", PRODUCTS, ids=", ".join)
class TestProduct:
    def test_it_is_that_of_the_unpacked_weights(self, arm, products, key):
        got = arm["products"][key]["whole"]
        np.testing.assert_allclose(got, products[key].reference, rtol=0, atol=2e-3)

    def test_a_row_does_not_depend_on_its_neighbours(self, arm, key):
        assert_same_bits(arm["products"][key]["in pieces"], arm["products"][key]["whole"])

    def test_it_has_the_bits_of_this_machine(self, arm, native, key):
        assert_same_bits(arm["products"][key]["whole"], native["products"][key]["whole"])


@pytest.mark.parametrize("name", cases.FLOAT_MODELS)
def test_a_float_model_gives_the_logits_of_transformers(arm, models, name):
    got = arm["models"][name]["alone"]
    np.testing.assert_allclose(got, models[name].reference, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", cases.QUANTISED_MODELS)
def test_a_quantised_model_is_close_to_transformers(arm, models, name):
    want = models[name].reference
    error = np.abs(arm["models"][name]["alone"] - want).mean()
    assert error < want.std() / 30  # activations are rounded to 8 bits


@pytest.mark.parametrize("name", MODELS)
def test_batching_chunking_and_threads_change_no_bit_of_the_logits(arm, name):
    assert_same_bits(arm["models"][name]["batched"], arm["models"][name]["alone"])


@pytest.mark.parametrize("name", MODELS)
def test_the_logits_have_the_bits_of_this_machine(arm, native, name):
    assert_same_bits(arm["models"][name]["alone"], native["models"][name]["alone"])


@pytest.mark.parametrize("name", cases.ENCODERS)
class TestEncoder:
    def test_it_gives_the_rows_of_torchs_layer(self, arm, encoders, name):
        got = arm["encoders"][name]["alone"]
        np.testing.assert_allclose(got, encoders[name].reference, rtol=0, atol=1e-4)

    def test_batching_and_threads_change_no_bit(self, arm, name):
        assert_same_bits(arm["encoders"][name]["batched"], arm["encoders"][name]["alone"])

    def test_it_has_the_bits_of_this_machine(self, arm, native, name):
        assert_same_bits(arm["encoders"][name]["alone"], native["encoders"][name]["alone"])
