"""Trials that any OpenAI-compatible server can take: the same requests, in changing company."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from statistics import mean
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

# The mean error of a logprob that each type's rounding explains. A real fault gives far more.
TOLERANCE = {"float32": 1e-3, "float16": 0.03, "bfloat16": 0.15}

Reply = tuple[str, list[float]]  # the text, and its logprobs if the server gives them


@dataclass(frozen=True)
class Finding:
    trial: str
    verdict: Literal["pass", "FAIL", "skip", "info"]
    detail: str


def within_rounding(trial: str, error: float, dtype: str | None) -> Finding:
    allowed = TOLERANCE[dtype or "bfloat16"]
    detail = f"logprobs differ by {error:.1e} on average; {allowed:.1e} is allowed"
    return Finding(trial, "pass" if error < allowed else "FAIL", detail)


def http_trials(client: Client, dtype: str | None = None) -> Iterator[Finding]:
    """`dtype` is what the server computes in, if that is known."""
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
    yield _together_unseeded(client, dtype)

    replies = []
    for number in numbers:
        long_reply = _body(number) | {"seed": 9, "max_tokens": 200}
        with closing(client.stream(CHAT, **long_reply)) as events:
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
    choices = _choices(client, _body(number))
    return "".join(map(_text, choices)), [entry["logprob"] for entry in _logprob_entries(choices)]


def _choices(client: Client, body: dict[str, Any]) -> list[Any]:
    return [choice for event in client.stream(CHAT, **body) for choice in event["choices"]]


def _logprob_entries(choices: list[Any]) -> list[Any]:
    return [e for choice in choices for e in (choice.get("logprobs") or {}).get("content") or ()]


def _together_unseeded(client: Client, dtype: str | None) -> Finding:
    """A server may run seeded requests alone, so only these are sure to share its batches."""
    trial = "together, unseeded"

    def greedy(number: int) -> list[Any]:
        body = _body(number) | {"temperature": 0, "top_logprobs": 10}
        del body["seed"]
        return _logprob_entries(_choices(client, body))

    numbers = range(len(QUESTIONS))
    alone = [greedy(number) for number in numbers]
    if not any(entry.get("top_logprobs") for reply in alone for entry in reply):
        return Finding(trial, "skip", "it needs top_logprobs")
    with ThreadPoolExecutor(2 * len(numbers)) as pool:
        together = list(pool.map(greedy, [*numbers, *numbers]))
    errors = [error for pair in zip(alone * 2, together, strict=True) for error in _errors(*pair)]
    return within_rounding(trial, mean(errors or [math.inf]), dtype)


def _errors(alone: list[Any], together: list[Any]) -> Iterator[float]:
    """Rounding may turn a near tie, so the replies are compared up to where they part."""
    for first, second in zip(alone, together, strict=False):
        candidates = [first, *first["top_logprobs"]]
        gaps = [abs(c["logprob"] - second["logprob"]) for c in candidates if _same(c, second)]
        yield min(gaps, default=math.inf)
        if not _same(first, second):
            return


def _same(a: Any, b: Any) -> bool:
    return bool(a["token"] == b["token"] and a.get("bytes") == b.get("bytes"))


def _text(choice: Any) -> str:
    return "".join(choice["delta"].get(part) or "" for part in ("reasoning_content", "content"))


def _speed(client: Client) -> Finding:
    messages = [{"role": "user", "content": "Tell a long story."}]
    usage = {"include_usage": True}
    began = time.perf_counter()
    arrivals = []
    tokens = 0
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
