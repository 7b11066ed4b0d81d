"""On a GPU, the costs are calls and waits. Both can be counted without one."""

from collections import Counter

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode

from backends.checkpoint.checkpoint import Source
from backends.loader.backend import build
from backends.loader.checkpoint import open_checkpoint
from backends.protocol import DeviceLost, Pick, Span
from backends.torch import sampler
from backends.torch.attention import Layout
from backends.torch.device import TorchDevice, TorchStep
from gateway.errors import GenerationError
from tests.support.contract import load
from tests.support.engines import Run, alone, job, substance

PICK = Pick([5], 1.2, {7: 1.0}, temperature=0.7, top_k=9, top_p=0.9, draw=0.3, logprobs=2)
WAITS = {
    "tolist",
    "item",
    "cpu",
    "numpy",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
    "nonzero",
}


def two_steps(backend, streams, before_second=lambda: None):
    opened = [backend.open([3, 4, 5], [6, 7]) for _ in range(streams)]
    backend.forward([Span(o.cache, 0, o.tokens, [PICK]) for o in opened])
    before_second()
    backend.forward([Span(o.cache, len(o.tokens), [9], [PICK]) for o in opened])


@pytest.mark.parametrize("quantize", [None, "q4"])
@pytest.mark.parametrize("family", ["llama3", "qwen3", "mistral", "phi4mini", "madlad"])
def test_no_tensor_is_left_on_the_cpu(tiny, monkeypatch, family, quantize):
    fetched = []
    monkeypatch.setattr(
        sampler, "download", lambda t: fetched.append(t.device.type) or [0] * len(t)
    )
    checkpoint = open_checkpoint(Source(str(tiny(family)), quantize=quantize))
    with FakeTensorMode(allow_non_fake_inputs=True):
        two_steps(build(checkpoint, TorchDevice("meta", "bfloat16")), streams=2)
    assert fetched == ["meta", "meta"]


def test_the_fake_mode_would_notice_one(tiny, monkeypatch):
    monkeypatch.setattr("backends.torch.attention.upload", lambda array, _: torch.from_numpy(array))
    checkpoint = open_checkpoint(Source(str(tiny("llama"))))
    with FakeTensorMode(allow_non_fake_inputs=True), pytest.raises(RuntimeError, match="device"):
        two_steps(build(checkpoint, TorchDevice("meta", "bfloat16")), streams=1)


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.outside, self.waits, self.in_attention = Counter(), 0, False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.waits += function.__name__ in WAITS
        if not self.in_attention and function.__name__ != "__get__":  # a shape is no device work
            self.outside[function.__name__] += 1
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("family", ["qwen3", "t5"])
def test_a_step_waits_once_and_its_calls_outside_attention_do_not_grow(tiny, monkeypatch, family):
    # With one thread, the CPU makes the calls that a GPU does.
    backend, calls = load(tiny(family), threads=1, on="torch"), Calls()

    def marked(method):
        def run(*arguments):
            calls.in_attention = True
            result = method(*arguments)
            calls.in_attention = False
            return result

        return run

    def count(streams):
        with calls:
            two_steps(backend, streams, calls.__init__)
        return calls.waits, calls.outside.copy()

    for name in ("read", "write"):
        monkeypatch.setattr(Layout, name, marked(getattr(Layout, name)))
    one, eight = count(1), count(8)
    assert one == eight
    assert one[0] == 1
    assert one[1]["linear"] > 8


def test_a_cache_grows_in_blocks_not_by_each_token(tiny):
    backend = load(tiny("llama"), on="torch")
    cache, buffers = backend.open([1]).cache, []
    for position in range(200):
        backend.forward([Span(cache, position, [1])])
        buffers.append(cache.store.layers[0])
    assert len(set(map(id, buffers))) == 2


def fail_on(monkeypatch, token, fault):
    embed = TorchStep.embed

    def failing(step, table, tokens):
        if token in tokens:
            raise fault
        return embed(step, table, tokens)

    monkeypatch.setattr(TorchStep, "embed", failing)


def test_running_out_of_memory_fails_only_the_request_at_fault(tiny, monkeypatch):
    backend = load(tiny("llama"), on="torch")
    fail_on(monkeypatch, 270, torch.OutOfMemoryError("CUDA out of memory"))
    good, bad = Run().all(job(backend, "abc", 3), job(backend, [1, 270]))
    assert substance(good) == substance(alone(job(backend, "abc", 3)))
    assert isinstance(bad, GenerationError)


def test_an_error_that_poisons_the_device_is_not_retried(tiny, monkeypatch):
    fail_on(monkeypatch, 1, torch.AcceleratorError("illegal memory access"))
    with pytest.raises(DeviceLost):
        alone(job(load(tiny("llama"), on="torch"), [1]))
