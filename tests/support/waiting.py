"""Waits that a test ends when it likes: a model that is slow to load, and an impatient server."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

from backends.protocol import LoadError
from backends.system.hardware import Hardware
from gateway.catalog.catalog import Catalog, Entry
from gateway.catalog.weight_facts import WeightFacts
from gateway.settings import Settings
from tests.support.engines import ROOMY
from tests.support.servers import serve_catalog


def shorten_waits(monkeypatch):
    """A stream opens, and keep-alives and progress come, after hundredths of a second."""
    monkeypatch.setattr("gateway.http.streaming.HOLD_STATUS_SECONDS", 0.01)
    monkeypatch.setattr("gateway.http.streaming.KEEP_ALIVE_SECONDS", 0.01)
    monkeypatch.setattr("gateway.engine.engine.TICK_SECONDS", 0.01)
    monkeypatch.setattr("gateway.http.in_flight.LOG_PROGRESS_SECONDS", 0.02)


class GatedLoader:
    """Its load ends when `gate` is set. With no model, it then fails."""

    def __init__(self, model):
        self.model = model
        self.gate = threading.Event()
        self.loads = 0
        self.size = 1000
        self.identity = "as first written"

    def open(self):
        return SimpleNamespace(identity=self.identity)

    def weight_facts(self, checkpoint):
        return WeightFacts()

    def read_translation_format(self):
        if self.model is None:
            raise LoadError("Cannot load it: its files are damaged")
        return self.model.translation

    def check_fits(self, checkpoint, room, *, is_budget=False):
        return self.size

    def build(self, checkpoint):
        self.loads += 1
        assert self.gate.wait(30)
        if self.model is None:
            raise LoadError("Cannot load it: its files are damaged")
        return self.model

    def for_clients(self, fault, name):
        return str(fault)

    def with_context_that_fits(self, model, memory):
        return model


@contextmanager
def serve_unloaded(model, **settings):
    """The client's `loader` holds the model back."""
    loader = GatedLoader(model)
    entry = Entry(model.name if model else "acme/Damaged", "chat", 1000, loader)
    with serve_catalog(Catalog([entry], ROOMY, Hardware(1), Settings(**settings))) as client:
        client.loader = loader
        try:
            yield client
        finally:
            loader.gate.set()
