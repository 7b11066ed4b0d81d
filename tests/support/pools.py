"""What must hold of the page pool between steps, and of each pass."""

from collections import Counter

from backends.cache.arena import Arena
from backends.cache.kinds import PAGE, Cross, Recurrent, pages_for


def page_ids(store):
    """The pages that a store really has memory for."""
    if isinstance(store, Arena):
        slots = sorted([*store._slot_of.values(), *store._free])
        assert slots == list(range(store.capacity)), "a slot is lost, or given out twice"
    names = ("_slot_of", "_batch_of", "buffers", "states", "pages")
    (held,) = (vars(store)[name] for name in names if name in vars(store))
    return set(held)


def leased_pages(scheduler):
    for generator in scheduler.generators:
        for holder in filter(None, [*generator.caches, generator._drafter]):
            yield from holder.pages()


def check_counts(scheduler):
    pool, index = scheduler.memory.pool, scheduler.memory.index
    leases = Counter(leased_pages(scheduler))
    assert all(page.leases == count for page, count in leases.items()), "a lease has leaked"
    assert pool.leased_bytes == sum(page.nbytes for page in leases), "a page has leaked"

    entries = index._entries.values() if index is not None else ()
    indexed = {page for entry in entries for page in entry.pages.values()}
    assert all(entry.pages for entry in entries)
    assert set(pool._idle) == indexed - set(leases)
    assert pool.idle_bytes == sum(page.nbytes for page in pool._idle)
    assert pool.held_bytes <= pool.capacity, "the budget is overshot"

    for stores in scheduler.memory._stores.values():
        for store in stores:
            assert page_ids(store) == {p.id for p in {*leases, *indexed} if p.store is store}


def check_writes(spans):
    """No page that a pass writes is leased to another, or promised to the prefix index there."""
    for span in spans:
        for table in span.cache.tables:
            if isinstance(table.kind, Cross):
                continue
            pages = table.pages
            if not isinstance(table.kind, Recurrent):
                pages = pages[span.position // PAGE : pages_for(span.end)]
            for page in pages:
                assert page.leases == 1, "a shared page is written"
                assert page.read_only_until <= span.position, "a cached prefix is written over"
