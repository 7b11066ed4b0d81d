"""Stand-ins for a vision tower and an embedder, for tests of the engine."""

import hashlib
from concurrent.futures import Future

import numpy as np

from backends.protocol import ModelInfo, PictureRun
from gateway.engine import picture_encoder
from gateway.engine.job import Picture
from gateway.engine.time_share import TimeShare

ROW_TOKEN = 255
LAYERS = 3


class InlineExecutor:
    def __init__(self, *_):
        pass

    def submit(self, work):
        future = Future()
        try:
            future.set_result(work())
        except Exception as fault:
            future.set_exception(fault)
        return future


def run_one_layer_a_step(monkeypatch):
    """Then neither a clock nor a thread decides what happens in which step."""
    monkeypatch.setattr(TimeShare, "run", lambda share, seconds: share._advance())
    monkeypatch.setattr(picture_encoder, "ThreadPoolExecutor", InlineExecutor)


class NoiseTower:
    """A picture's rows are noise, drawn from its name."""

    def __init__(self, width=1, bidirectional=False):
        self.width = width
        self.bidirectional = bidirectional
        self.prepared = []
        self.layers_run = 0

    def picture(self, name, *runs, columns=2):
        count = sum(map(len, runs))
        digest = hashlib.sha256(repr((name, count)).encode()).digest()

        def prepare():
            self.prepared.append(name)
            return self._encode(name, digest, count)

        return Picture(digest, [PictureRun(r, columns, self.bidirectional) for r in runs], prepare)

    def _encode(self, name, digest, count):
        for _ in range(LAYERS):
            self.layers_run += 1
            yield
        if name == "broken":
            raise RuntimeError("the tower broke")
        rows = np.random.default_rng(list(digest)).standard_normal((count, self.width), np.float32)
        return rows * np.nan if name == "overflowing" else rows


class SumEmbedder:
    """A text's vector is the sum of its ids. An id of -1 fails its pass, and -2 its vector."""

    dimensions = 1

    def __init__(self, **info):
        info = {"batch_invariant": True, "step_tokens": 10} | info
        self.info = ModelInfo("scripted", "none", "float32", 512, 256, **info)
        self.passes = []
        self.layers_run = 0

    def embed(self, inputs):
        texts = [list(each.ids) for each in inputs]
        self.passes.append(texts)
        for _ in range(LAYERS):
            self.layers_run += 1
            yield
        if any(-1 in text for text in texts):
            raise RuntimeError("poisoned")
        return np.array([[np.nan if -2 in text else sum(text)] for text in texts], np.float32)
