"""Memory and speed at the real size of Phi-4-mini and MADLAD-7B, with random weights.

It needs 14 GB of disk in the folder that it is given, and 9 GB of memory.
"""

import argparse
import json
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from safetensors.torch import save_file

from backends.checkpoint.hub.files import ModelFiles
from bench.servers import STATEROOM, launch

PHI = transformers.Phi3Config(
    vocab_size=200_064,
    num_attention_heads=24,
    num_key_value_heads=8,
    tie_word_embeddings=True,
    max_position_embeddings=131_072,
    rope_parameters={
        "rope_type": "longrope",
        "partial_rotary_factor": 0.75,
        "short_factor": [1.0] * 48,
        "long_factor": [1.08**pair for pair in range(48)],
    },
)
MADLAD = {
    "model_type": "t5",
    "vocab_size": 256_000,
    "num_layers": 48,
    "d_model": 2048,
    "d_ff": 8192,
    "d_kv": 128,
    "num_heads": 16,
    "feed_forward_proj": "gated-gelu",
    "tie_word_embeddings": False,
}


def shapes(loader: Any, config: transformers.PreTrainedConfig) -> Iterator[tuple[str, torch.Size]]:
    with torch.device("meta"):
        return ((name, p.shape) for name, p in loader.from_config(config).named_parameters())


def write_phi(folder: Path) -> list[object]:
    PHI.save_pretrained(folder)
    index = {}
    for number, (name, shape) in enumerate(shapes(transformers.AutoModelForCausalLM, PHI)):
        weight = torch.empty(shape, dtype=torch.bfloat16)
        index[name] = f"model-{number}.safetensors"
        save_file({name: weight.uniform_(-0.03, 0.03) + (len(shape) == 1)}, folder / index[name])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    shutil.copy(ModelFiles("openai-community/gpt2").folder / "tokenizer.json", folder)
    return [folder, "--context-length", 8192]


def write_madlad(folder: Path) -> list[object]:
    """In candle's dialect. All matrices are views of one run of random Q4_K blocks."""
    blocks = np.random.default_rng(0).integers(0, 256, (256_000 * 8, 144), np.uint8)
    blocks[:, :4] = np.array([5e-5, 3.7e-4], np.float16).view(np.uint8)
    writer = gguf.GGUFWriter(folder / "model-q4k.gguf", "")
    writer.kv_data[0].clear()
    named = shapes(transformers.AutoModelForSeq2SeqLM, transformers.T5Config(**MADLAD))
    for name, shape in [*named, ("lm_head.weight", (256_000, 2048))]:
        if len(shape) == 2 and shape[1] % 256 == 0:
            data = blocks[: shape[0] * shape[1] // 256].reshape(shape[0], -1)
            writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType.Q4_K)
        else:
            writer.add_tensor(name, np.ones(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    (folder / "config.json").write_text(json.dumps(MADLAD))
    shutil.copy(ModelFiles("google-t5/t5-small").folder / "spiece.model", folder)
    return [folder, "--weight-file", "model-q4k.gguf"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    print("| Shape | Files, GB | Peak RSS, GB | Load, s | 64-token prompt, s | Tokens a second |")
    for name, write in (("Phi-4-mini, bfloat16", write_phi), ("MADLAD-7B, Q4_K", write_madlad)):
        folder = root / write.__name__
        folder.mkdir(parents=True)
        arguments = write(folder)
        size, began = sum(path.stat().st_size for path in folder.iterdir()), time.perf_counter()
        with launch(*STATEROOM, *arguments) as server:
            loading = time.perf_counter() - began
            stream = server.stream(list(range(100, 164)), 24, logprobs=0)
            print(
                f"| {name} | {size / 1e9:.2f} | {server.memory() / 1e9:.2f} | {loading:.0f} "
                f"| {stream.first_token_seconds:.1f} | {stream.decode_rate:.1f} |",
                flush=True,
            )
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
