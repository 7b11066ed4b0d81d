"""Routing and the grouped product: which experts a row gets, and which weights a step reads."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.hardware import HAS_CUDA, KERNEL_DEVICE

pytest.importorskip("triton")

from triton.runtime.interpreter import interpreter_builder

from backends.checkpoint.random_tensors import random_matrix
from backends.ops.protocol import Experts, Routing
from backends.torch import experts as plain
from backends.torch.kernels.experts import mix_experts
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.matrix import Matrix
from backends.torch.kernels.routing import group_pairs, route

GPU = Gpu.of(KERNEL_DEVICE, "float32")
COUNT, WIDTH, INNER = 6, 160, 96  # no expert ends where a tile does
# They choose experts 1 and 4, 4 and 2, and 0 and 5.
LOGITS = [[0, 3, 0, 0, 2, 0], [0, 0, 1, 0, 2, 0], [2, 0, 0, 0, 0, 1]]


def floats(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(KERNEL_DEVICE)


def spare(rows):
    return torch.tensor([rows], dtype=torch.int32, device=KERNEL_DEVICE)


def experts_of(form):
    shapes = [(INNER, WIDTH), (INNER, WIDTH), (WIDTH, INNER)]
    tensors = [random_matrix(COUNT * a, b, form, seed) for seed, (a, b) in enumerate(shapes)]
    return Experts(Routing(COUNT, 2), *[Matrix([tensor], None, GPU) for tensor in tensors], "silu")


def mix(experts, logits, spare_rows=0):
    logits = torch.tensor([logits], dtype=torch.float32, device=KERNEL_DEVICE)
    x = floats(1, logits.shape[1], WIDTH)
    return mix_experts(GPU, x, logits, experts, None, spare(spare_rows))[0]


@pytest.mark.parametrize(
    "routing",
    [
        Routing(512, 10),
        Routing(129, 8, normalise=False, scales=floats(129)),
        Routing(32, 4, "sigmoid", selection_bias=floats(32)),
        Routing(3, 3),
        Routing(2, 1),
    ],
    ids=lambda routing: f"{routing.top_k} of {routing.experts}",
)
def test_routing_equals_plain_torch_and_breaks_ties_alike(routing):
    parts = floats(3, 40, routing.experts).round()
    chosen, weights = route(GPU, parts, routing, spare(0))
    want_chosen, want_weights = plain.route(parts.sum(0), routing)
    assert chosen.tolist() == want_chosen.tolist()
    torch.testing.assert_close(weights, want_weights)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, in the interpreter
@pytest.mark.parametrize("scores", ["softmax", "sigmoid"])
def test_any_logits_choose_distinct_experts_that_exist(scores):
    logits = floats(1, 4, 5)
    logits[0, :3] = torch.tensor([[torch.nan], [torch.inf], [-torch.inf]])
    logits[0, 3, 1:] = torch.nan
    chosen, weights = route(GPU, logits, Routing(5, 3, scores), spare(0))
    for own in chosen.tolist():
        assert len(set(own) & set(range(5))) == 3
    assert weights[[0, 3]].isnan().all(), "the sampler must get to see a NaN"


@pytest.mark.parametrize(
    "counts", [[0, 0, 1], [1] * 9, [16, 0, 17, 15, 0], [17] * 7, [0, 2100, 0], [700, 1, 0, 650]]
)
def test_each_pair_is_in_one_group_of_its_own_expert(counts):
    experts = np.random.default_rng(0).permutation(np.repeat(range(len(counts)), counts))
    chosen = torch.tensor(experts, dtype=torch.int32, device=KERNEL_DEVICE)
    order, groups = group_pairs(GPU, chosen, len(counts), 16)
    filled = [(expert, start, stop) for expert, start, stop in groups.tolist() if start < stop]
    members = [(expert, order[start:stop].tolist()) for expert, start, stop in filled]
    assert sorted(pair for _, pairs in members for pair in pairs) == list(range(len(experts)))
    assert all(len(pairs) <= 16 and set(experts[pairs]) == {expert} for expert, pairs in members)
    assert len(members) == sum(-(-count // 16) for count in counts)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_expert_of_nans_spoils_only_the_rows_that_chose_it():
    experts = experts_of("bfloat16")
    want = mix(experts, LOGITS)
    for matrix in (experts.gate, experts.up, experts.down):
        matrix.bands[0].weights.values.view(COUNT, -1)[[0, 3, 5]] = torch.nan
    got = mix(experts, LOGITS)
    assert torch.equal(got[:2], want[:2])
    assert got[2].isnan().all()


def test_a_row_does_not_depend_on_how_its_neighbours_were_routed():
    experts = replace(experts_of("bfloat16"), routing=Routing(COUNT, 3))
    crowded = mix(experts, [LOGITS[0]] * 20)
    lonely = mix(experts, [LOGITS[2]] * 19 + [LOGITS[0]])
    assert torch.equal(crowded[-1], lonely[-1])


@pytest.mark.skipif(HAS_CUDA, reason="only the interpreter shows what is loaded")
@pytest.mark.parametrize("form", ["bfloat16", "q5_0"])
def test_a_step_reads_only_the_experts_that_it_uses(monkeypatch, form):
    """The last row is a graph's spare one."""
    experts = experts_of(form)
    loaded = []
    load = interpreter_builder.create_masked_load

    def note(pointers, mask, *rest):
        loaded.append(pointers.data[np.broadcast_to(mask.data, pointers.data.shape)])
        return load(pointers, mask, *rest)

    monkeypatch.setattr(interpreter_builder, "create_masked_load", note)
    mix(experts, LOGITS, spare_rows=1)
    addresses = np.concatenate(loaded).astype(np.int64)
    for matrix in (experts.gate, experts.up, experts.down):
        weights = matrix.bands[0].weights.arguments()["weights"]
        offsets = (addresses - weights.data_ptr()) // weights.itemsize
        offsets = offsets[(offsets >= 0) & (offsets < weights.numel())]
        rows = np.unravel_index(offsets, weights.shape)[-2]
        assert set(rows // (matrix.outputs // COUNT)) == {1, 2, 4}
