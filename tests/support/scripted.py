"""A model that says what it is told to, for tests of everything above the seam."""

import itertools
import threading
import weakref
from dataclasses import replace

import numpy as np

from backends.cache.kinds import PAGE, Full, pages_for
from backends.cache.store import PageStore
from backends.ops import sampling
from backends.ops.protocol import token_ids
from backends.protocol import ModelInfo, PendingPass
from gateway.catalog.model import Model
from gateway.engine.job import Sampling
from gateway.prompt.chat import ChatTemplate
from gateway.reply.grammars import Grammars
from gateway.translation.formats import find_translation_format
from gateway.vocabulary import Vocabulary
from tests.support.checkpoints import END, TEMPLATE, VOCABULARY, byte_tokenizer

NAMED = {"bos_token": "<|start|>", "eos_token": "<|end|>"}
POISON = 0  # a step that is fed this token raises


def byte_vocabulary():
    return Vocabulary(byte_tokenizer(), NAMED, {END})


class ScriptedStore(PageStore):
    """A page holds the tokens that were fed to it."""

    def __init__(self):
        self.pages = {}
        self._ids = itertools.count()

    def allocate(self):
        page = next(self._ids)
        self.pages[page] = [None] * PAGE
        return page

    def free(self, page):
        del self.pages[page]

    def copy(self, source, target):
        self.pages[target] = list(self.pages[source])


class ScriptedBackend:
    """It favours the bytes of `reply` in turn, then the end token. A token costs a byte."""

    def __init__(self, reply="Hello there.", context=512, **info):
        self.info = ModelInfo(
            "scripted", "none", "float32", context, VOCABULARY, **{"batch_invariant": True} | info
        )
        self.cache_kinds = [Full(PAGE)]
        self.script = list(reply.encode()) if isinstance(reply, str) else reply
        self.steps = []  # for each pass, each span's position and tokens
        self.prompts = []  # of each cache that it was fed
        self.gate = None  # a semaphore that each step must pass
        self.entered = threading.Semaphore(0)
        self._memory = weakref.WeakSet()

    def create_stores(self):
        return [ScriptedStore()]

    def submit(self, spans):
        self.steps.append([(span.position, list(span.tokens)) for span in spans])
        self.prompts += [list(s.cache.prompt) for s in spans if s.cache not in self._memory]
        self._memory.update(span.cache for span in spans)
        self.entered.release()
        if self.gate:
            assert self.gate.acquire(timeout=30)
        if any(POISON in span.tokens for span in spans):
            raise RuntimeError("poisoned")
        return PendingPass([list(map(sampling.ReadyToken, self._feed(span))) for span in spans])

    def _feed(self, span):
        store = span.cache.tables[0].store
        pages = [store.pages[page] for page in span.cache.page_ids(0, 0, pages_for(span.end))]
        for position, token in enumerate(span.tokens, span.position):
            pages[position // PAGE][position % PAGE] = token
        held = [token for page in pages for token in page][: span.end]
        start = self.info.input_tokens(span.cache.prompt)
        assert None not in held
        assert held[: len(start)] == start[: span.end], "the cache holds another prompt"
        last = span.end - len(start)
        said = range(last - len(span.row_params) + 1, last + 1)
        return [
            sampling.choose(self._logits(i), p) for i, p in zip(said, span.row_params, strict=True)
        ]

    def _logits(self, said):
        logits = np.zeros(VOCABULARY, np.float32)
        logits[self.script[said] if 0 <= said < len(self.script) else END] = 50
        return logits


class Overlapping(ScriptedBackend):
    def __init__(self, reply, **info):
        super().__init__(reply, supports_overlap=True, **info)
        self.early_passes = 0

    def submit(self, spans):
        self.early_passes += not isinstance(spans[0].tokens[0], int)
        return super().submit([replace(span, tokens=token_ids(span.tokens)) for span in spans])


def scripted_model(
    backend=None, name="acme/Scripted", template=TEMPLATE, vocabulary=None, vision=None
):
    backend, vocabulary = backend or ScriptedBackend(), vocabulary or byte_vocabulary()
    chat = ChatTemplate(template, vocabulary).with_vision(vision)
    return Model(
        name=name,
        backend=backend,
        vocabulary=vocabulary,
        template=chat,
        vision=vision,
        grammars=Grammars(vocabulary, VOCABULARY, chat.format),
        sampling=Sampling(),
        context=backend.info.context_length,
        translation=find_translation_format({"is_encoder_decoder": False}, vocabulary),
    )
