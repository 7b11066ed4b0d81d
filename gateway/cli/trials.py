"""Trials that any OpenAI-compatible server can take: the same requests, in changing company."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from gateway.cli.client import Client

CHAT = "/v1/chat/completions"
TOKENS = 16
NOTES = "Notes: " + "the shop opens at nine and closes at six. " * 8
QUESTIONS = (
    "Describe the sea in one sentence.",
    "translate English to German: The old bridge is closed today.",
    f"{NOTES}When does the shop open?",
    f"{NOTES}Write a sign for its door.",
)

Reply = tuple[str, list[float]]  # the text, and its logprobs if the server gives them


@dataclass(frozen=True)
class Finding:
    trial: str
    verdict: Literal["pass", "FAIL", "skip", "info"]
    detail: str


def black_box(client: Client) -> Iterator[Finding]:
    numbers = range(len(QUESTIONS))
    first = [_ask(client, number) for number in numbers]
    compared = "texts and logprobs" if any(scores for _, scores in first) else "texts"
    answered = sum(bool(text) for text, _ in first)
    yield Finding("alone", "pass" if answered else "FAIL", f"{answered} of {len(first)} answered")

    def finding(trial: str, replies: list[Reply]) -> Finding:
        differing = sum(reply != first[i % len(first)] for i, reply in enumerate(replies))
        if differing:
            return Finding(trial, "FAIL", f"{differing} of {len(replies)} replies differ")
        return Finding(trial, "pass", f"{len(replies)} replies, the same {compared}")

    yield finding("repeated", [_ask(client, number) for number in reversed(numbers)][::-1])
    with ThreadPoolExecutor(2 * len(first)) as pool:
        yield finding("together", list(pool.map(lambda n: _ask(client, n), [*numbers, *numbers])))

    replies = []
    for number in numbers:
        with closing(
            client.stream(CHAT, **_body(number) | {"seed": 9, "max_tokens": 200})
        ) as events:
            list(islice(events, 3))
        replies.append(_ask(client, number))
    yield finding("after a cancellation", replies)
    yield finding("with a warm cache", [[_ask(client, n) for _ in (0, 1)][1] for n in numbers])
    yield _speed(client)


def _body(number: int) -> dict[str, Any]:
    return {
        "messages": [{"role": "user", "content": QUESTIONS[number]}],
        "temperature": 0.8 * (number % 2),
        "seed": 1,
        "max_tokens": TOKENS,
        "logprobs": True,
    }


def _ask(client: Client, number: int) -> Reply:
    choices = [c for event in client.stream(CHAT, **_body(number)) for c in event["choices"]]
    entries = [e for choice in choices for e in (choice.get("logprobs") or {}).get("content") or ()]
    return "".join(map(_text, choices)), [entry["logprob"] for entry in entries]


def _text(choice: Any) -> str:
    return "".join(choice["delta"].get(part) or "" for part in ("reasoning_content", "content"))


def _speed(client: Client) -> Finding:
    messages, usage = [{"role": "user", "content": "Tell a long story."}], {"include_usage": True}
    began, arrivals, tokens = time.perf_counter(), [], 0
    for event in client.stream(
        CHAT, messages=messages, max_tokens=4 * TOKENS, stream_options=usage
    ):
        tokens = (event.get("usage") or {}).get("completion_tokens", tokens)
        if any(map(_text, event["choices"])):
            arrivals.append(time.perf_counter())
    if len(arrivals) < 2:
        return Finding("speed", "skip", "the reply was too short to time")
    rate = ((tokens or len(arrivals)) - 1) / (arrivals[-1] - arrivals[0])
    return Finding(
        "speed", "info", f"{rate:.1f} tokens/s; first token in {arrivals[0] - began:.2f} s"
    )
