"""A model of each kind, with random weights, for benchmarks of the server itself."""

from pathlib import Path

import transformers

from tests.support.checkpoints import FAMILIES, save_checkpoint
from tests.support.siglip_models import save_smolvlm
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
