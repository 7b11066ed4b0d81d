"""Stateroom against llama-server, CTranslate2, `transformers serve` and itself, in one run.

Both servers are up at once, with the same file, threads and token ids, and they take turns.
Drafts and the prefix cache are off, except in the rows that are about them.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from itertools import pairwise
from math import prod
from pathlib import Path
from statistics import median

from backends.checkpoint.checkpoint import Source
from backends.loader.load_backend import load_backend
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import SamplingParams, Span
from backends.system.hardware import Hardware
from backends.system.resources import usable_cores
from bench import chart, limits
from bench.comparison import HEADER, Comparison, compare
from bench.servers import STATEROOM, Server, launch
from bench.translation import translation_rate
from gateway.engine.kv_cache_allocator import KvCacheAllocator, run_pass
from gateway.engine.limits import EngineLimits
from gateway.settings import DEFAULT_MODEL

PLAIN = ("--no-drafts", "--no-prefix-cache")
Measure = Callable[[Server, int], float]


class Benchmark:
    def __init__(self, llama_server: Path, folder: Path, text: Path, rounds: int) -> None:
        self._llama_server, self._folder, self._rounds = llama_server, folder, rounds
        self._small = folder / "SmolLM2-360M-Instruct-Q8_0.gguf"
        self._lines = text.read_text("utf-8").splitlines()
        self._tokenizer = open_checkpoint(Source(str(self._small))).tokenizer.tokenizer
        self._ids = self._tokenizer.encode("\n".join(self._lines * 3)).ids
        self._memory = limits.Memory()

    def files(self) -> Iterator[Comparison]:
        arithmetic = limits.products_a_second()
        for size in ("360M", "1.7B"):
            for kind in ("Q8_0", "Q4_K_M"):
                path = self._folder / f"SmolLM2-{size}-Instruct-{kind}.gguf"
                yield from self._file(path, f"{size} {kind}", arithmetic)

    def _file(self, path: Path, name: str, arithmetic: float) -> Iterator[Comparison]:
        tensors = open_checkpoint(Source(str(path))).tensors
        products = sum(prod(tensor.shape) for n, tensor in tensors.items() if ".layers." in n)
        with self._ours(path, *PLAIN) as ours, self._llama(path, "-np", 8, "-c", 8192) as peer:
            turns, bandwidths = partial(self._turns, ours, peer), []

            def decode(server: Server, round_: int) -> float:
                bandwidths.append(self._memory.bytes_a_second())
                return server.stream(self._prompt(round_, 16), 48, cache_prompt=False).decode_rate

            def prompt(server: Server, round_: int) -> float:
                stream = server.stream(self._prompt(round_, 512), 1, cache_prompt=False)
                return 512 / stream.first_token_seconds

            def eight(server: Server, round_: int) -> float:
                return server.total_rate([self._prompt(8 * round_ + i, 8) for i in range(8)], 32)

            yield (row := turns(f"Decode, {name}", decode))
            bandwidth = median(bandwidths)
            _shares(row, bandwidth / path.stat().st_size, f"{bandwidth / 1e9:.0f} GB/s")
            yield (row := turns(f"512-token prompt, {name}", prompt, warm_up=False))
            _shares(row, arithmetic / products, f"{arithmetic / 1e9:.0f} G products/s")
            yield (row := turns(f"Eight streams, {name}", eight, warm_up=False))
            _shares(row, arithmetic / products, f"{arithmetic / 1e9:.0f} G products/s")

    def long_context(self) -> Iterator[Comparison]:
        """Only the decoding is timed, so both may keep the prompt between rounds."""
        with self._ours(self._small, "--no-drafts") as ours, self._llama(self._small) as peer:
            work = "Decode after 4,000 tokens, 360M Q8_0"
            yield self._turns(
                ours, peer, work, lambda s, _: s.stream(self._ids[:4000], 48).decode_rate
            )

    def editing(self) -> Iterator[Comparison]:
        def edit(server: Server, round_: int) -> float:
            text = " ".join(self._lines[6 * round_ : 6 * round_ + 6])
            request = f"Correct the spelling of this text:\n\n{text.replace(' the ', ' teh ', 2)}"
            prompt = f"<|im_start|>user\n{request}<|im_end|>\n<|im_start|>assistant\n"
            ids = self._tokenizer.encode(prompt).ids
            return server.stream(ids, 128, ignore_eos=False).decode_rate

        with self._ours(self._small) as ours, self._llama(self._small) as peer:
            yield self._turns(ours, peer, "Editing a text, 360M Q8_0", edit)

    def translation(self) -> Iterator[Comparison]:
        rate = partial(translation_rate, self._lines)
        for model in ("google-t5/t5-small", "google/flan-t5-base"):
            with (
                self._ours(model, "--quantize", "q8") as ours,
                launch(sys.executable, "-m", "bench.ctranslate2_server", model) as peer,
            ):
                name = model.split("/")[1]
                yield self._turns(ours, peer, f"{name} q8, singly", partial(rate, 1, 8))
                yield self._turns(ours, peer, f"{name} q8, 32 at once", partial(rate, 32, 32))

    def start(self) -> None:
        def speed(name: str, start: Callable[[], AbstractContextManager[Server]], _: int) -> float:
            with start():  # so that its files are in the page cache
                pass
            began = time.perf_counter()
            with start() as server:
                hello = [{"role": "user", "content": "Hello"}]
                server.post("/v1/chat/completions", model=name, messages=hello, max_tokens=1)
                return 1 / (time.perf_counter() - began)

        transformers = Path(sys.executable).with_name("transformers")
        peers = {
            "transformers serve": (
                DEFAULT_MODEL,
                partial(launch, transformers, "serve", DEFAULT_MODEL),
            ),
            "llama-server": (self._small, partial(self._llama, self._small)),
        }
        for name, (model, peer) in peers.items():
            ours = partial(speed, "default", partial(self._ours, model))
            theirs = partial(speed, str(model), peer)
            compare(f"Starts a second, against {name}", ours, theirs, self._rounds, warm_up=False)

    def overhead(self) -> None:
        backend = load_backend(open_checkpoint(Source(str(self._small))), Hardware(usable_cores()))

        def bare(round_: int) -> float:
            tokens, arrivals = self._prompt(round_, 16), []
            cache, position = KvCacheAllocator(EngineLimits(2**30)).new_cache(backend, tokens), 0
            for _ in range(32):
                ((choice,),) = run_pass(
                    backend, [Span(cache, position, tokens, [SamplingParams()])]
                )
                position, tokens = position + len(tokens), [choice.token]
                arrivals.append(time.perf_counter())
            return 31 / (arrivals[-1] - arrivals[0])

        with self._ours(self._small, *PLAIN) as ours:

            def served(round_: int) -> float:
                return ours.stream(self._prompt(round_, 16), 32).decode_rate

            compare("Over HTTP, against the bare forward loop", served, bare, 10 * self._rounds)

    def schema(self) -> None:
        numbers = {"type": "array", "items": {"type": "integer"}, "minItems": 500}
        shape = {"type": "json_schema", "json_schema": {"schema": numbers}}
        with self._ours(self._small, *PLAIN) as ours:

            def rate(fields: dict[str, object], _: int) -> float:
                return ours.stream("The numbers from 1 to 500:", 24, **fields).decode_rate

            shaped = partial(rate, {"response_format": shape, "ignore_eos": False})
            compare("With a schema, against without", shaped, partial(rate, {}), 10 * self._rounds)

    def second_turn(self) -> None:
        with self._ours(self._small) as ours:
            waits = []
            for round_ in range(self._rounds):
                first = ours.stream(prompt := self._prompt(round_, 2000), 16)
                again = prompt + self._tokenizer.encode(first.text).ids + self._prompt(99, 16)
                waits.append(
                    (1 / ours.stream(again, 1).first_token_seconds, 1 / first.first_token_seconds)
                )
        print(
            Comparison(
                "First tokens a second: second turn, first", *map(list, zip(*waits, strict=True))
            ).row()
        )

    def gaps(self) -> None:
        with self._ours(self._small, *PLAIN) as ours, ThreadPoolExecutor() as pool:
            flowing = pool.submit(ours.stream, self._prompt(0, 16), 300)
            time.sleep(0.3)
            long = ours.stream(self._ids[:4000], 1)
            arrivals = flowing.result().arrivals
        gap = max(b - a for a, b in pairwise(arrivals))
        print(
            f"Longest gap beside a prompt that took {long.first_token_seconds:.1f} s: {gap:.3f} s"
        )

    def growth(self) -> None:
        for shape in ((400, 32, 2), (4000, 32, 2), (400, 320, 2), (400, 32, 20)):
            length, tokens, streams = shape
            with self._ours(self._small, *PLAIN) as ours:
                ours.stream([1], 1)
                idle = ours.memory("VmRSS")
                rate = ours.total_rate([self._prompt(i, length) for i in range(streams)], tokens)
                grown = (ours.memory() - idle) / 1e6
            print(
                f"Prompt, reply, streams {shape}: {streams * tokens / rate:.1f} s, +{grown:.0f} MB"
            )

    def _prompt(self, number: int, length: int) -> list[int]:
        return self._ids[37 * number :][:length]

    def _turns(
        self, ours: Server, peer: Server, work: str, measure: Measure, warm_up: bool = True
    ) -> Comparison:
        return compare(work, partial(measure, ours), partial(measure, peer), self._rounds, warm_up)

    def _ours(self, *arguments: object) -> AbstractContextManager[Server]:
        return launch(*STATEROOM, *arguments, "--backend", "cpu")

    def _llama(self, path: Path, *flags: object) -> AbstractContextManager[Server]:
        return launch(self._llama_server, "-m", path, "-t", usable_cores(), *flags)


def _shares(row: Comparison, limit: float, name: str) -> None:
    print(
        f"| ... of {name} | {median(row.ours) / limit:.0%} | {median(row.theirs) / limit:.0%} | |"
    )


def main() -> None:
    parts = [
        "files",
        "long_context",
        "editing",
        "translation",
        "start",
        "overhead",
        "schema",
        "second_turn",
        "gaps",
        "growth",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_server", type=Path, help="a native build")
    parser.add_argument(
        "folder", type=Path, help="with SmolLM2-{360M,1.7B}-Instruct-{Q8_0,Q4_K_M}.gguf"
    )
    parser.add_argument("text", type=Path, help="200 English sentences, one a line")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    arguments = parser.parse_args()

    benchmark = Benchmark(
        arguments.llama_server, arguments.folder, arguments.text, arguments.rounds
    )
    print(HEADER)
    charted = [row for part in arguments.only for row in getattr(benchmark, part)() or ()]
    if arguments.chart:
        chart.draw(charted, arguments.chart)


if __name__ == "__main__":
    main()
