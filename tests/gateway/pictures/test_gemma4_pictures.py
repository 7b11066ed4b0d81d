"""Pictures over HTTP to a tiny Gemma 4 with a real chat template, against transformers."""

import numpy as np
import pytest

from backends.models.runner import Runner
from gateway.catalog.catalog import load_catalog
from gateway.settings import Settings
from tests.support.gemma4_models import MARKER, processor_of, reference_reading, save_model
from tests.support.scripted_vision import picture_part, saved, text_part
from tests.support.servers import first_choice, serve_catalog, user
from tests.support.templates import real_template
from tests.support.vision import drawn_picture

PICTURE = drawn_picture(90, 50)
# The first template writes nothing for a picture in a tool's result.
TEMPLATES = {"e2b": "gemma4", "experts": "gemma4_v10", "unified": "gemma4_v10"}
SLOW = pytest.mark.exhaustive


@pytest.fixture(scope="module", params=["e2b", "experts", pytest.param("unified", marks=SLOW)])
def client(request, tmp_path_factory):
    folder = save_model(tmp_path_factory.mktemp(request.param), request.param)
    template = TEMPLATES[request.param]
    (folder / "chat_template.jinja").write_text(real_template(template))
    with serve_catalog(load_catalog([str(folder)], Settings(backend="cpu"))) as client:
        client.folder = folder
        client.template = template
        yield client


@pytest.fixture
def prompts(monkeypatch):
    """The prompt of each span that the model is fed."""
    seen = []
    submit = Runner.submit

    def watched(runner, spans):
        seen.extend(list(span.cache.prompt) for span in spans)
        return submit(runner, spans)

    monkeypatch.setattr(Runner, "submit", watched)
    return seen


def assert_answers_as_transformers(client, prompts, sent, theirs):
    choice = first_choice(client.chat(sent, max_tokens=1, logprobs=True, top_logprobs=5))
    tokenizer = processor_of(client.folder).tokenizer
    text = tokenizer.apply_chat_template(theirs, tokenize=False, add_generation_prompt=True)
    tokens, logprobs = reference_reading(client.folder, text, [PICTURE])
    assert prompts[-1] == tokens
    got = [each["logprob"] for each in choice["logprobs"]["content"][0]["top_logprobs"]]
    np.testing.assert_allclose(got, np.sort(logprobs[-1])[::-1][:5], atol=2e-4, rtol=0)


def test_a_picture_in_a_user_message_is_read_as_in_transformers(client, prompts):
    def messages(picture):
        return user([text_part("Look: "), picture, text_part(" What is it?")])

    sent = messages(picture_part(saved(PICTURE)))
    assert_answers_as_transformers(client, prompts, sent, messages({"type": "image"}))


def test_a_picture_in_a_tool_result_is_read_as_in_transformers(client, prompts):
    def messages(arguments, result):
        call = {"id": "c", "type": "function", "function": {"name": "snap", "arguments": arguments}}
        return [
            *user("Take a screenshot."),
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": result},
        ]

    sent = messages("{}", [text_part("Done."), picture_part(saved(PICTURE))])
    picture = text_part(MARKER) if client.template == "gemma4" else {"type": "image"}
    theirs = messages({}, [text_part("Done."), picture])
    assert_answers_as_transformers(client, prompts, sent, theirs)
