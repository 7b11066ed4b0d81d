"""Runs a new backend once in each way that it compiles for, so that no request waits for that."""

from backends.cache.kv_cache import KvCache
from backends.cache.pool import PagePool
from backends.models.runner import HEAD_ROWS
from backends.protocol import Backend, Embedder, EmbedderInput, SamplingParams, Span

ROW_COUNTS = (1, 17, 33, 257)  # between them they take every tile of a product


def warm_up(backend: Backend) -> None:
    groups = list(zip(backend.cache_kinds, backend.create_stores(), strict=True))
    pool = PagePool(2**62)
    params = SamplingParams(temperature=1.0, top_p=0.9, logprobs=1)
    for rows in ROW_COUNTS:
        tokens = [0] * rows
        cache = KvCache(pool, groups, tokens, rows)
        cache.reserve(0, rows)
        backend.submit([Span(cache, 0, tokens, [params] * min(rows, HEAD_ROWS))]).wait()
        cache.release()


def warm_up_embedder(embedder: Embedder) -> None:
    length = embedder.info.context_length
    for rows in ROW_COUNTS:
        texts = [EmbedderInput([0] * min(length, rows - done)) for done in range(0, rows, length)]
        for _ in embedder.embed(texts):
            pass
