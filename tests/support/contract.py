"""Ways to feed a backend by hand, and to look at what it holds."""

import dataclasses
import functools
import gc
import hashlib
import operator
import tracemalloc
import types
import weakref

import numpy as np
import torch

from backends.cache.kinds import Cross, pages_for, peak_bytes
from backends.checkpoint.checkpoint import Source
from backends.loader.load_backend import load_backend
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import SamplingParams, Span
from backends.system.hardware import HardwareOptions, choose_hardware
from gateway.engine.kv_cache_allocator import KvCacheAllocator, run_pass
from gateway.engine.limits import EngineLimits
from tests.support.hardware import HAS_MLX, environment_for, flags_for


def load(model, threads=2, on="cpu", dtype="float32", **source):
    """`on` is a key of BACKENDS, or triton."""
    hardware = choose_hardware(HardwareOptions(**flags_for(on), dtype=dtype, threads=threads))
    with environment_for(on):
        return load_backend(open_checkpoint(Source(str(model), **source)), hardware)


def random_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(1, 256, count).tolist()


def full_logprobs(backend, count):
    return [SamplingParams(logprobs=backend.info.vocab_size)] * count


def table(choices):
    """[rows, vocabulary] of logprobs, from the answers to `full_logprobs`."""
    if not choices:
        return np.array([])
    in_order = operator.itemgetter(*range(len(choices[0].alternatives)))
    return np.array([in_order(dict(choice.alternatives)) for choice in choices])


@functools.lru_cache(8)
def caches_of(backend):
    """Spans of one pass must have their pages in the same stores."""
    return KvCacheAllocator(EngineLimits(2**32))


class Feed:
    """One sequence on its way through a backend, with the logprobs of every row so far."""

    def __init__(self, backend, tokens):
        info = backend.info
        self.backend = backend
        # An encoder-decoder gets the tokens both as its source and as its reply.
        self.tokens = info.input_tokens(tokens, tokens[1:] if info.encoder_decoder else ())
        long_rope = info.needs_long_rope(len(self.tokens))
        self.cache = caches_of(backend).new_cache(backend, tokens, long_rope=long_rope)
        self.position = 0
        self.choices = []
        weakref.finalize(self, self.cache.release).atexit = False

    def share(self, source, length):
        """Begins on the very pages of another feed, as a hit in the prefix index does."""
        for table, theirs in zip(self.cache.tables, source.cache.tables, strict=True):
            extent = len(self.cache.prompt) if isinstance(table.kind, Cross) else length
            table.restore(theirs.pages[: pages_for(extent)], extent)
        self.position = length

    def span(self, count):
        tokens = self.tokens[self.position : self.position + count]
        return Span(self.cache, self.position, tokens, full_logprobs(self.backend, len(tokens)))

    def guess(self, right, wrong, *, settled):
        """Feeds some of its own tokens, then some others, and leaves all from `settled` on open."""
        tokens = [*self.tokens[self.position : self.position + right], *random_tokens(wrong, 5)]
        end = self.position + len(tokens)
        params = full_logprobs(self.backend, len(tokens))
        span = Span(self.cache, self.position, tokens, params, tentative=end - settled)
        self.choices += run_pass(self.backend, [span])[0][:right]
        self.position += right

    def run(self, *counts):
        for count in counts or [len(self.tokens)]:
            step_together((self, count))
        return table(self.choices)


def step_together(*feeds_and_counts):
    spans = [feed.span(count) for feed, count in feeds_and_counts]
    results = run_pass(feeds_and_counts[0][0].backend, spans)
    for (feed, _), span, choices in zip(feeds_and_counts, spans, results, strict=True):
        feed.position += len(span.tokens)
        feed.choices += choices


def cache_bytes(backend, length):
    return peak_bytes(backend.cache_kinds, length, length, backend.info.step_tokens)


def fingerprint(value, seen=None):
    """Every array and plain value that can be reached from an object."""
    seen = {} if seen is None else seen
    if isinstance(value, str | int | float | types.NoneType):
        return value
    holds_weights = isinstance(value, torch.nn.Module | dict) or dataclasses.is_dataclass(value)
    if id(value) in seen or (callable(value) and not holds_weights):
        return None
    seen[id(value)] = value
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
    if type(value).__module__ == "mlx.core" and hasattr(value, "tolist"):
        value = np.array(value.tolist())
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, dict):
        return [(str(key), fingerprint(item, seen)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [fingerprint(item, seen) for item in value]
    return fingerprint(getattr(value, "__dict__", None), seen)


def live_bytes():
    """NumPy's memory (while tracemalloc is on), torch's and MLX's."""
    traces = tracemalloc.take_snapshot().traces
    arrays = [trace for trace in traces if trace.domain == np.lib.tracemalloc_domain]
    tensors = [item for item in gc.get_objects() if type(item) is torch.Tensor]
    total = sum(trace.size for trace in arrays) + sum(tensor.nbytes for tensor in tensors)
    if HAS_MLX:
        import mlx.core as mx

        mx.synchronize()
        mx.clear_cache()  # or the next array may get, and count, an earlier test's larger buffer
        total += mx.get_active_memory()
    return total
