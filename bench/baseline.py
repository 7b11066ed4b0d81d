"""Stateroom over HTTP against `transformers.generate` or mlx-lm, on the CPU.

All get a float32 copy of the model, so that they read as many bytes and compute in the same type.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
import transformers

from backends.cache.kinds import peak_bytes
from backends.checkpoint.checkpoint import Source
from backends.loader.load_backend import load_backend
from backends.loader.open_checkpoint import open_checkpoint
from backends.system.hardware import Hardware
from backends.system.resources import usable_cores
from bench.comparison import HEADER, Trial, compare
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


def mlx_lm_rate(folder: Path) -> Trial:
    import mlx.core as mx
    import mlx_lm

    model, tokenizer = mlx_lm.load(str(folder))
    model.set_dtype(mx.float32)
    tokenizer.eos_token_ids = set()

    def trial(round_: int) -> float:
        arrivals = [
            time.perf_counter()
            for _ in mlx_lm.stream_generate(model, tokenizer, prompts(round_, 1)[0], TOKENS)
        ]
        return (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])

    return trial


def run(folder: str, peer: transformers.PreTrainedModel, backend: str, rounds: int) -> None:
    checkpoint = open_checkpoint(Source(folder))
    flags = ["--backend", backend, "--dtype", "float32", "--no-prefix-cache", "--no-drafts"]
    print(HEADER)
    with launch(*STATEROOM, folder, *flags) as server:
        compare(
            "Decode, one stream",
            lambda r: server.stream(prompts(r, 1)[0], TOKENS).decode_rate,
            mlx_lm_rate(checkpoint.folder)
            if backend == "mlx"
            else lambda r: generate_rate(peer, prompts(r, 1), TOKENS),
            rounds,
        )
        if backend != "cpu":
            return
        compare(
            "Eight streams",
            lambda r: server.total_rate(prompts(r, STREAMS), TOKENS),
            lambda r: STREAMS * TOKENS / generate_seconds(peer, prompts(r, STREAMS), TOKENS),
            rounds,
        )
        peak = server.memory()

    weights = sum(path.stat().st_size for path in checkpoint.weight_files)
    kinds = load_backend(checkpoint, Hardware(1)).cache_kinds
    caches = STREAMS * peak_bytes(kinds, PROMPT + TOKENS, PROMPT, PROMPT)
    bound = 1.3 * weights + caches + 600e6
    print(f"\nPeak RSS {peak / 1e6:.0f} MB; weights {weights / 1e6:.0f}; bound {bound / 1e6:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--backend", choices=["cpu", "torch", "mlx"], default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    transformers.logging.set_verbosity_error()
    torch.set_num_threads(usable_cores())
    original = open_checkpoint(Source(arguments.model)).folder
    peer = transformers.AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32)
    with tempfile.TemporaryDirectory() as folder:
        peer.save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(original).save_pretrained(folder)
        run(folder, peer, arguments.backend, arguments.rounds)


if __name__ == "__main__":
    main()
