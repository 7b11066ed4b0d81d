import base64

import numpy as np
import pytest

from tests.support.embedders import recording_model, take_texts
from tests.support.servers import refusal, serve_models

PROMPTS = {"query": "q: ", "document": "", "passage": "p: ", "STS": "s: ", "own": "o: "}
LONG = "abcdefghijklmnopqrstuvwxyz0123456789"


@pytest.fixture(scope="module")
def server():
    model = recording_model(
        prompts=PROMPTS, default_prompt="s: ", normalises=True, short_dimensions=[2]
    )
    with serve_models(model) as client:
        yield client, model


def embed(client, text="a", **fields):
    return client.post("/v1/embeddings", json={"input": text, **fields})


@pytest.mark.parametrize(
    ("fields", "prompt"),
    [
        ({}, "s: "),
        ({"prompt_name": "own"}, "o: "),
        ({"input_type": "query"}, "q: "),
        ({"input_type": "search_query"}, "q: "),
        ({"input_type": "document"}, "p: "),
        ({"input_type": "RETRIEVAL_DOCUMENT"}, "p: "),
        ({"task": "retrieval.query"}, "q: "),
        ({"task": "text-matching"}, "s: "),
        ({"input_type": "text"}, "s: "),
        ({"input_type": "QUESTION_ANSWERING"}, "q: "),
        ({"task": "code.passage"}, "p: "),
    ],
)
def test_every_spelling_finds_the_checkpoints_prompt(server, fields, prompt):
    client, model = server
    assert "warnings" not in embed(client, **fields).json()
    assert take_texts(model) == [f"({prompt}a)"]


@pytest.mark.parametrize("prompts", [{}, {"query": "", "document": ""}])
def test_a_purpose_that_the_model_has_no_prompt_for_is_a_warning(prompts):
    model = recording_model(prompts=prompts)
    with serve_models(model) as client:
        (warning,) = embed(client, input_type="query").json()["warnings"]
    assert "--query-prompt" in warning
    assert take_texts(model) == ["(a)"]


def test_a_model_without_prompts_refuses_no_name():
    model = recording_model()
    with serve_models(model) as client:
        for fields in ({"task": "retrieval"}, {"prompt_name": "s2p_query"}):
            (warning,) = embed(client, **fields).json()["warnings"]
            assert "none is used" in warning
    assert take_texts(model) == ["(a)"] * 2


def test_a_purpose_without_a_prompt_keeps_the_default_one(server):
    client, model = server
    (warning,) = embed(client, input_type="clustering").json()["warnings"]
    assert "input_type is not applied" in warning
    assert take_texts(model) == ["(s: a)"]


def test_a_model_with_only_a_query_prompt_takes_documents_as_they_are():
    model = recording_model(prompts={"query": "q: "}, default_prompt="q: ")
    with serve_models(model) as client:
        assert "warnings" not in embed(client, input_type="search_document").json()
    assert take_texts(model) == ["(a)"]


def test_prompt_name_wins_over_input_type_with_a_warning(server):
    client, model = server
    (warning,) = embed(client, prompt_name="own", input_type="query").json()["warnings"]
    assert "input_type is not applied" in warning
    assert take_texts(model) == ["(o: a)"]


@pytest.mark.parametrize(
    ("fields", "read"),
    [
        ({"truncate": True}, LONG[:27]),
        ({"truncate": "END"}, LONG[:27]),
        ({"truncation": True}, LONG[:27]),
        ({"truncate": "START"}, LONG[-27:]),
        ({"truncate": True, "truncation_direction": "Left"}, LONG[-27:]),
        ({"truncate_prompt_tokens": -1}, LONG[:27]),
        ({"truncate_prompt_tokens": 8}, "abc"),
    ],
)
def test_a_cut_keeps_the_prompt_and_special_tokens_and_is_reported(server, fields, read):
    client, model = server
    reply = embed(client, ["a", LONG], **fields).json()
    assert take_texts(model) == ["(s: a)", f"(s: {read})"]
    assert reply["truncated"] == [1]
    assert "input[1]" in reply["warnings"][0]
    assert reply["usage"]["prompt_tokens"] == 6 + 5 + len(read)


def test_a_text_that_just_fits_is_not_reported_as_cut(server):
    client, model = server
    assert "truncated" not in embed(client, LONG[:27], truncate=True).json()
    assert take_texts(model) == [f"(s: {LONG[:27]})"]


def test_a_huge_text_is_cut_or_refused_by_its_index(server):
    client, model = server
    texts = ["a", "x" * 140_000 + "y"]
    assert "input[1]" in refusal(embed(client, texts))["message"]
    embed(client, texts, truncate="start")
    assert take_texts(model) == ["(s: a)", f"(s: {'x' * 26}y)"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"input": ["a", LONG]}, "input[1] has 41 tokens, and this model takes 32"),
        ({"input": LONG, "truncate": "NONE"}, "input[0]"),
        ({"input": LONG, "truncate": False}, "input[0]"),
        ({"truncate": "middle"}, "truncate"),
        ({"truncate": "END", "truncation_side": "left"}, "different sides"),
        ({"truncate": False, "truncate_prompt_tokens": 9}, "forbids"),
        ({"truncate_prompt_tokens": 5}, "6 or more"),
        ({"truncate_prompt_tokens": 0}, "-1"),
        ({"prompt_name": "nope"}, "It has: query, document"),
        ({"input_type": "image"}, "no prompt 'image'"),
        ({"dimensions": 3}, "4 dimensions, or one of 2"),
        ({"dimensions": 0}, "4 dimensions"),
        ({"output_dtype": "int8"}, "floats"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_any_pass(server, fields, named):
    client, model = server
    assert named in refusal(embed(client, **fields))["message"]
    assert take_texts(model) == []


@pytest.mark.parametrize("fields", [{"embedding_type": ["float"]}, {"output_dtype": "float32"}])
def test_other_ways_to_ask_for_floats_are_served(server, fields):
    client, model = server
    assert embed(client, **fields).json()["data"][0]["embedding"] == [6, 5, 4, 3]
    assert take_texts(model) == ["(s: a)"]


@pytest.mark.parametrize(("normalises", "wanted"), [(True, [0.8, 0.6]), (False, [4, 3])])
def test_a_short_vector_is_normalised_again_only_if_the_model_normalises(normalises, wanted):
    with serve_models(recording_model(normalises=normalises, short_dimensions=[2])) as client:
        (floats,) = embed(client, "ab", dimensions=2).json()["data"]
        (packed,) = embed(client, "ab", dimensions=2, encoding_format="base64").json()["data"]
    assert floats["embedding"] == pytest.approx(wanted)
    assert (
        np.frombuffer(base64.b64decode(packed["embedding"]), "<f4").tolist() == floats["embedding"]
    )


def test_ollama_takes_any_size_and_warns_of_an_untrained_one(server):
    client, model = server
    trained, untrained = (
        client.post("/api/embed", json={"input": "a", "dimensions": size}).json() for size in (2, 3)
    )
    assert "warnings" not in trained
    assert "not known to be trained" in untrained["warnings"][0]
    assert len(untrained["embeddings"][0]) == 3
    assert take_texts(model) == ["(s: a)"] * 2
