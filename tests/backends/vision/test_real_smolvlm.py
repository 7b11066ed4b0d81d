import numpy as np
import pytest

from tests.support.siglip_models import processor_of
from tests.support.vision import Seer, drawn_picture, reference_reading

TEXT = "<|im_start|>User:<image>What is this?<end_of_utterance>\nAssistant: Some coloured shapes."
PICTURE = drawn_picture(640, 480)


@pytest.mark.parametrize(
    "is_split", [False, pytest.param(True, marks=pytest.mark.exhaustive)], ids=["one tile", "tiles"]
)
def test_smolvlm_is_within_a_thousandth_of_transformers(is_split):
    seer = Seer("HuggingFaceTB/SmolVLM-256M-Instruct")
    folder = seer.checkpoint.folder
    processor = processor_of(folder, "idefics3")
    want_tokens, want = reference_reading(
        folder, processor, TEXT, [PICTURE], do_image_splitting=is_split
    )
    tokens, choices = seer.choices(TEXT, [PICTURE], 20, chunk=256, low_detail=not is_split)
    assert tokens == want_tokens
    errors = [
        abs(logprob - row[token])
        for choice, row in zip(choices, want, strict=True)
        for token, logprob in choice.alternatives
    ]
    print(f"largest error over {len(tokens)} tokens: {np.max(errors):.1e}")
    assert np.max(errors) < 1e-3
