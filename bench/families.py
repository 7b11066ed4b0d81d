"""Today's families at their real size, with random weights, against llama-server on the same file.

The servers are started by turns, since two of the largest do not fit in memory together. It needs
40 GB of disk, half of it in the folder that it is given, and 15 GB of memory.
"""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from backends.system.resources import usable_cores
from bench.comparison import HEADER, Comparison
from bench.random_gguf import MODELS
from bench.servers import STATEROOM, Server, launch

PROMPT_TOKENS = 512
REPLY_TOKENS = 32
COMPARED_TOKENS = 20  # the likeliest, after the prompt


@dataclass(frozen=True)
class Turn:
    load_seconds: float
    peak_bytes: int
    decode_rate: float
    prompt_rate: float
    likeliest: dict[str, float]


def take_turn(command: list[object], round_: int) -> Turn:
    prompt = np.random.default_rng(round_).integers(1000, 100_000, PROMPT_TOKENS).tolist()
    began = time.perf_counter()
    with launch(*command) as server:
        load_seconds = time.perf_counter() - began
        server.stream(prompt[:64], 2, cache_prompt=False)  # so that all weights are in memory
        replies = [
            server.stream(prompt[start : start + 16], REPLY_TOKENS, cache_prompt=False)
            for start in (0, 16, 32)
        ]
        began = time.perf_counter()
        likeliest = likeliest_tokens(server, prompt)
        prompt_rate = PROMPT_TOKENS / (time.perf_counter() - began)
        decode_rate = median(reply.decode_rate for reply in replies)
        return Turn(load_seconds, server.memory(), decode_rate, prompt_rate, likeliest)


def likeliest_tokens(server: Server, prompt: list[int]) -> dict[str, float]:
    fields = {"max_tokens": 1, "temperature": 0, "logprobs": COMPARED_TOKENS, "cache_prompt": False}
    logprobs = server.post("/v1/completions", prompt=prompt, **fields)["choices"][0]["logprobs"]
    if "content" in logprobs:  # llama-server answers in the form of a chat
        return {top["token"]: top["logprob"] for top in logprobs["content"][0]["top_logprobs"]}
    return dict(logprobs["top_logprobs"][0])


def report(name: str, ours: list[Turn], theirs: list[Turn]) -> None:
    for work, rate in (("Decode", "decode_rate"), ("512-token prompt", "prompt_rate")):
        rates = [[getattr(turn, rate) for turn in turns] for turns in (ours, theirs)]
        print(Comparison(f"{work}, {name}", *rates).row())
    gaps = [
        abs(a.likeliest[token] - b.likeliest[token])
        for a, b in zip(ours, theirs, strict=True)
        for token in a.likeliest.keys() & b.likeliest.keys()
    ]
    shared = f"{len(gaps) / len(ours):.0f} of the {COMPARED_TOKENS} likeliest tokens are shared"
    print(f"  {shared}; their logprobs differ by {median(gaps or [np.nan]):.3f} in the median")
    for who, turns in (("Stateroom", ours), ("llama-server", theirs)):
        loads = ", ".join(f"{turn.load_seconds:.0f}" for turn in turns)
        peak = max(turn.peak_bytes for turn in turns) / 1e9
        print(f"  {who}: loads in {loads} s, and takes {peak:.2f} GB at most", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="its tree, with build/bin/llama-server")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    llama_server = arguments.llama_cpp / "build/bin/llama-server"
    print(HEADER)
    for name in arguments.models:
        path = arguments.folder / f"{name}.gguf"
        if not path.exists():
            MODELS[name]().write(path, arguments.llama_cpp)
        ours = [*STATEROOM, path, "--no-drafts", "--no-prefix-cache", "--context-length", 4096]
        peer = [llama_server, "-m", path, "-t", usable_cores(), "-np", 1, "-c", 4096]
        rounds = [(take_turn(ours, at), take_turn(peer, at)) for at in range(arguments.rounds)]
        report(name, [a for a, _ in rounds], [b for _, b in rounds])


if __name__ == "__main__":
    main()
