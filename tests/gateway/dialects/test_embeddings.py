import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from backends.checkpoint.hub.files import ModelFiles
from tests.support.servers import refusal

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The ferry is late.", "  Äpfel und Birnen 🍐\n", "word " * 200]


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}])
def test_vectors_match_sentence_transformers(sdk, encoding):
    reply = sdk.embeddings.create(model="text-embedding-3-small", input=TEXTS, **encoding)
    want = SentenceTransformer(str(ModelFiles(MODEL).folder), device="cpu").encode(TEXTS)
    got = np.array([item.embedding for item in reply.data])
    assert (got * want).sum(1).min() > 0.9999
    np.testing.assert_allclose(np.linalg.norm(got, axis=1), 1, atol=1e-5)
    assert reply.model == MODEL


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"input": "word " * 300}, "302 tokens, and this model takes 256"),
        ({"input": [[9906, 1917]]}, "check_embedding_ctx_length=False"),
        ({"input": []}, "input"),
        ({"input": ""}, "input"),
        ({"input": "a", "dimensions": 64}, "384 dimensions"),
        ({"input": "a", "model": "gpt2"}, "a model for chat"),
    ],
)
def test_what_would_give_a_wrong_vector_is_refused(real_server, fields, named):
    assert named in refusal(real_server.post("/v1/embeddings", json=fields))["message"]
