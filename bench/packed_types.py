"""Holds each of GGUF's small types to its promises, on a real model that llama.cpp quantises.

Its tensors must unpack as the `gguf` package's do, its perplexity must be within 0.5% of
transformers' on the same weights, and the server's peak memory must be at most 1.3 times the file
plus 300 MB. It exits non-zero otherwise.
"""

import argparse
import subprocess
import sys
from collections import Counter
from math import prod
from pathlib import Path
from typing import Any

import torch
import transformers

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from bench.quantised import (
    WINDOW,
    Example,
    equal_tensors,
    examples,
    our_perplexity,
    peak_memory,
    put_weights,
    reference_tokenizer,
    their_perplexity,
)

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
MAX_PERPLEXITY_GAP = 0.005
MEMORY_FACTOR = 1.3
MEMORY_ALLOWANCE = 300e6
# llama-quantize's options, and its name for the mix. Its own MXFP4 mix is only for experts.
RECIPES = {
    "IQ4_XS": ([], "IQ4_XS"),
    "IQ4_NL": ([], "IQ4_NL"),
    "Q3_K": ([], "Q3_K_M"),
    "Q2_K": ([], "Q2_K"),
    "MXFP4": (["--tensor-type", "attn=mxfp4", "--tensor-type", "ffn=mxfp4"], "Q8_0"),
}


def quantised_file(llama_cpp: Path, source: Path, work: Path, kind: str) -> Path:
    """A file that an earlier run left in `work` is used again."""
    whole = work / "BF16.gguf"
    target = work / f"{kind}.gguf"
    partial = work / "partial.gguf"
    if not whole.exists():
        converter = llama_cpp / "convert_hf_to_gguf.py"
        run(sys.executable, converter, source, "--outtype", "bf16", "--outfile", partial)
        partial.rename(whole)
    if not target.exists():
        options, mix = RECIPES[kind]
        run(llama_cpp / "build/bin/llama-quantize", *options, whole, partial, mix)
        partial.rename(target)
    return target


def run(*command: object) -> None:
    child = subprocess.run([*map(str, command)], capture_output=True, text=True, errors="replace")
    if child.returncode:
        raise RuntimeError(f"{command} failed:\n{child.stderr[-2000:]}")


def check(kind: str, path: Path, model: Any, cases: list[Example]) -> bool:
    peak = peak_memory(path, "--backend", "cpu")  # first, while its weights are yet to be packed
    limit = MEMORY_FACTOR * path.stat().st_size + MEMORY_ALLOWANCE
    checkpoint = open_checkpoint(Source(str(path)))
    weights: Counter[str] = Counter()
    for tensor in checkpoint.tensors.values():
        weights[tensor.format] += prod(tensor.shape)
    share = weights[kind.lower()] / weights.total()
    equal, count = equal_tensors(path)
    put_weights(model, path)
    ours = our_perplexity(checkpoint, cases)
    theirs = their_perplexity(model, cases)
    gap = ours / theirs - 1
    print(
        f"| {kind} | {share:.0%} | {equal} of {count} | {ours:.3f} ({gap:+.2%}) | {theirs:.3f} "
        f"| {path.stat().st_size / 1e6:.0f} | {peak / 1e6:.0f} | {limit / 1e6:.0f} |",
        flush=True,
    )
    return share > 0 and equal == count and abs(gap) <= MAX_PERPLEXITY_GAP and peak <= limit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("english", type=Path, help="the text to score")
    parser.add_argument("llama_cpp", type=Path, help="its source, with llama-quantize built")
    parser.add_argument("work", type=Path, help="a folder for 8 GB of GGUF files")
    parser.add_argument("--types", nargs="+", choices=RECIPES, default=list(RECIPES))
    # Rounding moves each token's logprob either way, so one window's gap is mostly noise.
    parser.add_argument("--windows", type=int, help=f"of {WINDOW} tokens each; all by default")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)

    transformers.logging.disable_progress_bar()
    source = open_checkpoint(Source(MODEL)).folder
    tokenizer = reference_tokenizer(source)
    lines = arguments.english.read_text("utf-8").splitlines()
    cases = examples(tokenizer, lines, [], t5=False)[: arguments.windows]
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)

    print(f"{sum(len(scored) for _, scored in cases)} tokens are scored.")
    print(
        "| Type | Its share | Tensors equal | Perplexity | transformers | File MB | Peak | Limit |"
    )
    failed = []
    for kind in arguments.types:
        path = quantised_file(arguments.llama_cpp, source, arguments.work, kind)
        if not check(kind, path, model, cases):
            failed.append(kind)
    if failed:
        sys.exit(f"Short of its promises: {', '.join(failed)}")


if __name__ == "__main__":
    main()
