"""What serving itself costs: HTTP, a schema, a second turn, a neighbour's prompt, and growth."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

from backends.loader.load_backend import load_backend
from backends.protocol import SamplingParams, Span
from backends.system.hardware import Hardware
from backends.system.resources import usable_cores
from bench.comparison import Comparison, measure
from bench.servers import Server
from bench.speed.inputs import PLAIN, Inputs
from gateway.engine.kv_cache_allocator import KvCacheAllocator, run_pass
from gateway.engine.limits import EngineLimits

MODEL = "360M Q8_0"


def overhead(inputs: Inputs) -> Iterator[Comparison]:
    model = inputs.model(MODEL)
    backend = load_backend(model.checkpoint, Hardware(usable_cores()))

    def bare(round_: int) -> float:
        tokens = model.prompt(round_, 16)
        cache = KvCacheAllocator(EngineLimits(2**30)).new_cache(backend, tokens)
        position = 0
        arrivals = []
        for _ in range(32):
            ((sampled,),) = run_pass(backend, [Span(cache, position, tokens, [SamplingParams()])])
            position += len(tokens)
            tokens = [sampled.token]
            arrivals.append(time.perf_counter())
        return 31 / (arrivals[-1] - arrivals[0])

    with model.serve(*PLAIN) as server:

        def served(round_: int) -> float:
            return server.stream(model.prompt(round_, 16), 32).decode_rate

        row = measure("Decode over HTTP", served, bare, 6 * inputs.rounds)
    yield row.noted("the bare forward loop")


def schema(inputs: Inputs) -> Iterator[Comparison]:
    numbers = {"type": "array", "items": {"type": "integer"}, "minItems": 500}
    shape = {"type": "json_schema", "json_schema": {"schema": numbers}}
    with inputs.model(MODEL).serve(*PLAIN) as server:

        def rate(fields: dict[str, object], _: int) -> float:
            return server.stream("The numbers from 1 to 500:", 24, **fields).decode_rate

        shaped = partial(rate, {"response_format": shape, "ignore_eos": False})
        row = measure("Decode with a schema", shaped, partial(rate, {}), 6 * inputs.rounds)
    yield row.noted("no schema")


def quantised_cache(inputs: Inputs) -> Iterator[Comparison]:
    model = inputs.model(MODEL)

    def rate(server: Server, _: int) -> float:
        return server.stream(model.prompt(0, 4000), 48).decode_rate

    with (
        model.serve("--no-drafts", "--quantize-cache", "q8") as small,
        model.serve("--no-drafts") as plain,
    ):
        work = "Decode after 4,000 tokens, with an 8-bit cache"
        row = measure(work, partial(rate, small), partial(rate, plain), inputs.rounds)
    yield row.noted("a float16 cache")


def second_turn(inputs: Inputs) -> Iterator[Comparison]:
    model = inputs.model(MODEL)
    first_turns = []
    second_turns = []
    with model.serve() as server:
        for round_ in range(inputs.rounds):
            prompt = model.prompt(round_, 2000)
            first = server.stream(prompt, 16)
            second = server.stream(prompt + model.encode(first.text) + model.prompt(99, 16), 1)
            first_turns.append(1 / first.first_token_seconds)
            second_turns.append(1 / second.first_token_seconds)
    work = "First tokens a second, in a second turn after 2,000 tokens"
    yield Comparison(work, second_turns, first_turns, "the first turn")


def gaps(inputs: Inputs) -> Iterator[str]:
    model = inputs.model(MODEL)
    with model.serve(*PLAIN) as server, ThreadPoolExecutor() as pool:
        flowing = pool.submit(server.stream, model.prompt(0, 16), 300)
        time.sleep(0.3)
        long = server.stream(model.prompt(0, 4000), 1)
        arrivals = flowing.result().arrivals
    gap = max(b - a for a, b in pairwise(arrivals))
    yield f"Longest gap beside a prompt that took {long.first_token_seconds:.1f} s: {gap:.3f} s"


def growth(inputs: Inputs) -> Iterator[str]:
    model = inputs.model(MODEL)
    for shape in ((400, 32, 2), (4000, 32, 2), (400, 320, 2), (400, 32, 20)):
        length, tokens, streams = shape
        with model.serve(*PLAIN) as server:
            server.stream([1], 1)
            idle = server.memory("VmRSS")
            rate = server.total_rate([model.prompt(i, length) for i in range(streams)], tokens)
            grown = (server.memory() - idle) / 1e6
        yield f"Prompt, reply, streams {shape}: {streams * tokens / rate:.1f} s, +{grown:.0f} MB"
