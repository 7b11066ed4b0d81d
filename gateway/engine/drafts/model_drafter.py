"""One generator's guesses from a model. A draft goes on for as long as that is likely to pay."""

import math
from collections.abc import Sequence
from dataclasses import replace

from backends.protocol import SampledToken, SamplingParams, Span
from backends.token_bias import TokenBias
from gateway.engine.drafts.costs import Prices
from gateway.engine.drafts.feed import Feed
from gateway.engine.drafts.record import DraftRecord
from gateway.engine.sampling_state import SamplingState


class ModelDrafter:
    def __init__(self, feed: Feed, sampling: SamplingState, vocab_size: int) -> None:
        """`vocab_size` is that of the model that will check the guesses."""
        self.feed = feed
        self.guess: list[int] = []
        self.is_paused = False  # it is not expected to pay
        self.has_failed = False
        self.is_suspect = False  # it was in a pass that failed, so it runs alone
        self._sampling = sampling
        self._vocab_size = vocab_size
        self._record = DraftRecord()
        # The rest is of one step.
        self._tokens: Sequence[int] = ()
        self._max_tokens = 0
        self._drawn: list[tuple[int, float]] = []  # with confidences; the last may be no guess
        self._chance = 1.0  # that all of the guess is right
        self._cost = 0.0

    def begin_step(self, tokens: Sequence[int], max_tokens: int) -> None:
        self.guess = []
        self._tokens = tokens
        self._max_tokens = min(max_tokens, self.feed.cache.max_tentative)
        self._drawn = []
        self._chance = 1.0
        self._cost = 0.0

    def start(self, prices: Prices) -> bool:
        """Whether it wants a pass."""
        pays = self._record.hit_rate > prices.guess
        catching_up = prices.draft_row * self.feed.unread(self._tokens)
        can_afford_a_try = self._record.savings > prices.guess + catching_up
        self.is_paused = not (pays or can_afford_a_try)
        if self.is_paused or self._max_tokens < 1:
            return False
        return self.feed.follow(self._tokens, self._max_tokens)

    def span(self, max_rows: int) -> Span:
        # With the same draw, two models that nearly agree choose the same token.
        params = replace(self._sampling.next(self.guess), logprobs=0)
        own_vocab_size = self.feed.backend.info.vocab_size
        if own_vocab_size < self._vocab_size:
            params = _without_padding(params, own_vocab_size)
        return self.feed.span(self.guess, params, max_rows)

    def advance(self, span: Span, answer: Sequence[SampledToken], prices: Prices) -> bool:
        """Takes the answer to its span. Returns whether it wants another pass."""
        self.feed.note_pass(span, self.guess)
        self._cost += prices.draft_pass + prices.draft_row * len(span.tokens)
        if not answer:
            return False

        (drawn,) = answer
        assert drawn.logprob is not None
        confidence = math.exp(drawn.logprob)
        self._drawn.append((drawn.token, confidence))
        self._chance *= self._record.chance(confidence)
        if self._chance < prices.check or drawn.token >= self._vocab_size:
            return False
        self.guess.append(drawn.token)
        self._cost += prices.check
        next_pays = self._chance * self._record.hit_rate > prices.guess
        return next_pays and len(self.guess) < self._max_tokens

    def note_outcome(self, chosen: Sequence[int]) -> None:
        """Takes the tokens of any step, whether or not it guessed in that."""
        hits = 0
        for (drawn, confidence), token in zip(self._drawn, chosen, strict=False):
            self._record.note_guess(confidence, hit=drawn == token)
            if drawn != token:
                break
            hits += 1
        # The last token of a step would have come without a guess.
        self._record.note_step(len(chosen), min(hits, len(chosen) - 1), self._cost)


def _without_padding(params: SamplingParams, vocab_size: int) -> SamplingParams:
    """A request may name ids that only the larger model has logits for."""
    penalised = [token for token in params.penalised_tokens if token < vocab_size]
    bias = TokenBias.of(params.bias).below(vocab_size)
    return replace(params, penalised_tokens=penalised, bias=bias)
