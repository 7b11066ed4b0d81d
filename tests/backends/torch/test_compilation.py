"""The kernels, compiled for cards that are not there."""

import json
import subprocess
import sys
from collections import defaultdict

import pytest

pytest.importorskip("triton")

SHARED_MEMORY = {80: 163 * 1024, 89: 99 * 1024, 90: 227 * 1024, 120: 99 * 1024}  # for a program
# A card takes minutes. Every run has one with the least shared memory, less the rarer formats.
CARDS = [
    pytest.param(80, [], id="80", marks=pytest.mark.exhaustive),
    pytest.param(89, ["q2_k", "iq4_nl", "q4_1"], id="89"),
    pytest.param(90, [], id="90", marks=pytest.mark.exhaustive),
    pytest.param(120, [], id="120", marks=pytest.mark.exhaustive),
]
KERNELS = {
    "_embed",
    "_product",
    "_rms_norm",
    "_layer_norm",
    "_elementwise",
    "_rotate_and_write",
    "_attend",
    "_merge",
    "_gate",
    "_route",
    "_group_pairs",
    "_grouped_product",
    "_sum_by_rank",
    "_convolve",
    "_delta_rule",
    "_write_journal",
}
PRODUCTS = ("_product", "_grouped_product")


def compile_for(*arguments):
    command = [sys.executable, "-m", "tests.support.ahead_of_time", *map(str, arguments)]
    return json.loads(subprocess.check_output(command))


@pytest.mark.parametrize(("capability", "skipped_formats"), CARDS)
def test_each_kernel_fits_the_card_and_has_no_atomics(capability, skipped_formats):
    compiled = compile_for(capability, "bfloat16", "", *skipped_formats)
    assert {each["kernel"] for each in compiled} == KERNELS
    assert [each for each in compiled if each["spilled"] or each["atomics"]] == []
    assert [each for each in compiled if each["shared"] > SHARED_MEMORY[capability]] == []
    assert all(each["mma"] for each in compiled if each["kernel"] in (*PRODUCTS, "_attend"))

    # The instruction, and how it deals out the inputs, decide the order of addition.
    orders = defaultdict(set)
    for each in compiled:
        if each["kernel"] in PRODUCTS:
            form = (each["kernel"], *map(each["constants"].get, ("BITS", "ZERO")))
            orders[form].add(str((each["mma"], each["k_widths"])))
    assert {form: order for form, order in orders.items() if len(order) > 1} == {}


def test_attention_in_float32_fits_the_least_shared_memory():
    compiled = compile_for(89, "float32", "_attend")
    assert max(each["shared"] for each in compiled) <= SHARED_MEMORY[89]
