"""Vocabularies as llama.cpp's converter writes them."""

import functools
import json

import numpy as np
import pytest
from gguf import TokenType
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from backends.checkpoint.gguf.header import read_header
from backends.checkpoint.gguf.tokenizer import gguf_tokenizer
from backends.checkpoint.hub.files import ModelFiles
from backends.protocol import LoadError
from gateway.vocabulary import Vocabulary
from tests.support.llama_cpp import llama_cpp_path
from tests.support.pieces import SPACED_TEXTS, train_madlad_like
from tests.support.templates import hub_folder

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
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


def recorded_metadata(name):
    return read_header(llama_cpp_path(f"models/ggml-vocab-{name}.gguf")).metadata


@functools.lru_cache(1)
def recorded_vocabulary(name):
    spec = gguf_tokenizer(recorded_metadata(name))
    return Vocabulary(spec.tokenizer, spec.named_tokens, ())


@pytest.mark.parametrize(
    "name",
    ["gpt-2", "llama-bpe", "llama-spm", "phi-3", "qwen2", "qwen35", "command-r", "deepseek-coder",
     "falcon", "mpt", "refact", "starcoder", "gemma-4"],
)  # fmt: skip
def test_real_vocabularies_give_the_ids_that_llama_cpp_recorded(name):
    vocabulary = recorded_vocabulary(name)
    separator = "\n__ggml_vocab_test__\n"
    inputs = llama_cpp_path(f"models/ggml-vocab-{name}.gguf.inp").read_bytes().decode()
    texts = inputs.removesuffix(separator).split(separator)
    recorded = llama_cpp_path(f"models/ggml-vocab-{name}.gguf.out").read_text().splitlines()
    assert len(recorded) > 40
    for text, line in zip(texts, recorded, strict=True):
        ids = [*map(int, line.split())]
        assert vocabulary.encode(text) == ids
        assert streamed_text(vocabulary, ids) == text


def test_gemma_4s_marks_are_special_tokens():
    vocabulary = recorded_vocabulary("gemma-4")
    marks = ["<|turn>", "<|channel>", "<channel|>", "<|tool_call>", '<|"|>', "<tool_call|>"]
    ids = [vocabulary.find(mark) for mark in ("<bos>", *marks)]
    assert vocabulary.encode("".join(marks), add_special_tokens=True) == ids
    assert all(map(vocabulary.is_special, ids))


def test_sentencepiece_puts_a_space_mark_after_a_special_token():
    vocabulary = recorded_vocabulary("phi-3")
    pieces = ["<|user|>", "▁Can", "<|end|>"]
    assert vocabulary.encode("<|user|>\nCan<|end|>") == [*map(vocabulary.find, pieces)]


def test_an_unknown_pre_tokenizer_is_refused():
    metadata = recorded_metadata("starcoder") | {"tokenizer.ggml.pre": "novel"}
    with pytest.raises(LoadError, match="pre-tokenizer, novel, is unknown; give --tokenizer-file"):
        gguf_tokenizer(metadata)


def one_byte_each(pre, **fields):
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet())
    types = np.full(len(tokens), TokenType.NORMAL)
    fields |= {"model": "gpt2", "pre": pre, "tokens": tokens, "token_type": types, "merges": []}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in fields.items()}
    return gguf_tokenizer({"general.architecture": "llama", **metadata}).tokenizer


@pytest.mark.parametrize(
    ("pre", "words", "adds_bos"),
    [
        ("gpt-4o", "camel|Case's| |123|45|./\n", False),
        ("tekken", "camel|Case|'s| |1|2|3|4|5|./\n", True),
        ("tekken-num3", "camel|Case|'s| |12|345|./\n", True),
        ("lfm2", "camelCase|'s| |123|45|./\n", True),
    ],
)
def test_the_pre_tokenizers_without_a_record_split_as_their_models_do(pre, words, adds_bos):
    tokenizer = one_byte_each(pre, bos_token_id=0)
    text = words.replace("|", "")
    parts = tokenizer.pre_tokenizer.pre_tokenize_str(text)
    assert [text[start:end] for _, (start, end) in parts] == words.split("|")
    assert tokenizer.encode("").ids == ([0] if adds_bos else [])


def test_accents_are_composed_if_the_file_says_so():
    tokenizer = one_byte_each("qwen35", **{"normalizer.nfc": True})
    assert tokenizer.encode("e\u0301").ids == tokenizer.encode("é").ids


@pytest.mark.parametrize("keeps_spaces", [True, False])
def test_a_t5_vocabulary_treats_white_space_as_sentencepiece_does(tmp_path, keeps_spaces):
    pieces = train_madlad_like(tmp_path / "spiece.model", keeps_spaces=keeps_spaces)
    ids = list(range(pieces.vocab_size()))
    types = [TokenType.CONTROL if pieces.is_control(id_) else TokenType.NORMAL for id_ in ids]
    vocabulary = gguf_vocabulary(
        "t5",
        model="t5",
        tokens=pieces.id_to_piece(ids),
        scores=np.array(pieces.get_score(ids)),
        token_type=np.array(types),
        remove_extra_whitespaces=not keeps_spaces,
        unknown_token_id=0,
        eos_token_id=2,
    )
    for text in SPACED_TEXTS:
        assert vocabulary.encode(text) == pieces.encode(text)


@pytest.mark.parametrize(
    ("name", "architecture", "pre"),
    [
        ("smollm2", "llama", "smollm"),
        ("smollm3", "smollm3", "smaug-bpe"),
        ("granite3", "granite", "refact"),
        ("granite4", "granite", "dbrx"),
    ],
)
def test_a_byte_level_vocabulary_gives_the_ids_of_the_real_tokenizer(name, architecture, pre):
    folder = ModelFiles(SMOLLM2).folder if name == "smollm2" else hub_folder(name)
    real = Tokenizer.from_file(str(folder / "tokenizer.json"))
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
