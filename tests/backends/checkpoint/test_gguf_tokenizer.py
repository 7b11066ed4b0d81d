"""Vocabularies as llama.cpp's converter writes them for SmolLM3, Granite and Gemma 3."""

import json

import numpy as np
import pytest
from gguf import TokenType
from tokenizers import Tokenizer, decoders, models, normalizers

from backends.checkpoint.gguf.tokenizer import gguf_tokenizer
from gateway.vocabulary import Vocabulary
from tests.support.templates import real_tokenizer

TEXTS = [
    "Hello, world! It's 1234567 o'CLOCK.\n\n",
    "def f(x):\r\n    return  1 \t+ x²  ",
    "nhiều việc Äpfel 你好 🦊 4 ½",
    '<think>\n\n</think>\n<tool_call>\n{"a": 1}\n</tool_call><|im_end|>',
    "<|tool_call|>[]<|end_of_text|>",
]


def gguf_vocabulary(architecture, **fields):
    metadata = {f"tokenizer.ggml.{key}": value for key, value in fields.items()}
    spec = gguf_tokenizer({"general.architecture": architecture, **metadata})
    return Vocabulary(spec.tokenizer, spec.named_tokens, ())


def streamed_text(vocabulary, ids):
    pieces = [vocabulary.piece(token, first=index == 0) for index, token in enumerate(ids)]
    return b"".join(pieces).decode()


@pytest.mark.parametrize(
    ("name", "architecture", "pre"),
    [
        ("smollm3", "smollm3", "smaug-bpe"),
        ("granite3", "granite", "refact"),
        ("granite4", "granite", "dbrx"),
    ],
)
def test_a_byte_level_vocabulary_gives_the_ids_of_the_real_tokenizer(name, architecture, pre):
    real = real_tokenizer(name).tokenizer
    ids = real.get_vocab()
    types = np.full(len(ids), TokenType.NORMAL)
    for token, added in real.get_added_tokens_decoder().items():
        types[token] = TokenType.CONTROL if added.special else TokenType.USER_DEFINED
    vocabulary = gguf_vocabulary(
        architecture,
        model="gpt2",
        pre=pre,
        tokens=sorted(ids, key=ids.get),
        token_type=types,
        merges=[" ".join(pair) for pair in json.loads(real.to_str())["model"]["merges"]],
        bos_token_id=min(real.get_added_tokens_decoder()),
    )
    for text in TEXTS:
        want = real.encode(text).ids
        assert vocabulary.encode(text, add_special_tokens=True) == want
        assert streamed_text(vocabulary, want) == text


def gemma_like(turn_type=TokenType.CONTROL):
    """The converter writes runs of spaces with real spaces, and other pieces with space marks."""
    groups = [
        (TokenType.CONTROL, ["<pad>", "<eos>", "<bos>", "<unk>"]),
        (turn_type, ["<start_of_turn>", "<end_of_turn>"]),
        (TokenType.USER_DEFINED, ["\n", "\n\n", "  ", "   ", "<td>"]),
        (TokenType.BYTE, [f"<0x{byte:02X}>" for byte in range(256)]),
        (TokenType.NORMAL, ["▁a", "os", "<e", "os>", "▁", "a", "e", "o", "s", "<", ">"]),
    ]
    tokens = [token for _, group in groups for token in group]
    return gguf_vocabulary(
        "gemma3",
        model="llama",
        tokens=tokens,
        token_type=np.array([kind for kind, group in groups for _ in group]),
        scores=-np.arange(len(tokens), dtype=np.float32),
        add_space_prefix=False,
        bos_token_id=2,
        eos_token_id=1,
    )


@pytest.mark.parametrize(
    "pieces",
    [
        ["a", "▁a"],
        ["▁a"],
        ["a", "\n\n", "\n", "   ", "a"],
        ["   ", "▁a"],
        ["<start_of_turn>", "a", "<td>", "▁a", "<end_of_turn>", "\n"],
    ],
)
def test_gemma_adds_no_space_and_keeps_its_white_space_and_html_pieces(pieces):
    vocabulary = gemma_like()
    text = "".join(pieces).replace("▁", " ")
    ids = [vocabulary.find(piece) for piece in pieces]
    assert vocabulary.encode(text, add_special_tokens=True) == [vocabulary.find("<bos>"), *ids]
    assert streamed_text(vocabulary, ids) == text


@pytest.mark.parametrize("turn_type", [TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.NORMAL])
@pytest.mark.parametrize("text", ["<end_of_turn>", "<eos>"])
def test_only_the_template_can_end_gemmas_turn(turn_type, text):
    vocabulary = gemma_like(turn_type)
    assert vocabulary.encode(text) == [vocabulary.find(text)]
    plain = vocabulary.encode_plain(text)
    assert not any(vocabulary.is_special(token) for token in plain)
    assert streamed_text(vocabulary, plain) == text


def test_an_added_run_of_space_marks_is_streamed_as_spaces():
    """That is how Gemma's own tokenizer.json has them."""
    tokenizer = Tokenizer(models.BPE({"▁▁": 0, "▁": 1, "a": 2}, [("▁", "▁")]))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Replace("▁", " ")
    tokenizer.add_tokens(["▁▁"])
    assert streamed_text(Vocabulary(tokenizer, {}, ()), [2, 0, 2]) == "a  a"
