"""A scripted server for tests of the Responses API, and the items that they send it."""

import json
from contextlib import contextmanager

from tests.support.scripted import POISON, ScriptedBackend, scripted_model
from tests.support.servers import serve_models
from tests.support.templates import real_template

PICTURE = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}


def function(name, **fields):
    return {"type": "function", "name": name, **fields}


def said(role, content):
    return {"role": role, "content": content}


def call_text(name, **arguments):
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{call}\n</tool_call>"


def events_in(text):
    return [json.loads(line[6:]) for line in text.split("\n") if line.startswith("data: ")]


class Responses:
    def __init__(self, client, model):
        self.client = client
        self.model = model

    def post(self, items="Go", script="Ok.", **fields):
        self.model.backend.script = list(script.encode() if isinstance(script, str) else script)
        # Where a grammar leaves the script, all tokens tie, and the model fails on this one.
        body = {"input": items, "temperature": 0, "logit_bias": {str(POISON): -100}}
        return self.client.post("/v1/responses", json=body | fields)

    def create(self, *arguments, **fields):
        reply = self.post(*arguments, **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def events(self, *arguments, **fields):
        return events_in(self.post(*arguments, **fields, stream=True).text)

    @property
    def prompt(self):
        """The latest."""
        return self.model.vocabulary.decode(self.model.backend.prompts[-1])


@contextmanager
def serve_responses(context=4000, **settings):
    model = scripted_model(ScriptedBackend(context=context), template=real_template("qwen3"))
    with serve_models(model, **settings) as client:
        yield Responses(client, model)
