"""What `--quantize-cache q8` costs in perplexity, and saves in memory."""

import argparse
from pathlib import Path

from backends.cache.kinds import peak_bytes
from backends.checkpoint.checkpoint import Source
from backends.loader.load_backend import load_backend
from backends.loader.open_checkpoint import open_checkpoint
from backends.system.hardware import Hardware
from backends.system.resources import usable_cores
from bench.quantised import perplexity_of

WINDOW = 2048


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("english", type=Path)
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    print("| Model | Perplexity | With 8 bits | KB a token | With 8 bits |")
    for model in arguments.models:
        checkpoint = open_checkpoint(Source(model))
        ids = checkpoint.tokenizer.tokenizer.encode(arguments.english.read_text("utf-8")).ids
        starts = range(0, len(ids) - WINDOW + 1, WINDOW)
        cases = [(ids[at : at + 1], ids[at + 1 : at + WINDOW]) for at in starts]
        perplexities = []
        sizes = []
        for quantised_cache in (False, True):
            hardware = Hardware(usable_cores(), quantised_cache=quantised_cache)
            backend = load_backend(checkpoint, hardware)
            perplexities.append(perplexity_of(backend, cases))
            sizes.append(peak_bytes(backend.cache_kinds, WINDOW, WINDOW, WINDOW) / WINDOW / 1024)
        plain, rounded = perplexities
        print(
            f"| {Path(model).name} | {plain:.3f} | {rounded:.3f} ({rounded / plain - 1:+.2%}) "
            f"| {sizes[0]:.0f} | {sizes[1]:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
