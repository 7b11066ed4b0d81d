"""Seeded replies of real models on the CPU kernels, as `replies.json` recorded them.

A change that is not meant to alter arithmetic must not alter a bit of them. After one that is,
record them again with `python -m tests.released.test_recorded_replies`.
"""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from backends.cpu.target import Target
from tests.support.servers import serve_process

RECORDED = Path(__file__).with_name("replies.json")
MODELS = {
    "chat": ("HuggingFaceTB/SmolLM2-135M-Instruct", None),
    "chat-q4": ("HuggingFaceTB/SmolLM2-135M-Instruct", "q4"),
    "t5": ("google-t5/t5-small", None),
    "t5-q8": ("google-t5/t5-small", "q8"),
}
NOTES = (
    "translate English to German: " + "The ferry leaves at 6:40 and the shop opens at nine. " * 9
)
REQUESTS = {
    "sampled": {"prompt": "translate English to French: The door is open.", "top_p": 0.9},
    "two pages": {"prompt": NOTES, "temperature": 0.7, "n": 2},
    "penalised": {
        "prompt": NOTES + "It rains.",
        "repetition_penalty": 1.3,
        "frequency_penalty": 0.4,
        "logit_bias": {"30": 2},
    },
}


def processor():
    """The kernels and NumPy's exp choose their instructions by this."""
    return f"{Target.host().cpu}, NumPy {np.__version__}"


@contextmanager
def serving():
    lines = []
    for alias, (model, level) in MODELS.items():
        lines += ["[[models]]", f'model = "{model}"', f'alias = "{alias}"']
        if level:
            lines.append(f'quantize = "{level}"')
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.toml")
        config.write_text("\n".join(lines))
        with serve_process("--config", config, "--backend", "cpu") as client:
            yield client


def reply(client, model, request):
    """The tokens of all its choices, and their logprobs."""
    fields = {"temperature": 1, **REQUESTS[request]}
    answer = client.complete(model=model, seed=7, max_tokens=12, logprobs=0, **fields).json()
    scored = [choice["logprobs"] for choice in answer["choices"]]
    return {
        "tokens": [token for choice in scored for token in choice["tokens"]],
        "logprobs": [logprob for choice in scored for logprob in choice["token_logprobs"]],
    }


@pytest.fixture(scope="module")
def client():
    with serving() as client:
        yield client


@pytest.mark.parametrize("asked", REQUESTS)
@pytest.mark.parametrize("model", MODELS)
def test_a_seeded_reply_is_as_recorded(client, model, asked):
    recorded = json.loads(RECORDED.read_text())
    want = recorded["replies"][f"{model}, {asked}"]
    got = reply(client, model, asked)
    if recorded["processor"] == processor():
        assert got == want
    elif MODELS[model][1]:  # there, a last bit can change how an activation is rounded
        pytest.skip(f"quantised replies were recorded on {recorded['processor']}")
    else:
        assert got["tokens"] == want["tokens"]
        np.testing.assert_allclose(got["logprobs"], want["logprobs"], atol=1e-4)


if __name__ == "__main__":
    with serving() as server:
        replies = {f"{m}, {r}": reply(server, m, r) for m in MODELS for r in REQUESTS}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(r)}" for name, r in replies.items())
    RECORDED.write_text(f'{{"processor": "{processor()}", "replies": {{\n{lines}\n}}}}\n')
