"""Run as a process: `workload INPUT OUTPUT` runs the kernels that this processor chooses.

Both files are pickles. It judges nothing, and imports only what the emulated Python has.
"""

import pickle
import sys
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from unittest.mock import patch

import numpy as np

from backends.checkpoint.tensors import Tensor, Tensors
from backends.cpu.device import CpuDevice
from backends.cpu.object_code import _object_code
from backends.cpu.target import Target
from backends.models.encoder import EncoderSpec
from backends.models.registry import family_config, find_family
from backends.models.runner import Runner
from backends.models.weights import Weights
from backends.ops.protocol import Segment, erase_device_types
from backends.protocol import SamplingParams, Span
from gateway.engine.kv_cache_allocator import KvCacheAllocator, run_pass
from gateway.engine.limits import EngineLimits

CUTS = [1, 3, 6, 10, 15]  # the pieces have every count of rows that a tile can leave over


@dataclass(frozen=True)
class Product:
    weights: Tensor
    x: np.ndarray
    has_outliers: bool = False


@dataclass(frozen=True)
class Model:
    config: dict
    tensors: Tensors
    prompts: list[list[int]]


@dataclass(frozen=True)
class Encoder:
    """One layer, whose result is clamped."""

    spec: EncoderSpec
    tensors: Tensors
    texts: list[np.ndarray]
    bound: float


def run_product(device, product):
    matrix = device.matrix([product.weights], has_outliers=product.has_outliers)

    def linear(ops, rows):
        return ops.linear(rows, matrix)

    with device.step() as step:
        pieces = [step.run(linear, rows) for rows in np.split(product.x, CUTS)]
        return {"whole": step.run(linear, product.x), "in pieces": np.concatenate(pieces)}


def run_encoder(encoder):
    alone = [encoded(encoder, [text], threads=1) for text in encoder.texts]
    return {"alone": np.concatenate(alone), "batched": encoded(encoder, encoder.texts, threads=3)}


def encoded(encoder, texts, threads):
    device = CpuDevice(threads)
    layer = encoder.spec.load_layer(Weights(device, encoder.tensors), "layer")

    def stage(ops, x):
        return ops.clamp(layer(ops, x), -encoder.bound, encoder.bound)

    segments = [Segment.of_encoder(len(text)) for text in texts]
    with device.step() as step:
        return step.run(stage, np.concatenate(texts), segments)


def run_model(model):
    one_thread = load(model, threads=1)
    three_threads = load(model, threads=3)
    alone = [logits(one_thread, [prompt], cuts=[]) for prompt in model.prompts]
    return {
        "alone": np.concatenate(alone),
        "batched": logits(three_threads, model.prompts, CUTS),
    }


def load(model, threads):
    device = CpuDevice(threads, cache_type="float16" if model.tensors.quantised else "float32")
    family = find_family(model.config)
    config = family_config(family, model.config)
    return Runner(erase_device_types(device), family, config, model.tensors)


def logits(runner, prompts, cuts):
    """The rows of all prompts, one after another. Each pass takes a piece of every prompt."""
    allocator = KvCacheAllocator(EngineLimits(2**28))
    spans = [cut_into_spans(runner, allocator, prompt, cuts) for prompt in prompts]
    rows = [[] for _ in prompts]
    # Logprobs would pass through NumPy's exp, whose last bit depends on the processor.
    with patch("backends.cpu.sampler.choose", lambda row, params: row):
        for batch in zip(*spans, strict=True):
            for prompt_rows, new_rows in zip(rows, run_pass(runner, batch), strict=True):
                prompt_rows += new_rows
    return np.concatenate(rows)


def cut_into_spans(runner, allocator, prompt, cuts):
    """An encoder-decoder gets the prompt both as its source and as its reply."""
    cache = allocator.new_cache(runner, prompt)
    spans = []
    for start, end in zip_longest([0, *cuts], cuts):
        piece = prompt[start:end]
        spans.append(Span(cache, start, piece, [SamplingParams()] * len(piece)))
    return spans


def run(products, models, encoders):
    target = Target.host()
    device = CpuDevice(threads=2)
    return {
        "tile": target.byte_products,
        "object code": _object_code(target),
        "products": {name: run_product(device, product) for name, product in products.items()},
        "models": {name: run_model(model) for name, model in models.items()},
        "encoders": {name: run_encoder(encoder) for name, encoder in encoders.items()},
    }


if __name__ == "__main__":
    results = run(*pickle.loads(Path(sys.argv[1]).read_bytes()))
    Path(sys.argv[2]).write_bytes(pickle.dumps(results))
