"""What one generator takes from the prefix index, and what it leaves there.

Full attention can go on from any position. A window has given its older pages back, and a
recurrent state has overwritten its past, so for those a snapshot is kept where another prompt is
likely to branch off.
"""

import logging
import sys
from collections.abc import Sequence

from backends.cache.kinds import PAGE, CacheKind, Full, Recurrent, Window, pages_for
from backends.cache.kv_cache import KvCache
from backends.cache.pool import Page
from gateway.engine.block_chain import BlockChain
from gateway.engine.disk.disk import Disk
from gateway.engine.disk.disk_prefix import DiskPrefix, Place
from gateway.engine.job import Job
from gateway.engine.picture_feed import PictureFeed
from gateway.engine.prefix_index import Hit, PrefixIndex

log = logging.getLogger(__name__)


class PrefixReuse:
    def __init__(
        self,
        index: PrefixIndex,
        disk: Disk | None,
        job: Job,
        tokens: Sequence[int],
        *,
        long_rope: bool,
    ) -> None:
        """`tokens` is the generator's own list, which grows with its reply."""
        self._index = index
        self._tokens = tokens
        self._kinds = job.backend.cache_kinds
        self._prefill_length = len(tokens)
        self._fixed_chunks = job.needs_fixed_chunks
        # A new model may get an unloaded one's id, while that one's pages still wait for the disk.
        context = (job.disk_key, job.tenant, self._fixed_chunks, long_rope)
        digests = _digests_by_position(job)
        self._chain = BlockChain((id(job.backend), *context), tokens, digests)
        self.disk: DiskPrefix | None = None
        if disk and job.disk_key and not disk.is_stalled:
            on_disk = BlockChain(context, tokens, digests)
            self.disk = DiskPrefix(
                disk, index, self._kinds, in_memory=self._chain, on_disk=on_disk, length=len(tokens)
            )
        self._restored = 0  # tokens
        self._published = 0
        self._snapshots = self._branch_points(job)

    @property
    def longest_usable(self) -> int:
        """One token at least is fed, since its logits give the next."""
        return (self._prefill_length if self._fixed_chunks else len(self._tokens)) - 1

    def known_length(self, at_most: int) -> int:
        """Of the longest start of the tokens that the index has."""
        hit = self._find(at_most)
        return hit.length if hit else 0

    def restore(self, cache: KvCache, pictures: PictureFeed) -> int:
        """Gives an empty cache the longest known start of the tokens, and returns its length."""
        hit = self._find(self.longest_usable)
        while hit and (run := pictures.whole_run_at(hit.length)) and run.start < hit.length:
            hit = self._find(run.start)
        self._restored = 0
        if hit:
            try:
                for table, pages in zip(cache.tables, hit.pages, strict=True):
                    table.restore(pages, hit.length)
                self._restored = hit.length
            except Exception as fault:
                log.warning("A cached prefix is not used, since copying it failed: %r", fault)
                cache.release()
        self._published = self._restored
        return self._restored

    def next_snapshot_position(self, position: int) -> int:
        """A pass must end there, so that the state can be kept."""
        if not any(map(_needs_exact_snapshot, self._kinds)):
            return sys.maxsize
        return min((at for at in self._snapshots if at > position), default=sys.maxsize)

    def after_pass(self, cache: KvCache, position: int) -> None:
        """Whole pages are shared as they fill, and all of the prompt once it is read."""
        length = position if position == self._prefill_length else position - position % PAGE
        self._publish(cache, position, length, releasing=False)

    def on_release(self, cache: KvCache, position: int) -> None:
        """The index takes over all that the cache holds. Nothing is copied."""
        if position > self._restored:
            self._publish(cache, position, position, releasing=True)

    def _find(self, length: int) -> Hit | None:
        blocks = [self._chain.block(index, length) for index in range(pages_for(length))]
        return self._index.find(blocks, self._kinds, whole_blocks=self._fixed_chunks)

    def _publish(self, cache: KvCache, position: int, length: int, *, releasing: bool) -> None:
        if self._fixed_chunks:  # only whole chunks have the bits that another request would compute
            length = min(length, self._prefill_length) // PAGE * PAGE
        if length <= self._published and not releasing:
            return
        first = 0 if releasing else self._published // PAGE
        for index in range(first, pages_for(length)):
            block = self._chain.block(index, length)
            end = index * PAGE + len(block)
            for group, table in enumerate(cache.tables):
                kind = table.kind
                page: Page | None = table.pages[0 if isinstance(kind, Recurrent) else index]
                if page and self._is_worth_keeping(kind, end, position, releasing=releasing):
                    # Whoever goes on from a state at a branch point must leave it for others.
                    is_snapshot = _needs_exact_snapshot(kind) and end in self._snapshots
                    self._index.insert(block, group, page, sys.maxsize if is_snapshot else end)
                    if self.disk and len(block) == PAGE:
                        self.disk.save(Place(index, group))
        self._published = length

    def _is_worth_keeping(
        self, kind: CacheKind, end: int, position: int, *, releasing: bool
    ) -> bool:
        """For the page of the block that ends at `end`."""
        if _needs_exact_snapshot(kind):
            return end == position and (releasing or position in self._snapshots)
        if isinstance(kind, Window) and not releasing:
            index = (end - 1) // PAGE
            return any(kind.first_page(at) <= index <= at // PAGE for at in self._snapshots)
        return True

    def _branch_points(self, job: Job) -> set[int]:
        if all(isinstance(kind, Full) for kind in self._kinds):
            return set()
        length = self._prefill_length
        blocks = [self._chain.block(index, length) for index in range(length // PAGE)]
        shared_with_earlier = PAGE * self._index.record_and_count_seen(blocks)
        points = (
            job.system_length,  # another conversation
            shared_with_earlier,  # another prompt that starts alike
            length - job.generation_prompt_length,  # the next turn
            length - 1,  # the same prompt again
        )
        return {point - point % PAGE for point in points if point > 0}


def _digests_by_position(job: Job) -> dict[int, int]:
    """All pictures have the same tokens. The numbers are negative, so no token can pass for one."""
    return {picture.start: -1 - int.from_bytes(picture.digest) for picture in job.pictures}


def _needs_exact_snapshot(kind: CacheKind) -> bool:
    return isinstance(kind, Recurrent) and not kind.rewinds
