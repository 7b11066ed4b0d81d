"""On a GPU, the costs are calls and waits. Both can be counted without one."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode

from backends.cache.arena import PASSES_BEFORE_COMPACTING
from backends.checkpoint.checkpoint import Source
from backends.loader.families import build_runner
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import DeviceLost, SamplingParams, Span
from backends.torch.arena import TorchArena
from backends.torch.attention import BatchAttention
from backends.torch.device import TorchDevice, TorchStep
from backends.torch.transfer import Download
from gateway.engine.job import Sampling
from gateway.engine.kv_cache_allocator import KvCacheAllocator, run_pass
from gateway.errors import GenerationError
from tests.gateway.engine.test_drafts import counting
from tests.support.contract import load, random_tokens
from tests.support.engines import ROOMY, Run, alone, job, substance

PICK = SamplingParams([5], 1.2, {7: 1.0}, temperature=0.7, top_k=9, top_p=0.9, draw=0.3, logprobs=2)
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
    memory, prompt = KvCacheAllocator(ROOMY), [3, 4, 5]
    opened = [memory.new_cache(backend, prompt) for _ in range(streams)]
    tokens = backend.info.input_tokens(prompt, [6, 7])
    run_pass(backend, [Span(cache, 0, tokens, [PICK]) for cache in opened])
    before_second()
    run_pass(backend, [Span(cache, len(tokens), [9], [PICK]) for cache in opened])


@pytest.mark.parametrize("quantize", [None, "q4"])
@pytest.mark.parametrize("family", ["llama3", "qwen3", "mistral", "phi4mini", "gemma3", "madlad"])
def test_no_tensor_is_left_on_the_cpu(tiny, monkeypatch, family, quantize):
    fetched = []
    monkeypatch.setattr(
        Download, "wait", lambda d: fetched.append(d._tensor.device.type) or [0] * len(d._tensor)
    )
    checkpoint = open_checkpoint(Source(str(tiny(family)), quantize=quantize))
    with FakeTensorMode(allow_non_fake_inputs=True):
        two_steps(build_runner(checkpoint, TorchDevice("meta", "bfloat16")), streams=2)
    assert fetched == ["meta", "meta"]


def test_the_fake_mode_would_notice_one(tiny, monkeypatch):
    monkeypatch.setattr("backends.torch.attention.upload", lambda array, _: torch.from_numpy(array))
    checkpoint = open_checkpoint(Source(str(tiny("llama"))))
    with FakeTensorMode(allow_non_fake_inputs=True), pytest.raises(RuntimeError, match="device"):
        two_steps(build_runner(checkpoint, TorchDevice("meta", "bfloat16")), streams=1)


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
        def run(*arguments, **named):
            calls.in_attention = True
            result = method(*arguments, **named)
            calls.in_attention = False
            return result

        return run

    def count(streams):
        with calls:
            two_steps(backend, streams, calls.__init__)
        return calls.waits, calls.outside.copy()

    for name in ("__init__", "write", "attend"):
        monkeypatch.setattr(BatchAttention, name, marked(getattr(BatchAttention, name)))
    one, eight = count(1), count(8)
    assert one == eight
    assert one[0] == 1
    assert one[1]["linear"] > 8


def test_an_arena_is_reallocated_ever_more_rarely(tiny, monkeypatch):
    backend, sizes, resize = load(tiny("llama"), on="torch"), [], TorchArena._resize
    monkeypatch.setattr(
        TorchArena, "_resize", lambda a, size: sizes.append(size) or resize(a, size)
    )
    cache = KvCacheAllocator(ROOMY).new_cache(backend, [1])
    for position in range(0, 32_768, 64):
        cache.reserve(position, position + 64)
    assert sizes[:3] == [16, 32, 48]
    assert len(sizes) < 12


def test_a_lone_stream_soon_reads_its_pages_in_place(tiny, monkeypatch):
    backend, run = load(tiny("llama"), on="torch"), Run()
    start = random_tokens(100)
    gathers, gather = [], TorchArena.gather
    monkeypatch.setattr(TorchArena, "gather", lambda *a: gathers.append(1) or gather(*a))
    asked = job(backend, start + random_tokens(100, seed=2), 100, logprobs=1, exact=True)
    run.all(asked)
    other = replace(asked, prompt=start + random_tokens(100, seed=4))
    (reply,) = run.all(other)
    assert reply.cached_tokens == 64
    assert 0 < len(gathers) <= 2 * PASSES_BEFORE_COMPACTING
    assert substance(reply) == substance(alone(other))


@pytest.mark.parametrize("on", ["torch", "triton"])
def test_a_pass_that_is_begun_early_gets_its_tokens_from_the_device(tiny, monkeypatch, on):
    backend = load(tiny("llama"), on=on)
    jobs = [job(backend, random_tokens(4, n), 3 + n, Sampling(), n, logprobs=n) for n in range(3)]
    want = list(map(substance, Run().all(*jobs)))
    backend.info = replace(backend.info, supports_overlap=True)
    passes = counting(backend, monkeypatch)
    assert list(map(substance, Run().all(*jobs))) == want
    assert any(not isinstance(span.tokens[0], int) for spans in passes for span in spans)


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
