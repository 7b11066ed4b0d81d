"""The folder in which transformers is to look for a checkpoint's weights."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from safetensors import safe_open

from backends.checkpoint.hub.folder import WEIGHT_INDEX, indexed_shards
from backends.checkpoint.hub.weight_names import WEIGHTS


@contextmanager
def weight_folder(weight_files: Sequence[Path]) -> Iterator[Path]:
    """Their own, unless its index is stale: then one of links, with a true index."""
    folder = weight_files[0].parent
    names = sorted(path.name for path in weight_files)
    is_sharded = all(path.match("model-*-of-*.safetensors") for path in weight_files)
    if not is_sharded or indexed_shards(folder / WEIGHT_INDEX) == names:
        yield folder
        return

    shard_of: dict[str, str] = {}
    for path in weight_files:
        with safe_open(path, "numpy") as shard:
            shard_of |= dict.fromkeys(shard.keys(), path.name)
    with tempfile.TemporaryDirectory() as staged:
        for path in folder.iterdir():
            if path.name not in (WEIGHT_INDEX, WEIGHTS):
                Path(staged, path.name).symlink_to(path)
        Path(staged, WEIGHT_INDEX).write_text(json.dumps({"metadata": {}, "weight_map": shard_of}))
        yield Path(staged)
