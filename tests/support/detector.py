"""One language detector for many tests, since each takes half a second to load."""

from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

from gateway.translation.languages import Detector
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import serve_models

shared_detector = cache(Detector)


@contextmanager
def serve_translator(reply, **settings):
    """A server whose model translates every sentence as `reply`."""
    model = scripted_model(ScriptedBackend(reply))
    with (
        patch("gateway.http.app.Detector", shared_detector),
        serve_models(model, **settings) as client,
    ):
        yield client
