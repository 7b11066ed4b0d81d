import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.hub.files import ModelFiles
from backends.loader.open_checkpoint import open_checkpoint
from gateway.catalog.catalog import load_catalog
from gateway.catalog.embedding_config import embedding_config
from gateway.settings import ModelSettings, Settings
from tests.support.servers import serve_catalog

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
GEMMA_QUERY = "task: search result | query: "


@pytest.fixture(scope="module")
def configured():
    checkpoint = open_checkpoint(Source(MODEL))

    def configure(file="model.safetensors", config=None, stated=None, **settings):
        changed = replace(
            checkpoint,
            weight_files=[checkpoint.folder / file],
            config=checkpoint.config | (config or {}),
            sentence_config=stated or {},
        )
        return embedding_config(changed, ModelSettings(**settings), 384)

    return configure


@pytest.mark.parametrize(
    ("given", "sizes"),
    [
        ({}, []),
        ({"matryoshka": True}, range(1, 384)),
        ({"config": {"is_matryoshka": True}}, range(1, 384)),
        ({"config": {"is_matryoshka": True, "matryoshka_dimensions": [384, 64, 32]}}, [32, 64]),
        ({"stated": {"truncate_dim": 96}}, [96]),
        ({"file": "Qwen3-Embedding-0.6B-Q8_0.gguf"}, range(32, 384)),
        ({"file": "embeddinggemma-300M-Q8_0.gguf"}, [128, 256]),
        ({"stated": {"prompts": {"query": GEMMA_QUERY}}}, [128, 256]),
    ],
)
def test_short_vectors_are_offered_only_where_the_model_was_trained_for_them(
    configured, given, sizes
):
    assert configured(**given).short_dimensions == sizes


def test_prompts_come_from_settings_then_files_then_the_family(configured):
    gguf = "embeddinggemma-300M-Q8_0.gguf"
    stated = {"prompts": {"query": "own: "}, "default_prompt_name": "query"}
    assert configured(gguf).prompts["query"] == GEMMA_QUERY
    assert configured(gguf, stated=stated).default_prompt == "own: "
    given = configured(gguf, stated=stated, query_prompt="q: ", document_prompt="p: ")
    assert given.prompts == {"query": "q: ", "document": "p: "}


def test_an_unpooled_prompt_and_a_short_vector_match_sentence_transformers(tmp_path):
    folder = tmp_path / "model"
    shutil.copytree(ModelFiles(MODEL).folder, folder)
    for name, more in {
        "config_sentence_transformers.json": {"prompts": {"query": "Find a text about: "}},
        "1_Pooling/config.json": {"include_prompt": False},
    }.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | more))
    texts = ["ferries", "The bridge is closed."]
    wanted = SentenceTransformer(str(folder), device="cpu").encode_query(
        texts, truncate_dim=64, normalize_embeddings=True
    )
    catalog = load_catalog([str(folder)], Settings(backend="cpu", matryoshka=True))
    with serve_catalog(catalog) as client:
        body = {"input": texts, "input_type": "search_query", "dimensions": 64}
        reply = client.post("/v1/embeddings", json=body).json()
    np.testing.assert_allclose([item["embedding"] for item in reply["data"]], wanted, atol=1e-4)
