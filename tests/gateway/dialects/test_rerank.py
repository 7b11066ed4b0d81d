import threading
from dataclasses import replace

import numpy as np
import pytest
from sentence_transformers import CrossEncoder

from backends.checkpoint.hub.files import ModelFiles
from gateway.catalog.catalog import load_catalog
from gateway.cli.check.command import check_url
from gateway.settings import Settings
from tests.support.embedders import RecordingEmbedder, recording_model, take_texts
from tests.support.scripted import scripted_model
from tests.support.servers import refusal, serve_catalog, serve_models, wait_until

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DOCUMENTS = ["bb", "dddd", "a", "cc"]  # the made-up model prefers long ones


@pytest.fixture(scope="module")
def client():
    reranker = recording_model("rerank")
    with serve_models(
        scripted_model(), recording_model(), reranker, max_body_size="16MiB"
    ) as client:
        client.reranker = reranker
        yield client


def rerank(client, path="/v1/rerank", **fields):
    return client.post(path, json={"query": "q", "documents": DOCUMENTS, **fields})


def test_scores_match_the_cross_encoder():
    query = "How many people live in Berlin?"
    documents = ["Berlin has 3.5 million people.", " Äpfel 🍐\n", "", "Berlin is big. " * 140]
    peer = CrossEncoder(str(ModelFiles(RERANKER).folder), device="cpu")
    wanted = [peer.predict([(query, document)])[0] for document in documents]
    with serve_catalog(load_catalog([RERANKER], Settings(backend="cpu"))) as client:
        reply = rerank(client, query=query, documents=documents, truncate=True).json()
    order = [result["index"] for result in reply["results"]]
    assert order == np.argsort(wanted)[::-1].tolist()
    scores = [result["relevance_score"] for result in reply["results"]]
    np.testing.assert_allclose(scores, np.take(wanted, order), atol=1e-3)
    assert reply["truncated"] == [3]


@pytest.mark.parametrize(
    "path", ["/v1/rerank", "/rerank", "/v2/rerank", "/v1/reranking", "/reranking"]
)
def test_results_come_best_first_with_ties_in_order(client, path):
    reply = rerank(client, path).json()
    assert reply["results"] == [
        {"index": index, "relevance_score": 4 + len(DOCUMENTS[index])} for index in (1, 0, 3, 2)
    ]
    assert reply["model"] == "acme/rerank"
    assert reply["usage"] == {"prompt_tokens": 25, "total_tokens": 25}
    assert "warnings" not in reply


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({"top_n": 2}, 2),
        ({"top_k": 1}, 1),
        ({"top_n": 9}, 4),
        ({"top_n": 0}, 4),
        ({"model": "reranker", "top_n": 4}, 4),  # Open WebUI
        ({"model": "rerank-v3.5", "top_n": 3, "max_tokens_per_doc": 4000}, 3),  # LangChain
        ({"rank_fields": None, "return_documents": True, "max_chunks_per_doc": None}, 4),  # LiteLLM
    ],
)
def test_top_n_keeps_the_best(client, fields, count):
    results = rerank(client, **fields).json()["results"]
    assert [result["index"] for result in results] == [1, 0, 3, 2][:count]


def test_documents_come_back_as_objects_when_asked(client):
    documents = ["a", {"text": "bb", "id": 7}]
    results = rerank(client, documents=documents, return_documents=True).json()["results"]
    assert [result["document"] for result in results] == [{"text": "bb", "id": 7}, {"text": "a"}]


@pytest.mark.parametrize(
    ("fields", "read"),
    [
        ({"truncate": True}, "x" * 28),
        ({"truncate": "START"}, "x" * 27 + "y"),
        ({"max_tokens_per_doc": 3}, "xxx"),
        ({"max_tokens_per_doc": 3, "truncate": False}, "xxx"),
        ({"max_tokens_per_doc": 4000}, "x" * 28),
    ],
)
def test_a_cut_is_reported_even_if_its_document_is_not_among_the_results(client, fields, read):
    take_texts(client.reranker)
    fields = {"documents": ["abc", "x" * 40 + "y"], "top_n": 1} | fields
    reply = rerank(client, **fields).json()
    assert take_texts(client.reranker) == ["(q|abc)", f"(q|{read})"]
    assert reply["truncated"] == [1]
    assert "documents[1]" in reply["warnings"][0]


