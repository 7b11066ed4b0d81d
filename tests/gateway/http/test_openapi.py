"""Schemathesis makes requests from /openapi.json.

Nearly all that it makes from the document as it stands is refused, for its model name if nothing
else. So it also gets narrower schemas, whose bodies reach generation and the writing of a reply.
"""

import logging
import re
import subprocess
import sys
from pathlib import Path

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings

from tests.support.scripted import POISON, ScriptedBackend, scripted_model
from tests.support.servers import serve_models

EXAMPLES = 15
SCRIPT = "<think>Hm.</think>Hello there."
TEXT = {"type": "string", "pattern": "^[A-Za-z][a-zé .]{0,20}$"}
LANGUAGE = {"enum": ["en", "de", "French"]}
MESSAGE = {
    "type": "object",
    "properties": {"role": {"enum": ["system", "user"]}, "content": TEXT},
    "required": ["role", "content"],
    "additionalProperties": False,
}
MESSAGES = {"type": "array", "items": MESSAGE, "minItems": 1, "maxItems": 3}
PROMPTS = {"anyOf": [TEXT, {"type": "array", "items": TEXT, "minItems": 1, "maxItems": 3}]}

# What a body needs to be served, by route.
REQUIRED = {
    "/v1/chat/completions": {"messages": MESSAGES},
    "/v1/completions": {"prompt": PROMPTS},
    "/completions": {"prompt": PROMPTS},
    "/v1/responses": {"input": {"anyOf": [TEXT, MESSAGES]}},
    "/v1/messages": {"messages": MESSAGES, "max_tokens": {"type": "integer", "minimum": 1}},
    "/api/chat": {"messages": MESSAGES},
    "/api/generate": {"prompt": TEXT},
    "/translate": {"text": TEXT, "translate_to": LANGUAGE},
}
LIBRETRANSLATE_REQUIRED = {"q": PROMPTS, "target": LANGUAGE}
# These keep the document's own schemas. The rest name things that must exist, or are refused.
FUZZED = {
    "seed",
    "stop",
    "stop_sequences",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "repetition_penalty",
    "repeat_last_n",
    "frequency_penalty",
    "presence_penalty",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "stream_options",
    "logprobs",
    "echo",
    "add_special_tokens",
    "reasoning_effort",
    "thinking",
    "think",
    "store",
    "parallel_tool_calls",
    "alternatives",
}


@pytest.fixture(scope="module")
def client():
    with serve_models(scripted_model(ScriptedBackend(SCRIPT))) as client:
        yield client


def body_content(document, path):
    (content,) = document["paths"][path]["post"]["requestBody"]["content"].values()
    return content


def body_fields(document, path, dialect=0):
    schema = body_content(document, path)["schema"]
    name = schema.get("anyOf", [schema])[dialect]["$ref"].rpartition("/")[2]
    return document["components"]["schemas"][name]["properties"]


def generated_tokens(client):
    return client.get("/status").json()["generated_tokens"]


def fuzz_generation(client, caplog, path, fields, required):
    optional = {name: schema for name, schema in fields.items() if name in FUZZED}
    if fields.get("n", {}).get("type") == "integer":
        optional["n"] = {"enum": [1, 2, 3]}
    # A strong penalty makes any token likely, and the scripted model fails on this one by design.
    required = required | {"logit_bias": {"const": {str(POISON): -100}}}
    document = client.get("/openapi.json").json()
    body_content(document, path)["schema"] = {
        "type": "object",
        "properties": optional | required,
        "required": list(required),
        "additionalProperties": False,
    }
    operation = schemathesis.openapi.from_dict(document)[path]["POST"]
    generating_bodies = []

    @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=HealthCheck)
    @given(operation.as_strategy())
    def send(case):
        before = generated_tokens(client)
        response = client.post(path, json=case.body)
        assert response.status_code < 500, response.text
        if response.status_code == 200 and generated_tokens(client) > before:
            generating_bodies.append(case.body)

    send()
    # A stream that fails has had its 200 already, so only the log is sure to tell.
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []
    assert len(generating_bodies) > EXAMPLES / 2


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", REQUIRED)
def test_fuzzed_bodies_generate_with_no_server_error(client, caplog, path, stream):
    fields = body_fields(client.get("/openapi.json").json(), path)
    fuzz_generation(client, caplog, path, fields, REQUIRED[path] | {"stream": {"const": stream}})


def test_fuzzed_libretranslate_bodies_generate_with_no_server_error(client, caplog):
    fields = body_fields(client.get("/openapi.json").json(), "/translate", dialect=1)
    fuzz_generation(client, caplog, "/translate", fields, LIBRETRANSLATE_REQUIRED)


def test_bounds_have_the_names_of_json_schema(client):
    response = client.get("/openapi.json")
    fields = body_fields(response.json(), "/v1/chat/completions")
    assert {"type": "integer", "minimum": -1} in fields["top_k"]["anyOf"]
    assert (fields["top_logprobs"]["minimum"], fields["top_logprobs"]["maximum"]) == (0, 20)
    assert not re.search(r'"(ge|gt|le|lt)":', response.text)


def test_every_generating_route_is_fuzzed(client):
    document = client.get("/openapi.json").json()
    posts = [path for path, methods in document["paths"].items() if "post" in methods]
    assert {path for path in posts if "stream" in body_fields(document, path)} == set(REQUIRED)


def test_schemathesis_finds_no_server_error(tmp_path):
    with serve_models(scripted_model()) as client:
        assert "/v1/messages" in client.get("/openapi.json").json()["paths"]
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{client.url}/openapi.json",
        ]
        options = [
            "--checks",
            "not_a_server_error",
            "--phases",
            "fuzzing",
            "--max-examples",
            "15",
            "--seed",
            "1",
        ]
        result = subprocess.run(
            [*command, *options], cwd=tmp_path, capture_output=True, text=True, check=False
        )
    assert result.returncode == 0, result.stdout[-3000:]
