"""A model that says what it is told to, for tests of everything above the seam."""

import threading

import numpy as np

from backends.ops import sampling
from backends.protocol import ModelInfo, Opened
from gateway.catalog.model import Model
from gateway.engine.job import Sampling
from gateway.prompt.chat import ChatTemplate
from gateway.reply.grammars import Grammars
from gateway.translation.forms import find_form
from gateway.vocabulary import Vocabulary
from tests.support.checkpoints import END, TEMPLATE, VOCABULARY, byte_tokenizer

NAMED = {"bos_token": "<|start|>", "eos_token": "<|end|>"}
POISON = 0  # a step that is fed this token raises


def byte_vocabulary():
    return Vocabulary(byte_tokenizer(), NAMED, {END})


class ScriptedCache:
    def __init__(self, prompt_length):
        self.prompt_length = prompt_length
        self.tokens = []


class ScriptedBackend:
    """It favours the bytes of `reply` in turn, then the end token. A token costs a byte."""

    def __init__(self, reply="Hello there.", context=512, **info):
        self.info = ModelInfo(
            "scripted", "none", "float32", context, VOCABULARY, **{"batch_invariant": True} | info
        )
        self.script = list(reply.encode()) if isinstance(reply, str) else reply
        self.steps = []  # for each forward call, each span's position and tokens
        self.prompts = []
        self.gate = None  # a semaphore that each step must pass
        self.entered = threading.Semaphore(0)

    def open(self, prompt, reply=()):
        self.prompts.append(list(prompt))
        self._opening = len(prompt)
        return Opened(ScriptedCache(len(prompt)), [*prompt, *reply], reuse_key=())

    def fork(self, cache, length):
        forked = ScriptedCache(self._opening)
        forked.tokens = cache.tokens[:length]
        return forked

    def cache_bytes(self, length, prompt_length):
        return length

    def forward(self, spans):
        self.steps.append([(span.position, list(span.tokens)) for span in spans])
        self.entered.release()
        if self.gate:
            assert self.gate.acquire(timeout=30)
        if any(POISON in span.tokens for span in spans):
            raise RuntimeError("poisoned")
        return [self._feed(span) for span in spans]

    def _feed(self, span):
        cache = span.cache
        assert span.position <= len(cache.tokens)
        cache.tokens[span.position :] = span.tokens
        last = len(cache.tokens) - cache.prompt_length
        said = range(last - len(span.picks) + 1, last + 1)
        return [sampling.choose(self._logits(i), p) for i, p in zip(said, span.picks, strict=True)]

    def _logits(self, said):
        logits = np.zeros(VOCABULARY, np.float32)
        logits[self.script[said] if 0 <= said < len(self.script) else END] = 50
        return logits


def scripted_model(backend=None, name="acme/Scripted", template=TEMPLATE, vocabulary=None):
    backend, vocabulary = backend or ScriptedBackend(), vocabulary or byte_vocabulary()
    chat = ChatTemplate(template, vocabulary)
    return Model(
        name=name,
        backend=backend,
        vocabulary=vocabulary,
        template=chat,
        grammars=Grammars(vocabulary, VOCABULARY, chat.format),
        sampling=Sampling(),
        context=backend.info.context,
        translation=find_form({"is_encoder_decoder": False}, vocabulary),
    )
