"""The device's cache memory: its pool, its prefix index, and each model's stores."""

from collections.abc import Sequence

from backends.cache.kv_cache import KvCache
from backends.cache.pool import Page, PagePool
from backends.cache.store import PageStore
from backends.protocol import Backend, SampledToken, Span
from gateway.engine.disk.disk import Disk
from gateway.engine.disk.page_files import PageFiles
from gateway.engine.limits import EngineLimits
from gateway.engine.prefix_index import PrefixIndex


class _HostStore(PageStore):
    """Its pages only count memory that their owner holds."""

    def allocate(self) -> int:
        return 0

    def free(self, page: int) -> None: ...

    def copy(self, source: int, target: int) -> None: ...


class KvCacheAllocator:
    def __init__(self, limits: EngineLimits) -> None:
        self.pool = PagePool(limits.memory)
        self.index = PrefixIndex(self.pool) if limits.prefix_cache else None
        self.disk: Disk | None = None
        if limits.prefix_folder:
            self.disk = Disk(PageFiles(limits.prefix_folder, limits.prefix_folder_size))
        self._stores: dict[Backend, Sequence[PageStore]] = {}
        self._host_store = _HostStore()

    def new_cache(
        self,
        backend: Backend,
        prompt: Sequence[int],
        *,
        long_rope: bool = False,
        whole_run: int = 0,
    ) -> KvCache:
        """`whole_run` is the most positions that must be fed at once, whatever the step size."""
        if backend not in self._stores:
            self._stores[backend] = backend.create_stores()
        groups = list(zip(backend.cache_kinds, self._stores[backend], strict=True))
        longest_span = max(backend.info.step_tokens, whole_run)
        return KvCache(self.pool, groups, prompt, longest_span, long_rope=long_rope)

    def count_host_bytes(self, nbytes: int) -> Page:
        """A lease for a request's array outside the stores."""
        return self.pool.allocate(self._host_store, nbytes)

    def forget(self, backend: Backend) -> None:
        """Frees all of a model's pages. None of them may be leased."""
        self.pool.remove(self._stores.pop(backend, ()))


def run_pass(backend: Backend, spans: Sequence[Span]) -> list[list[SampledToken]]:
    """Reserves the spans' positions, feeds them, and waits for the answers."""
    for span in spans:
        span.cache.reserve(span.position, span.end)
    return backend.submit(spans).wait()
