import numpy as np

from backends.checkpoint.checkpoint import Source
from backends.loader.load_backend import load_backend
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import SamplingParams, Span
from backends.system.hardware import Hardware
from gateway.engine.kv_cache_allocator import run_pass
from tests.support.checkpoints import reference_logprobs, reference_model
from tests.support.contract import caches_of

TEXT = (
    "The ferry left at 6:40, ten minutes late. On deck, a man in a yellow coat counted gulls.\n\n"
    "def area(radius):\n    return 3.14159 * radius ** 2\n\nDie Fähre legt in Kiel an. "
) * 5


def test_smollm2_is_within_a_thousandth_of_transformers():
    checkpoint = open_checkpoint(Source("HuggingFaceTB/SmolLM2-135M-Instruct"))
    backend = load_backend(checkpoint, Hardware(threads=2))
    ids = checkpoint.tokenizer.tokenizer.encode(TEXT).ids
    row_params = [SamplingParams(forced=token, logprobs=20) for token in ids[1:]]
    (choices,) = run_pass(
        backend, [Span(caches_of(backend).new_cache(backend, ids), 0, ids[:-1], row_params)]
    )

    want = reference_logprobs(reference_model(checkpoint.folder), ids[:-1])
    errors = [
        abs(logprob - row[token])
        for choice, row in zip(choices, want, strict=True)
        for token, logprob in [(choice.token, choice.logprob), *choice.alternatives]
    ]
    print(f"largest error: {np.max(errors):.1e}")
    assert np.max(errors) < 1e-3
