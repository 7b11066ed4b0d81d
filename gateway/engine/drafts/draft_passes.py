"""Runs the draft models of a step: one pass for each position of the drafts, for all streams."""

import logging
import time
from collections.abc import Sequence

from backends.cache.store import CacheLost
from backends.protocol import Backend
from gateway.engine.drafts.costs import PassCosts
from gateway.engine.drafts.model_drafter import ModelDrafter
from gateway.engine.kv_cache_allocator import run_pass

log = logging.getLogger(__name__)


def run_draft_passes(
    drafters: Sequence[ModelDrafter], model: Backend, streams: int, costs: PassCosts
) -> None:
    """Leaves each drafter with its guess, which `model` will check in a pass of `streams`."""
    for group in _groups(drafters):
        sharing = max(sum(not drafter.is_paused for drafter in group), 1)
        prices = costs.prices(model, group[0].feed.backend, streams, sharing)
        drafting = [drafter for drafter in group if drafter.start(prices)]
        try:
            while drafting:
                drafting = _guess_one_more(drafting, model, streams, costs)
        except CacheLost:  # that concerns every request that uses the draft model
            raise
        except Exception as fault:
            _recover(drafting, fault)
        else:
            for drafter in group:
                drafter.is_suspect = drafter.is_suspect and not drafter.guess


def _groups(drafters: Sequence[ModelDrafter]) -> list[list[ModelDrafter]]:
    groups: dict[Backend | ModelDrafter, list[ModelDrafter]] = {}
    for drafter in drafters:
        key = drafter if drafter.is_suspect else drafter.feed.backend
        groups.setdefault(key, []).append(drafter)
    return list(groups.values())


def _guess_one_more(
    drafters: Sequence[ModelDrafter], model: Backend, streams: int, costs: PassCosts
) -> list[ModelDrafter]:
    """Returns those that go on."""
    draft_model = drafters[0].feed.backend
    began = time.perf_counter()
    max_rows = max(draft_model.info.step_tokens // len(drafters), 1)
    spans = [drafter.span(max_rows) for drafter in drafters]
    answers = run_pass(draft_model, spans)
    rows = sum(len(span.tokens) for span in spans)
    costs.note_pass(draft_model, rows, time.perf_counter() - began)

    prices = costs.prices(model, draft_model, streams, len(drafters))
    outcomes = zip(drafters, spans, answers, strict=True)
    return [drafter for drafter, span, answer in outcomes if drafter.advance(span, answer, prices)]


def _recover(drafters: Sequence[ModelDrafter], fault: Exception) -> None:
    """Their guesses so far stand. Only one that fails in a pass of its own loses the model."""
    if len(drafters) == 1:
        log.error("The draft model failed; this request goes on without it", exc_info=fault)
        drafters[0].has_failed = True
        drafters[0].feed.start_over()
        return
    log.warning("A draft pass for %d requests failed (%r); each tries alone", len(drafters), fault)
    for drafter in drafters:
        drafter.is_suspect = True
        if drafter.feed.cache.has_state:
            drafter.feed.start_over()
