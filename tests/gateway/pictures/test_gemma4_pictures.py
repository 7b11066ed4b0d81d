"""Pictures over HTTP to a tiny Gemma 4 with a real chat template, against transformers."""

import json

import numpy as np
import pytest

from backends.models.runner import Runner
from gateway.catalog.catalog import load_catalog
from gateway.settings import Settings
from tests.support.gemma4_models import MARKER, TOKENS, processor_of, reference_reading, save_model
from tests.support.scripted_vision import picture_part, saved, text_part
from tests.support.servers import first_choice, serve_catalog, user
from tests.support.templates import real_template
from tests.support.vision import drawn_picture, special_id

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


def assert_answers_as_transformers(client, prompts, sent, theirs, **options):
    choice = first_choice(client.chat(sent, max_tokens=1, logprobs=True, top_logprobs=5))
    tokenizer = processor_of(client.folder).tokenizer
    text = tokenizer.apply_chat_template(theirs, tokenize=False, add_generation_prompt=True)
    tokens, logprobs = reference_reading(client.folder, text, [PICTURE], **options)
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


def test_a_marker_in_the_text_of_a_user_stays_text(client, prompts):
    """Gemma 4's marker is also the token of a picture's rows."""
    picture = picture_part(saved(PICTURE))
    first_choice(client.chat(user([picture]), max_tokens=1))
    rows = prompts[-1].count(special_id(TOKENS, MARKER))
    first_choice(client.chat(user([text_part(MARKER), picture]), max_tokens=1))
    assert prompts[-1].count(special_id(TOKENS, MARKER)) == rows == 66
    assert bytes(token for token in prompts[-1] if token < 256).count(MARKER.encode()) == 1


@SLOW
def test_a_picture_longer_than_a_step_is_seen_whole_in_each_turn(tmp_path, prompts):
    folder = save_model(tmp_path, "experts")
    (folder / "chat_template.jinja").write_text(real_template("gemma4_v10"))
    later = [{"role": "assistant", "content": "Shapes."}, *user("Which?")]
    settings = Settings(backend="cpu", max_picture_tokens=280)
    with serve_catalog(load_catalog([str(folder)], settings)) as client:
        client.folder = folder
        for more in ([], later):
            sent = [*user([picture_part(saved(PICTURE))]), *more]
            theirs = [*user([{"type": "image"}]), *more]
            assert_answers_as_transformers(client, prompts, sent, theirs, max_soft_tokens=280)
    assert prompts[-1].count(special_id(TOKENS, MARKER)) > 256


def test_a_context_that_was_fitted_to_the_memory_has_room_for_a_picture_in_one_span(tmp_path):
    folder = save_model(tmp_path, "experts")
    (folder / "chat_template.jinja").write_text(real_template(TEMPLATES["experts"]))
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["max_position_embeddings"] = 2048
    (folder / "config.json").write_text(json.dumps(config))

    def catalog(**settings):
        return load_catalog([str(folder)], Settings(backend="cpu", **settings))

    memory = catalog(max_picture_tokens=560).find(None).model.cache_bytes(640)
    with serve_catalog(catalog(max_picture_tokens=560, cache_memory=memory)) as client:
        reply = client.chat(user([picture_part(saved(PICTURE))]), max_tokens=1)
        assert reply.status_code == 200, reply.text
        assert reply.json()["usage"]["prompt_tokens"] > 512