@pytest.mark.parametrize("limit", ["max_tokens_per_doc", "truncate_prompt_tokens"])
def test_a_cut_names_the_requests_own_limit(client, limit):
    (warning,) = rerank(client, documents=["x" * 20], **{limit: 9}).json()["warnings"]
    assert f"{limit} allows 9" in warning


def test_an_unknown_field_is_a_warning(client):
    assert "'topn'" in rerank(client, topn=1).json()["warnings"][0]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"documents": ["a", "x" * 29]}, "documents[1], with the query, has 33 tokens"),
        ({"query": "x" * 40}, "query has 43 tokens"),
        ({"query": " "}, "query has no text"),
        ({"documents": []}, "documents"),
        ({"documents": ["a", 5]}, "documents[1]"),
        ({"documents": [{"title": "a"}]}, "documents[0].text"),
        ({"documents": [{"text": "a", "image": "AAAA"}]}, "only text"),
        ({"documents": ["a"] * 2049}, "--max-batch"),
        ({"query": "x" * 9000, "documents": ["a"] * 2000}, "--max-body-size"),
        ({"top_n": -1}, "top_n"),
        ({"rank_fields": ["title"]}, "rank_fields"),
        ({"max_chunks_per_doc": 3}, "not split"),
        ({"raw_scores": True}, "activation"),
        ({"model": "acme/embedding"}, "is a model for embedding"),
        ({"model": "acme/Scripted"}, "Served for that: acme/rerank"),
    ],
)
def test_what_cannot_be_honoured_is_refused(client, fields, named):
    assert named in refusal(rerank(client, **fields))["message"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", {"input": "a"}),
        ("/api/embed", {"input": "a"}),
        ("/v1/completions", {"prompt": "a"}),
        ("/translate", {"text": "a", "translate_to": "de"}),
    ],
)
def test_a_reranker_does_nothing_else(client, path, body):
    response = client.post(path, json=body | {"model": "acme/rerank"})
    assert response.status_code == 400
    assert "is a model for rerank" in response.text


def test_a_reranker_is_listed_as_one(client):
    assert client.get("/v1/models/acme/rerank").json()["kind"] == "rerank"
    shown = client.post("/api/show", json={"model": "acme/rerank"}).json()
    assert shown["capabilities"] == ["rerank"]


def test_a_client_that_leaves_cancels_its_pairs():
    embedder = RecordingEmbedder(1, 32, step_tokens=1)
    embedder.gate = threading.Semaphore(1)
    model = replace(recording_model("rerank"), embedder=embedder)
    with serve_models(model) as client:
        with client.send_and_hold("/v1/rerank", {"query": "q", "documents": ["a"] * 9}):
            wait_until(lambda: embedder.inputs)
        wait_until(lambda: not client.get("/status").json()["requests"])
        embedder.gate.release(100)
        rerank(client, documents=["b"] * 9)
        assert take_texts(model).count("(q|a)") <= 2
        assert 'prompt_tokens_total{model="acme/rerank"} 50' in client.get("/metrics").text


@pytest.mark.parametrize("kind", ["embedding", "rerank"])
def test_check_passes_a_sound_model_and_fails_one_that_mixes_a_batch(kind, monkeypatch):
    model = recording_model(kind, context=512)
    embed = model.embedder.embed
    with serve_models(model) as client:
        assert check_url(client.url, None, Settings(), as_json=True)
        monkeypatch.setattr(model.embedder, "embed", lambda inputs: embed(inputs[::-1]))
        assert not check_url(client.url, None, Settings(), as_json=True)
