"""A model of each kind, with random weights, for benchmarks of the server itself."""

import shutil
from pathlib import Path

import transformers

from tests.support.checkpoints import FAMILIES, decoder, random_model, save_checkpoint
from tests.support.siglip_models import save_smolvlm
from tests.support.templates import hub_folder
from tests.support.tiny_embedders import save_embedder


def save_tiny_models(folder: Path) -> list[Path]:
    """Each is served under its folder's name. The first sees pictures."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folders = [folder / name for name in ("seer", "t5", "embedder", "reranker", "visitor")]
    for each in folders:
        each.mkdir()
    seer, t5, embedder, reranker, visitor = folders
    save_smolvlm(seer)
    save_checkpoint(t5, FAMILIES["t5"])
    save_embedder(embedder, "bert")
    save_embedder(reranker, "bert-reranker")
    save_checkpoint(visitor, FAMILIES["phi4mini"])
    return folders


def save_long_reader(folder: Path) -> Path:
    """It has a real tokenizer and template. Its attention has a window, so its time is linear."""
    folder.mkdir()
    sizes = {"vocab_size": 128_256, "hidden_size": 32, "intermediate_size": 32}
    ids = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 128_012)
    length = {"num_hidden_layers": 1, "sliding_window": 32, "max_position_embeddings": 2**17}
    random_model(decoder("mistral", **sizes, **ids, **length)).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(hub_folder("smollm3") / name, folder)
    return folder
