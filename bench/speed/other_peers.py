"""Translation against CTranslate2, and start-up against other servers."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from bench.comparison import Comparison, measure
from bench.servers import STATEROOM, Server, launch
from bench.speed.inputs import Inputs
from bench.speed.peers import Needs, Peer
from bench.translation import translation_rate
from gateway.settings import DEFAULT_MODEL

Start = Callable[[], AbstractContextManager[Server]]


def translation(inputs: Inputs) -> Iterator[Comparison]:
    for model in ("google-t5/t5-small", "google/flan-t5-base"):
        with (
            launch(*STATEROOM, model, "--backend", "cpu", "--quantize", "q8") as ours,
            launch(sys.executable, "-m", "bench.ctranslate2_server", model) as peer,
        ):
            for work, size, count in (("singly", 1, 8), ("32 at once", 32, 32)):
                rate = partial(translation_rate, inputs.lines, size, count)
                title = f"{model.split('/')[1]} q8, {work}"
                row = measure(title, partial(rate, ours), partial(rate, peer), inputs.rounds)
                yield row.noted("CTranslate2")


def start(inputs: Inputs) -> Iterator[Comparison]:
    """The round that warms up puts the files in the system's cache."""
    for name in ("360M Q8_0", "1.7B Q4_K_M"):
        model = inputs.model(name)
        ours = partial(_starts_a_minute, "default", model.serve)
        for peer in map(Peer, inputs.peers):
            theirs = partial(_starts_a_minute, "default", partial(peer.serve, model.path, Needs()))
            yield measure(f"Starts a minute, {name}", ours, theirs, inputs.rounds).noted(str(peer))

    serve = partial(launch, *STATEROOM, DEFAULT_MODEL, "--backend", "cpu")
    transformers = partial(launch, Path(sys.executable).with_name("transformers"), "serve")
    ours = partial(_starts_a_minute, "default", serve)
    theirs = partial(_starts_a_minute, DEFAULT_MODEL, partial(transformers, DEFAULT_MODEL))
    row = measure("Starts a minute, 360M safetensors", ours, theirs, inputs.rounds)
    yield row.noted("transformers serve")


def _starts_a_minute(name: str, serve: Start, _: int) -> float:
    began = time.perf_counter()
    with serve() as server:
        hello = [{"role": "user", "content": "Hello"}]
        server.post("/v1/chat/completions", model=name, messages=hello, max_tokens=1)
        return 60 / (time.perf_counter() - began)
