"""Stateroom over HTTP against `transformers.generate` in float32, and Stateroom's peak memory."""

import argparse
import time

import torch
import transformers

from backends.checkpoint.checkpoint import Source, open_checkpoint
from backends.machine import usable_cores
from backends.select import Hardware, load_backend
from bench.comparison import HEADER, compare
from bench.servers import STATEROOM, launch
from gateway.settings import DEFAULT_MODEL

TOKENS, STREAMS, PROMPT = 64, 8, 16


def prompts(round_: int, count: int) -> list[list[int]]:
    generator = torch.Generator().manual_seed(round_)
    return torch.randint(100, 20_000, (count, PROMPT), generator=generator).tolist()


def generate_seconds(
    model: transformers.PreTrainedModel, ids: list[list[int]], tokens: int
) -> float:
    began = time.perf_counter()
    model.generate(torch.tensor(ids), do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens)
    return time.perf_counter() - began


def generate_rate(model: transformers.PreTrainedModel, ids: list[list[int]], tokens: int) -> float:
    """Decode speed alone: the time to the first token is taken off."""
    return (tokens - 1) / (generate_seconds(model, ids, tokens) - generate_seconds(model, ids, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    transformers.logging.set_verbosity_error()
    torch.set_num_threads(usable_cores())
    checkpoint = open_checkpoint(Source(arguments.model))
    peer = transformers.AutoModelForCausalLM.from_pretrained(checkpoint.folder, dtype=torch.float32)
    print(HEADER)
    with launch(*STATEROOM, arguments.model, "--no-prefix-cache") as server:
        compare(
            "Decode, one stream",
            lambda r: server.stream(prompts(r, 1)[0], TOKENS).decode_rate,
            lambda r: generate_rate(peer, prompts(r, 1), TOKENS),
            arguments.rounds,
        )
        compare(
            "Eight streams",
            lambda r: server.total_rate(prompts(r, STREAMS), TOKENS),
            lambda r: STREAMS * TOKENS / generate_seconds(peer, prompts(r, STREAMS), TOKENS),
            arguments.rounds,
        )
        peak = server.memory()

    weights = sum(path.stat().st_size for path in checkpoint.folder.glob("*.safetensors"))
    caches = STREAMS * load_backend(checkpoint, Hardware(1)).cache_bytes(PROMPT + TOKENS, PROMPT)
    bound = 1.3 * weights + caches + 600e6
    print(f"\nPeak RSS {peak / 1e6:.0f} MB; weights {weights / 1e6:.0f}; bound {bound / 1e6:.0f}")


if __name__ == "__main__":
    main()
