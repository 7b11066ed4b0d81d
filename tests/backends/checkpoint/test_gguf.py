import numpy as np
import pytest

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import LoadError
from tests.support.checkpoints import END, TEMPLATE, reference_logprobs
from tests.support.contract import Feed, load, random_tokens
from tests.support.gguf_files import Type, candle_madlad, llama_cpp_file

TOKENS = random_tokens(130)


@pytest.mark.parametrize(
    ("family", "architecture"),
    [("llama", "llama"), ("llama3", "llama"), ("qwen3", "qwen3"), ("phi4mini", "phi3"),
     ("smollm3", "smollm3"), ("granite", "granite"), ("gemma3", "gemma3"), ("t5", "t5"),
     ("madlad", "t5")],
)  # fmt: skip
def test_a_llama_cpp_file_equals_its_source(tiny, tmp_path, family, architecture):
    path = llama_cpp_file(tiny(family), tmp_path / "model.gguf", architecture)
    for tokens in (TOKENS, TOKENS[:50]):
        np.testing.assert_allclose(
            Feed(load(path), tokens).run(), Feed(load(tiny(family)), tokens).run(), atol=2e-4
        )


def test_the_tokenizer_and_template_come_from_inside_the_file(tiny, tmp_path):
    checkpoint = open_checkpoint(
        Source(str(llama_cpp_file(tiny("llama"), tmp_path / "a.b.gguf", "llama")))
    )
    assert checkpoint.tokenizer.tokenizer.encode("azq<|end|>").ids == [97, 259, END]
    assert (checkpoint.name, checkpoint.tokenizer.chat_template) == ("a.b", TEMPLATE)


def test_a_split_file_is_read_whole(tiny, tmp_path):
    llama_cpp_file(tiny("qwen3"), tmp_path / "m.gguf", "qwen3", split_max_tensors=10)
    split = load(tmp_path / "m-00001-of-00003.gguf")
    np.testing.assert_allclose(
        Feed(split, TOKENS).run(), Feed(load(tiny("qwen3")), TOKENS).run(), atol=2e-4
    )


def test_a_candle_file_takes_its_config_and_tokenizer_from_beside_it_or_from_flags(tiny, tmp_path):
    reference = candle_madlad(tiny("madlad"), tmp_path)
    feed = Feed(load(tmp_path, weight_file="model-q4k.gguf"), TOKENS)
    got, want = feed.run(), reference_logprobs(reference, feed.tokens, TOKENS)
    assert np.abs(got - want).mean() < want.std() / 30  # activations are rounded to 8 bits

    (tmp_path / "elsewhere").mkdir()
    moved = (tmp_path / "model-q4k.gguf").rename(tmp_path / "elsewhere/model.gguf")
    with pytest.raises(LoadError, match="give --config-file"):
        load(moved)
    files = {"config_file": str(tmp_path / "config.json")}
    with pytest.raises(LoadError, match="give --tokenizer-file"):
        load(moved, **files)
    files["tokenizer_file"] = str(tiny("madlad") / "spiece.model")
    np.testing.assert_array_equal(Feed(load(moved, **files), TOKENS).run(), got)


@pytest.mark.parametrize(("kind", "file"), [("Q2_K", "model-q2k.gguf"), ("Q3_K", "model-q3k.gguf")])
def test_candles_smallest_files_stay_packed(tiny, tmp_path, kind, file):
    reference = candle_madlad(tiny("madlad"), tmp_path, Type[kind])
    feed = Feed(load(tmp_path, weight_file=file), TOKENS)
    got, want = feed.run(), reference_logprobs(reference, feed.tokens, TOKENS)
    assert feed.backend.info.precision == kind.lower()
    assert np.abs(got - want).mean() < want.std() / 30  # activations are rounded to 8 bits


def test_a_folder_of_gguf_files_names_them(tiny, tmp_path):
    llama_cpp_file(tiny("llama"), tmp_path / "only.gguf", "llama")
    with pytest.raises(LoadError, match=r"--weight-file: only\.gguf"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a GGUF file"),
        (lambda data: b"<html>" + data, "not a GGUF file"),
        (lambda data: data[:4] + b"\7" + data[5:], "version 7"),
        (lambda data: data[:6], "truncated or damaged"),
        (lambda data: data[:900], "truncated or damaged"),
        (lambda data: data[:-100], "is truncated: it ends inside"),
        (lambda data: data.replace(b"llama", b"gemma"), "gemma model are not supported"),
    ],
)
def test_a_truncated_or_foreign_file_is_refused_by_its_fault(tiny, tmp_path, damage, message):
    path = llama_cpp_file(tiny("llama"), tmp_path / "model.gguf", "llama")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(LoadError, match=message):
        load(path)
