"""Checks GGUF files that llama.cpp made against the `gguf` package and transformers."""

import argparse
import math
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers

from backends.checkpoint.checkpoint import Checkpoint, Source
from backends.checkpoint.gguf.file import open_gguf
from backends.loader.load_backend import load_backend
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import Backend, SamplingParams, Span
from backends.system.hardware import Hardware
from backends.system.resources import usable_cores
from bench.servers import STATEROOM, launch
from gateway.engine.kv_cache_allocator import KvCacheAllocator, run_pass
from gateway.engine.limits import EngineLimits

WINDOW = 512
Example = tuple[list[int], list[int]]  # a prompt, and the tokens that are scored after it


def reference_tokenizer(folder: Path) -> Any:
    """tokenizer.json as it is. `AutoTokenizer` rebuilds it, and splits SmolLM2's digits wrongly."""
    return transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))


def examples(tokenizer: Any, english: list[str], german: list[str], t5: bool) -> list[Example]:
    if t5:
        sources = (f"translate English to German: {line}" for line in english)
        return [
            (tokenizer(a).input_ids, tokenizer(b).input_ids)
            for a, b in zip(sources, german, strict=True)
        ]
    ids = tokenizer("\n".join(english)).input_ids
    return [(ids[at : at + 1], ids[at + 1 : at + WINDOW]) for at in range(0, len(ids) - 1, WINDOW)]


def our_perplexity(checkpoint: Checkpoint, cases: list[Example]) -> float:
    return perplexity_of(load_backend(checkpoint, Hardware(usable_cores())), cases)


def perplexity_of(backend: Backend, cases: list[Example]) -> float:
    scores = []
    for prompt, reply in cases:
        cache = KvCacheAllocator(EngineLimits(2**40)).new_cache(backend, prompt)
        tokens = backend.info.input_tokens(prompt, reply[:-1])
        row_params = [SamplingParams(forced=token, logprobs=0) for token in reply]
        scores += run_pass(backend, [Span(cache, 0, tokens, row_params)])[0]
    return math.exp(-np.mean([choice.logprob for choice in scores]))


@torch.no_grad()
def their_perplexity(model: Any, cases: list[Example]) -> float:
    total = 0.0
    for prompt, reply in cases:
        t5 = model.config.is_encoder_decoder
        inputs, labels = (prompt, reply) if t5 else (prompt + reply, prompt + reply)
        total += model(torch.tensor([inputs]), labels=torch.tensor([labels])).loss * len(reply)
    return math.exp(total / sum(len(reply) for _, reply in cases))


def unpacked(tensor: gguf.ReaderTensor) -> np.ndarray:
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def equal_tensors(path: Path) -> tuple[int, int]:
    """How many we unpack exactly as the `gguf` package does, and how many there are."""
    _, ours = open_gguf([path])
    theirs = gguf.GGUFReader(path).tensors
    return sum(np.array_equal(ours[t.name].floats(), unpacked(t)) for t in theirs), len(theirs)


@torch.no_grad()
def put_weights(model: Any, path: Path) -> None:
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    t5 = model.config.is_encoder_decoder
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.T5 if t5 else gguf.MODEL_ARCH.LLAMA, 99)
    for name, weight in model.named_parameters():
        data = unpacked(stored[names.get_name(name, try_suffixes=(".weight",)) or name])
        if "q_proj" in name or "k_proj" in name:
            data = data.reshape(-1, model.config.head_dim // 2, 2, data.shape[1]).swapaxes(1, 2)
        weight.copy_(torch.tensor(data.reshape(weight.shape)))


def peak_memory(*arguments: object) -> int:
    with launch(*STATEROOM, *arguments) as server:
        server.stream("The tide came in.", 16)
        return server.memory()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("english", type=Path)
    parser.add_argument("german", type=Path)
    parser.add_argument("source", help="the hub id from which the files were made")
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()
    english, german = (
        path.read_text("utf-8").splitlines() for path in (arguments.english, arguments.german)
    )

    folder = open_checkpoint(Source(arguments.source)).folder
    tokenizer = reference_tokenizer(folder)
    t5 = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    loader = transformers.AutoModelForSeq2SeqLM if t5 else transformers.AutoModelForCausalLM
    model = loader.from_pretrained(folder, dtype=torch.float32)
    cases = examples(tokenizer, english, german, t5)
    for level in (None, "q8", "q4"):
        perplexity = our_perplexity(
            open_checkpoint(Source(arguments.source, quantize=level)), cases
        )
        print(f"{arguments.source}, --quantize {level}: perplexity {perplexity:.3f}", flush=True)

    print("| File | Tensors equal | Same ids | Perplexity | transformers | Peak MB | File MB |")
    for path in arguments.files:
        equal, count = equal_tensors(path)
        put_weights(model, path)
        checkpoint, lines = open_checkpoint(Source(str(path))), english + german
        encode = checkpoint.tokenizer.tokenizer.encode
        alike = sum(encode(line).ids == tokenizer(line).input_ids for line in lines)
        ours, theirs = our_perplexity(checkpoint, cases), their_perplexity(model, cases)
        print(
            f"| {path.stem} | {equal} of {count} | {alike} of {len(lines)} "
            f"| {ours:.3f} ({ours / theirs - 1:+.2%}) | {theirs:.3f} "
            f"| {peak_memory(path) / 1e6:.0f} | {path.stat().st_size / 1e6:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
