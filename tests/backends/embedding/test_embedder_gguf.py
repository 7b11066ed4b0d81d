"""Embedders' GGUF files, as llama.cpp's own converter writes them."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.gguf.tokenizer import gguf_tokenizer
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import LoadError
from tests.support import run_converter
from tests.support.checkpoints import SPECIALS, VOCABULARY, byte_tokenizer
from tests.support.llama_cpp import llama_cpp_path
from tests.support.tiny_embedders import TEXTS, cosines, embed, inputs_for, open_embedder

# It knows a WordPiece vocabulary by its hash, so BERT must be a real one.
REAL = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "ms-marco": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
TINY = ["xlm-roberta", "xlm-roberta-reranker", "qwen3", "gemma"]
ARCHITECTURES = {"qwen3": "Qwen3ForCausalLM"}  # as published, though its weights have no head
ODD_TEXTS = [*TEXTS, "Crème BRÛLÉE  costs $4.50!", "東京 is ##big\tand\nunaffable 🙂"]


@pytest.fixture(scope="module")
def converted(tiny_embedder, tmp_path_factory):
    """A folder with a source folder and a GGUF file for each name."""
    root = tmp_path_factory.mktemp("converted")
    for name, model in REAL.items():
        folder = open_checkpoint(Source(model)).folder
        (root / name).symlink_to(folder)
    for name in TINY:
        shutil.copytree(tiny_embedder(name), root / name)
        config = json.loads((root / name / "config.json").read_text())
        config["architectures"] = [ARCHITECTURES.get(name, config["architectures"][0])]
        (root / name / "config.json").write_text(json.dumps(config))
    # It cuts Gemma's embeddings to the tokenizer's size.
    spare = [f"<|spare{index}|>" for index in range(VOCABULARY - 256 - len(SPECIALS))]
    byte_tokenizer(SPECIALS + spare).save(str(root / "gemma/tokenizer.json"))

    def job(name, target, *flags):
        return [str(root / name), "--outfile", str(root / f"{target}.gguf"), "--outtype", *flags]

    dense = "--sentence-transformers-dense-modules"
    jobs = [job(name, name, "f32", dense) for name in [*REAL, *TINY]]
    jobs += [job("minilm", "minilm-q8", "q8_0", "--fuse-qkv"), job("gemma", "gemma-bare", "f32")]
    command = [sys.executable, "-P", run_converter.__file__, llama_cpp_path("."), json.dumps(jobs)]
    subprocess.run(command, check=True)
    return root


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["minilm", *TINY])
def test_a_converted_file_gives_what_its_source_gives(converted, caplog, name):
    source, theirs = open_embedder(converted / name)
    file, ours = open_embedder(converted / f"{name}.gguf")
    assert file.kind == source.kind
    inputs = inputs_for(source)
    np.testing.assert_allclose(embed(ours, inputs), embed(theirs, inputs), atol=1e-5)
    assert not caplog.text


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["minilm", "xlm-roberta"])
def test_a_converted_tokenizer_splits_texts_and_pairs_as_its_source(converted, name):
    theirs = open_checkpoint(Source(str(converted / name))).tokenizer.tokenizer
    ours = open_checkpoint(Source(str(converted / f"{name}.gguf"))).tokenizer.tokenizer
    for text in ODD_TEXTS:
        assert ours.encode(text).ids == theirs.encode(text).ids
        assert ours.encode("why", text).ids == theirs.encode("why", text).ids
        assert ours.encode("why", text).type_ids == theirs.encode("why", text).type_ids


@pytest.mark.exhaustive
def test_a_quantised_file_with_fused_projections_keeps_the_vectors(converted):
    source, theirs = open_embedder(converted / "minilm")
    _, ours = open_embedder(converted / "minilm-q8.gguf")
    inputs = inputs_for(source)
    assert cosines(embed(ours, inputs), embed(theirs, inputs)).min() > 0.999


@pytest.mark.exhaustive
def test_what_the_converter_leaves_out_is_not_lost_in_silence(converted, caplog):
    open_embedder(converted / "gemma-bare.gguf")
    assert "lacks EmbeddingGemma's Dense modules" in caplog.text
    with pytest.raises(LoadError, match="lacks the pooler"):
        open_embedder(converted / "ms-marco.gguf")


@pytest.mark.parametrize(("word", "first"), [("▁Paris", 5), ("▁london", 4)])
def test_an_old_word_piece_file_is_cased_only_if_its_vocabulary_is(word, first):
    fields = {
        "model": "bert",
        "tokens": ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "▁paris", word, "ian"],
        "token_type": np.array([3, 3, 3, 3, 1, 1, 1]),
        "unknown_token_id": 1,
        "cls_token_id": 2,
        "seperator_token_id": 3,
    }
    metadata = {f"tokenizer.ggml.{key}": value for key, value in fields.items()}
    tokenizer = gguf_tokenizer(metadata | {"general.architecture": "bert"}).tokenizer
    pair = tokenizer.encode("Parisian", "ian")
    assert pair.ids == [2, first, 6, 3, 1, 3]
    assert pair.type_ids == [0, 0, 0, 0, 1, 1]
