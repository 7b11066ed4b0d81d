"""Pictures over HTTP: Stateroom against llama-server, on the same GGUF and mmproj files."""

import argparse
import base64
import io
import itertools
import json
import random
import threading
import time
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from backends.system.resources import usable_cores
from bench.comparison import HEADER, Comparison
from bench.servers import STATEROOM, Server, launch

CONTEXT = 8192
REPLY_TOKENS = 8
SHAPES = 12

Message = dict[str, Any]


@dataclass(frozen=True)
class Turn:
    began: float
    first_token: float
    text: str
    prompt_tokens: int

    @property
    def seconds(self) -> float:
        return self.first_token - self.began


def question(size: tuple[int, int], seed: int) -> Message:
    """About a picture that no cache has seen."""
    draws = random.Random(seed)
    picture = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(picture)
    for _ in range(SHAPES):
        left, right = sorted(draws.choices(range(size[0]), k=2))
        top, bottom = sorted(draws.choices(range(size[1]), k=2))
        shape = draws.choice([pen.rectangle, pen.ellipse])
        shape((left, top, right, bottom), fill=tuple(draws.choices(range(256), k=3)))
    file = io.BytesIO()
    picture.save(file, "PNG")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    parts = [
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "text", "text": "Describe this picture."},
    ]
    return {"role": "user", "content": parts}


def events(server: Server, messages: list[Message], tokens: int) -> Generator[Message, None, None]:
    body = {
        "messages": messages,
        "max_tokens": tokens,
        "temperature": 0,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    with server.reply("/v1/chat/completions", body) as response:
        for line in response:
            if line.startswith(b"data: {"):
                yield json.loads(line.removeprefix(b"data: "))


def text_of(event: Message) -> str:
    return "".join(choice["delta"].get("content") or "" for choice in event["choices"])


def ask(server: Server, messages: list[Message]) -> Turn:
    began = time.perf_counter()
    arrivals = [(time.perf_counter(), event) for event in events(server, messages, REPLY_TOKENS)]
    first_token = next(at for at, event in arrivals if text_of(event))
    text = "".join(text_of(event) for _, event in arrivals)
    return Turn(began, first_token, text, arrivals[-1][1]["usage"]["prompt_tokens"])


def two_turns(server: Server, first: Message) -> tuple[Turn, Turn]:
    answer = ask(server, [first])
    history = [first, {"role": "assistant", "content": answer.text}]
    return answer, ask(server, [*history, {"role": "user", "content": "Which colours are in it?"}])


def longest_gap(server: Server, message: Message) -> float:
    """Between two tokens of a text stream, while the picture's first token is awaited."""
    streaming = threading.Event()
    answered = threading.Event()

    def listen() -> list[float]:
        arrivals = []
        count = [{"role": "user", "content": "Count from 1 to 5000: 1, 2, 3, 4, 5,"}]
        try:
            with closing(events(server, count, CONTEXT - 100)) as stream:
                for _ in filter(text_of, stream):
                    arrivals.append(time.perf_counter())
                    streaming.set()
                    if answered.is_set():
                        return arrivals
        finally:
            streaming.set()
        raise RuntimeError("The text stream ended before the picture was answered.")

    with ThreadPoolExecutor(1) as pool:
        listening = pool.submit(listen)
        streaming.wait()
        try:
            turn = ask(server, [message])
        finally:
            answered.set()
        pairs = itertools.pairwise(listening.result())
    return max(b - a for a, b in pairs if b > turn.began and a < turn.first_token)


def measure(server: Server, size: tuple[int, int], round_: int) -> dict[str, float]:
    first, second = two_turns(server, question(size, seed=2 * round_))
    return {
        "Prompt tokens, first turn": first.prompt_tokens,
        "Seconds to the first token": first.seconds,
        "Prompt tokens, second turn": second.prompt_tokens,
        "Seconds to the second turn's first token": second.seconds,
        "Longest gap of another stream, seconds": longest_gap(
            server, question(size, seed=2 * round_ + 1)
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_server", type=Path, help="a native build")
    parser.add_argument("weights", type=Path, help="a GGUF file")
    parser.add_argument("mmproj", type=Path)
    parser.add_argument("--size", type=int, nargs=2, default=(640, 480), help="width and height")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    size = tuple(arguments.size)

    files = (arguments.weights, "--mmproj", arguments.mmproj)
    peer_flags = ("-t", usable_cores(), "-np", 2, "-c", 2 * CONTEXT)
    with (
        launch(*STATEROOM, *files, "--backend", "cpu", "--no-drafts") as ours,
        launch(arguments.llama_server, "-m", *files, *peer_flags) as peer,
    ):
        # The first picture also loads our tower, so it is reported apart.
        cold = [ask(server, [question(size, seed=0)]) for server in (ours, peer)]
        rounds = [
            (measure(ours, size, round_), measure(peer, size, round_))
            for round_ in range(1, arguments.rounds + 1)
        ]

    print(f"Less is better. The peer is llama-server.\n\n{HEADER}")
    for work in rounds[0][0]:
        print(Comparison(work, [a[work] for a, _ in rounds], [b[work] for _, b in rounds]).row())
    work = "Seconds to the first token, first picture after the start"
    print(Comparison(work, [cold[0].seconds], [cold[1].seconds]).row())
    print(f"\nStateroom wrote {cold[0].text!r}, and llama-server {cold[1].text!r}")


if __name__ == "__main__":
    main()
