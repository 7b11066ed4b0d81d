"""This checkout against another one of Stateroom, such as the last release, in one run.

Both servers are up at once with the same model and flags, and they take turns in alternating order.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tokenizers import Tokenizer

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from bench.comparison import Comparison
from bench.servers import STATEROOM, Server, launch
from bench.translation import translation_rate

HEADER = "| Work | This checkout | The other | Ratio (range) |\n|---|---|---|---|"
PLAIN = ("--no-drafts", "--no-prefix-cache")
SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
PARTS = ("files", "cached", "translation", "start", "torch", "mlx", "fallback")


class Sizes(NamedTuple):
    reply: int
    prompt: int
    context: int


class Regression:
    def __init__(self, other: Path, folder: Path, text: Path, rounds: int) -> None:
        self._checkouts = [Path(__file__).parents[1], other]
        self._folder = folder
        self._rounds = rounds
        self._small = folder / "SmolLM2-360M-Instruct-Q8_0.gguf"
        self._lines = text.read_text("utf-8").splitlines()
        self._tokenizer: Tokenizer = open_checkpoint(Source(SMALLEST)).tokenizer.tokenizer
        self._ids = self._tokenizer.encode("\n".join(self._lines * 3)).ids

    def files(self) -> None:
        for name in ("360M-Instruct-Q8_0", "1.7B-Instruct-Q8_0", "1.7B-Instruct-Q4_K_M"):
            with self._both(self._folder / f"SmolLM2-{name}.gguf", *PLAIN) as servers:
                self._compare(f"Decode, {name}", servers, partial(self._decode, 32))
                self._compare(f"512-token prompt, {name}", servers, partial(self._prefill, 512))
                self._compare(f"Eight streams, {name}", servers, partial(self._eight, 16))

    def cached(self) -> None:
        def second_turn(server: Server, round_: int) -> float:
            return 1 / server.stream(self._ids[: 4016 + 16 * round_], 1).first_token_seconds

        def edit(server: Server, round_: int) -> float:
            text = " ".join(self._lines[3 * round_ : 3 * round_ + 3]).replace(" the ", " teh ", 2)
            request = f"Correct the spelling of this text:\n\n{text}"
            prompt = f"<|im_start|>user\n{request}<|im_end|>\n<|im_start|>assistant\n"
            return server.stream(prompt, 96, ignore_eos=False).decode_rate

        def with_schema(server: Server, _: int) -> float:
            numbers = {"type": "array", "items": {"type": "integer"}, "minItems": 500}
            shape = {"type": "json_schema", "json_schema": {"schema": numbers}}
            return server.stream(
                "Numbers:", 32, response_format=shape, ignore_eos=False
            ).decode_rate

        with self._both(self._small, "--no-drafts") as servers:
            self._compare(
                "Decode after 4,000 tokens", servers, partial(self._decode_after, 4000, 32)
            )
            self._compare("Second turns a second, after 4,000 tokens", servers, second_turn)
            self._compare("Decode with a schema", servers, with_schema)
        with self._both(self._small) as servers:
            self._compare("Editing a text", servers, edit)

    def translation(self) -> None:
        rate = partial(translation_rate, self._lines)
        for model in ("google-t5/t5-small", "google/flan-t5-base"):
            with self._both(model, "--quantize", "q8") as servers:
                self._compare(f"{model} q8, singly", servers, partial(rate, 1, 4))
                self._compare(f"{model} q8, 32 at once", servers, partial(rate, 32, 32))

    def start(self) -> None:
        def starts_a_second(checkout: Path, _: int) -> float:
            began = time.perf_counter()
            with _serve(checkout, self._small) as server:
                server.stream("Hello", 1)
                return 1 / (time.perf_counter() - began)

        self._compare("Starts a second", self._checkouts, starts_a_second)

    def torch(self) -> None:
        self._library(
            "torch", SMALLEST, Sizes(32, 256, 2000), "--backend", "torch", "--device", "cpu"
        )

    def mlx(self) -> None:
        """Small sizes, since its build for Linux is slow."""
        self._library("MLX", SMALLEST, Sizes(8, 24, 130), "--backend", "mlx")

    def fallback(self) -> None:
        self._library("gpt2 on transformers", "openai-community/gpt2", Sizes(16, 256, 900))

    def _library(self, name: str, model: str, sizes: Sizes, *flags: str) -> None:
        tokens, prompt, context = sizes

        def two_streams(server: Server, _: int) -> float:
            return server.total_rate([[*self._ids[:context], last] for last in (11, 12)], tokens)

        with self._both(model, "--no-drafts", *flags) as servers:
            self._compare(f"Decode, {name}", servers, partial(self._decode, tokens))
            self._compare(f"Eight streams, {name}", servers, partial(self._eight, tokens // 2))
            self._compare(f"{prompt}-token prompt, {name}", servers, partial(self._prefill, prompt))
            after = partial(self._decode_after, context, tokens)
            self._compare(f"Decode after {context} tokens, {name}", servers, after)
            self._compare(f"Two streams after {context} tokens, {name}", servers, two_streams)

    def _decode(self, tokens: int, server: Server, round_: int) -> float:
        return server.stream(self._prompt(round_, 16), tokens).decode_rate

    def _decode_after(self, context: int, tokens: int, server: Server, _: int) -> float:
        return server.stream(self._ids[:context], tokens).decode_rate

    def _prefill(self, length: int, server: Server, round_: int) -> float:
        return length / server.stream(self._prompt(100 + round_, length), 1).first_token_seconds

    def _eight(self, tokens: int, server: Server, round_: int) -> float:
        return server.total_rate([self._prompt(8 * round_ + i, 8) for i in range(8)], tokens)

    def _prompt(self, number: int, length: int) -> list[int]:
        return self._ids[37 * number :][:length]

    def _compare(self, work: str, pair: Sequence[object], measure: Callable[..., float]) -> None:
        rates: list[list[float]] = [[], []]
        for round_ in range(1 + self._rounds):
            for side in (0, 1) if round_ % 2 else (1, 0):
                rates[side].append(measure(pair[side], round_))
        print(Comparison(work, rates[0][1:], rates[1][1:]).row(), flush=True)  # less the warm-up

    @contextmanager
    def _both(self, *arguments: object) -> Iterator[list[Server]]:
        ours, theirs = self._checkouts
        with _serve(ours, *arguments) as first, _serve(theirs, *arguments) as second:
            yield [first, second]


def _serve(checkout: Path, *arguments: object) -> AbstractContextManager[Server]:
    """`python -m` takes its packages from the folder that it runs in."""
    return launch(*STATEROOM, *arguments, cwd=checkout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("folder", type=Path, help="with the GGUF files of bench.speed")
    parser.add_argument("text", type=Path, help="200 English sentences, one a line")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    regression = Regression(arguments.other, folder, arguments.text, arguments.rounds)
    print(HEADER)
    for part in arguments.only:
        getattr(regression, part)()


if __name__ == "__main__":
    main()
