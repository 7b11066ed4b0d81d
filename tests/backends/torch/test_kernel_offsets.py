"""Offsets past 2^31. Only a grid's last program runs, on sparse files, so little memory is used."""

import tempfile
from math import prod
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from tests.support.hardware import HAS_CUDA

pytest.importorskip("triton")

from triton.runtime.interpreter import interpreter_builder

from backends.ops.protocol import LayerNorm, RmsNorm
from backends.torch.kernels import elementwise
from backends.torch.kernels.embedding import embed
from backends.torch.kernels.experts import Grouping, grouped_product
from backends.torch.kernels.gate import gate
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.matrix import Band, DenseWeights
from backends.torch.kernels.norm import layer_norm, rms_norm
from backends.torch.kernels.product import choose_tile, product

pytestmark = pytest.mark.skipif(HAS_CUDA, reason="only the interpreter can run one program")

WIDTH = 128
MANY = 2**31 // WIDTH + 3
LAST = torch.linspace(-1, 2, WIDTH).half()


class SparseGpu(Gpu):
    def empty(self, *shape, dtype=None):
        dtype = dtype or self.dtype
        with tempfile.TemporaryFile() as file:
            memory = np.memmap(file, np.uint8, "w+", shape=prod(shape) * dtype.itemsize)
        return torch.from_numpy(memory).view(dtype).view(shape)


def run_last_program(launch):
    grid = (*launch.grid, 1, 1)[:3]

    def choose_last(*_):
        interpreter_builder.grid_dim = grid
        interpreter_builder.grid_idx = tuple(size - 1 for size in grid)

    with mock.patch.object(interpreter_builder, "set_grid_idx", choose_last):
        launch.kernel[(1,)](**launch.arguments)


GPU = SparseGpu(torch.device("cpu"), torch.float16, submit=run_last_program)


@pytest.fixture
def many_rows():
    rows = GPU.empty(1, MANY, WIDTH)
    rows[0, -1] = LAST
    return rows


def matrix_of(weights):
    bands = [Band(range(len(weights)), DenseWeights(weights))]
    return SimpleNamespace(bands=bands, bias=None, inputs=WIDTH, outputs=len(weights))


def test_the_last_row_of_an_embedding(many_rows):
    out = embed(GPU, matrix_of(many_rows[0]), torch.tensor([MANY - 1]))
    assert torch.equal(out[0, 0], LAST.float())


def test_the_last_output_of_a_product(many_rows):
    out = product(GPU, LAST[None, None], matrix_of(many_rows[0]), None)
    torch.testing.assert_close(out[0, 0, -1], LAST.float() @ LAST.float())


def test_the_last_row_of_a_product(many_rows):
    residual = GPU.empty(1, MANY, WIDTH, dtype=torch.float32)
    residual[0, -1] = 5
    out = product(GPU, many_rows, matrix_of(torch.eye(WIDTH).half()), residual)
    assert torch.equal(out[0, -1], LAST.float() + 5)


def test_the_last_output_of_the_last_expert():
    count = 2**31 // WIDTH**2 + 1
    weights = GPU.empty(count * WIDTH, WIDTH)
    weights[-1] = LAST
    tile = choose_tile(GPU, 1, dense=True, aligned=True)
    group = torch.tensor([[count - 1, 0, 1]], dtype=torch.int32)
    grouping = Grouping(torch.zeros(1, dtype=torch.int32), group, tile, count, top_k=1)
    out = grouped_product(GPU, LAST[None, None], [matrix_of(weights)], grouping)
    torch.testing.assert_close(out[0, 0, -1], LAST.float() @ LAST.float())


def test_the_last_pair_of_a_grouped_product(many_rows):
    order = GPU.empty(MANY, dtype=torch.int32)
    order[-1] = MANY - 1
    tile = choose_tile(GPU, 1, dense=True, aligned=True)
    group = torch.tensor([[0, MANY - 1, MANY]], dtype=torch.int32)
    grouping = Grouping(order, group, tile, experts=1, top_k=1)
    out = grouped_product(GPU, many_rows, [matrix_of(torch.eye(WIDTH).half())], grouping)
    assert torch.equal(out[0, -1], LAST.float())


def test_the_last_row_of_a_gate(many_rows):
    out = gate(GPU, many_rows, many_rows[:, :, :1], "identity")
    assert torch.equal(out[0, -1], LAST * LAST[0])


def test_the_last_row_of_a_norm(many_rows):
    normed, _ = rms_norm(GPU, many_rows, RmsNorm(torch.ones(WIDTH), 1e-6))
    torch.testing.assert_close(normed[0, -1], torch.rms_norm(LAST, [WIDTH], eps=1e-6))


def test_the_last_row_of_a_layer_norm(many_rows):
    _, normed = layer_norm(GPU, many_rows, LayerNorm(torch.ones(WIDTH), torch.zeros(WIDTH), 1e-6))
    torch.testing.assert_close(normed[0, -1], torch.layer_norm(LAST, [WIDTH], eps=1e-6))


def test_the_last_row_of_an_activation(many_rows):
    out = elementwise.apply(GPU, many_rows, "relu", torch.float16)
    assert torch.equal(out[0, -1], LAST.relu())
