"""Each family's tiny checkpoint, put through llama.cpp's own converter."""

import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from backends.models.registry import FAMILIES
from tests.support import run_converter
from tests.support.checkpoints import FAMILIES as TINY
from tests.support.checkpoints import SPECIALS, VOCABULARY, byte_tokenizer, save_checkpoint
from tests.support.contract import Feed, load, random_tokens
from tests.support.llama_cpp import llama_cpp_path
from tests.support.mtp import ReferenceHead, head_logprobs, load_with_head, random_head

TOKENS = random_tokens(150)
FUSED = ["--fuse-qkv", "--fuse-gate-up-exps"]
PLAIN = [
    "llama3", "qwen2", "qwen3", "phi4mini", "smollm3", "granite", "gemma3", "madlad", "qwen3-moe",
    "qwen3-vl", "qwen3-vl-moe", "qwen3.5", "qwen3.5-moe", "gemma4", "gemma4-moe", "gpt-oss",
    "ministral3", "lfm2", "lfm2-moe", "lfm3",
]  # fmt: skip
CONVERSIONS = {family: (family, []) for family in PLAIN} | {
    f"{family}-fused": (family, FUSED)
    for family in ("llama3", "qwen3.5-moe", "gemma4", "gemma4-moe", "ministral3", "lfm3")
}
# No published model has these settings otherwise, and the converter cannot write them.
EXPRESSIBLE = {"qwen2": {"use_sliding_window": False}, "lfm2": {"conv_bias": False}}


def save_as_published(folder, settings):
    """The converter goes by the published checkpoints, where ours and transformers' differ."""
    save_checkpoint(folder, settings)
    if "gemma" in settings["model_type"]:  # it cuts the embeddings to the tokenizer's size
        spare = [f"<|spare{index}|>" for index in range(VOCABULARY - 256 - len(SPECIALS))]
        byte_tokenizer(SPECIALS + spare).save(str(folder / "tokenizer.json"))
    tensors = {n: t for path in folder.glob("*.safetensors") for n, t in load_file(path).items()}
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    if "qwen3_5" in text["model_type"]:
        text["mtp_num_hidden_layers"] = 1
        tensors |= random_head(tensors)
    if "qwen3_vl_moe" in text["model_type"]:
        tensors |= {name: t.mT.contiguous() for name, t in tensors.items() if ".experts." in name}
    for path in folder.glob("model*"):
        path.unlink()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """A folder with a source folder and a GGUF file for each conversion."""
    root = tmp_path_factory.mktemp("converted")
    jobs = []
    for name, (family, flags) in CONVERSIONS.items():
        source = root / name
        save_as_published(source, TINY[family] | EXPRESSIBLE.get(family, {}))
        jobs.append([str(source), "--outtype", "f32", "--outfile", f"{source}.gguf", *flags])
    command = [sys.executable, "-P", run_converter.__file__, llama_cpp_path("."), json.dumps(jobs)]
    subprocess.run(command, check=True)
    return root


@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_converted_file_scores_as_its_source(converted, caplog, name):
    got = Feed(load(converted / f"{name}.gguf"), TOKENS).run()
    want = Feed(load(converted / name), TOKENS).run()
    np.testing.assert_allclose(got, want, atol=1e-4, rtol=0)
    assert not caplog.text


@pytest.mark.parametrize("name", [name for name in CONVERSIONS if "qwen3.5" in name])
def test_a_converted_mtp_head_scores_as_the_reference(converted, name):
    reference = ReferenceHead(converted / name)
    want, _ = reference.run(TOKENS[1:], reference.hidden_rows(TOKENS[:-1]))
    got = head_logprobs(*load_with_head(converted / f"{name}.gguf"), TOKENS)
    np.testing.assert_allclose(got, want, atol=2e-4, rtol=0)


def test_every_architecture_is_among_them(converted):
    files = [open_checkpoint(Source(str(path))) for path in converted.glob("*.gguf")]
    covered = {file.config["model_type"] for file in files}
    assert covered == {family.model_type for family in FAMILIES if family.gguf}
