"""The fields of our own /translate, as JSON, as a form and in the query."""

import base64

import pytest

from gateway.http import run_request
from tests.support.detector import serve_translator
from tests.support.servers import events, refusal


@pytest.fixture(scope="module")
def client():
    with serve_translator("Tür.", max_glossary=3) as client:
        yield client


@pytest.fixture
def requests(monkeypatch):
    """What planning is asked for. It then plans with one beam, as a chat model must."""
    seen = []
    plan = run_request.plan

    def noted(request, *rest):
        seen.append(request)
        return plan(run_request.replace(request, num_beams=1), *rest)

    monkeypatch.setattr(run_request, "plan", noted)
    return seen


def translate(client, **fields):
    return client.post("/translate", json={"text": "Hello.", "translate_to": "de", **fields})


def as_file(raw):
    return {"text": None, "file": base64.encodebytes(raw).decode()}


@pytest.mark.parametrize(
    ("fields", "read_as"),
    [
        ({}, "text"),
        ({"filename": "a/README.MD"}, "markdown"),
        ({"filename": "a.pdf", "format": "lines"}, "lines"),
        ({"text": "<!doctype html><p>Hello."}, "html"),
    ],
)
def test_the_format_is_as_named_else_by_the_name_else_by_the_content(client, fields, read_as):
    assert translate(client, **fields).json()["format"] == read_as


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"format": "pdf"}, "format", "'pdf'"),
        ({"filename": "a.odt"}, "filename", "'.odt'"),
        ({"format": "docx"}, "text", "send it as a file"),
        ({"text": None}, "text", "required"),
        ({"file": "SGk="}, "file", "not both"),
        ({"text": None, "file": "no base64!"}, "file", "base64"),
        (as_file(b"%PDF-1.7"), "file", "PDF"),
        ({"encoding": "cp1252"}, "encoding", "file"),
        ({"num_beams": 0}, "num_beams", "1"),
        ({"num_beams": "4"}, "num_beams", "integer"),
        ({"glossary": [" "]}, "glossary", "empty"),
        ({"glossary": {"a": ""}}, "glossary", "empty"),
        ({"glossary": {"a": "b\nc"}}, "glossary", "control character"),
        ({"glossary": {"a": 1}}, "glossary", "string"),
        ({"glossary": {"a": "b", "a ": "c"}}, "glossary", "two renderings"),
        ({"glossary": ["a" * 201]}, "glossary", "200 characters"),
        ({"glossary": list("abcd")}, "glossary", "--max-glossary"),
        ({"glossary": '{"a": '}, "glossary", "should be an object"),
    ],
)
def test_a_bad_field_is_refused_by_name(client, fields, param, cause):
    error = refusal(translate(client, **fields))
    assert error["param"] == param
    assert cause in error["message"]


def test_numbers_and_the_glossary_mean_the_same_in_json_a_form_and_the_query(client, requests):
    translate(client, text="12", num_beams=4, glossary={"door": "Tor", "Acme": None}, seed=7)
    form = {"text": "12", "translate_to": "de", "num_beams": "4", "seed": "7", "stream": "false"}
    form |= {"glossary": '{"door": "Tor", "Acme": null}', "max_tokens": ""}
    client.post("/translate", data=form)
    client.post("/translate", params=form)
    client.post("/translate", files={name: (None, value) for name, value in form.items()})
    first = requests[0]
    assert (first.num_beams, first.input.glossary) == (4, {"door": "Tor", "Acme": "Acme"})
    assert requests == [first] * 4


def test_the_body_overrules_the_query_and_says_so(client):
    body = {"text": "Hello.", "translate_to": "de"}
    reply = client.post("/translate?translate_to=fr", json=body).json()
    assert reply["translate_to"] == "de"
    assert "'translate_to' in the query is not applied" in reply["warnings"][0]


def test_a_file_comes_back_in_its_encoding_whole_or_streamed_with_progress(client):
    fields = as_file("Hello.\r\n\r\nGood night.\r\n".encode("utf-16"))
    want = base64.b64encode("Tür.\r\n\r\nTür.\r\n".encode("utf-16")).decode()
    assert translate(client, **fields).json()["translated_file"] == want
    *chunks, last = events(translate(client, **fields, stream=True))
    assert last["translated_file"] == want
    progress = [(chunk["sentences_done"], chunk["sentences"]) for chunk in chunks]
    assert progress[-1] == (2, 2)
    assert progress == sorted(set(progress))
    assert {chunk["translated_text"] for chunk in chunks} == {""}


def test_a_file_may_be_part_of_a_form(client):
    files = {"file": ("a.md", b"# Hello\n")}
    reply = client.post("/translate", data={"translate_to": "de"}, files=files).json()
    assert base64.b64decode(reply["translated_file"]).decode().startswith("# Tür")
    assert reply["format"] == "markdown"
