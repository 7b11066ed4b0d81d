"""What the jobs of one request share, and the one count of what they used."""

import logging
import re

import pytest

from gateway.prompt.prompt import Conversation, Message
from gateway.requests.plan import plan
from gateway.requests.request import (
    CompletionInput,
    GenerationRequest,
    SamplingOptions,
    TranslationInput,
)
from gateway.translation.languages import Detector
from tests.support.scripted import scripted_model
from tests.support.servers import serve_models, user, wait_until

CONVERSATION = Conversation([Message("user", "Hello")])
PROMPTS = CompletionInput(["One", [97, 98]])
DOCUMENTS = TranslationInput(["One day.\n\nTwo days.", "Three."], "en", "de", "source", "target")

# For each route: a body, and where a whole reply states its generated tokens.
ROUTES = [
    ("/v1/chat/completions", {"messages": user("a"), "n": 2}, "completion_tokens"),
    ("/v1/completions", {"prompt": ["a", "bc"], "n": 2}, "completion_tokens"),
    ("/v1/responses", {"input": "a"}, "output_tokens"),
    ("/v1/messages", {"messages": user("a"), "max_tokens": 30}, "output_tokens"),
    ("/translate", {"text": "A.\n\nB.", "translate_from": "en", "translate_to": "de"}, "tokens"),
]


def jobs_for(given, **fields):
    request = GenerationRequest(given, "input", **fields)
    return plan(request, scripted_model(), "key-1", Detector()).jobs


@pytest.mark.parametrize(("given", "choices"), [(CONVERSATION, 3), (PROMPTS, 2), (DOCUMENTS, 1)])
def test_the_jobs_of_a_request_share_one_bias_one_list_of_stops_and_one_seed(given, choices):
    sampling = SamplingOptions(logit_bias={"97": 1.0}, stops=["x"])
    first, *others = jobs_for(given, sampling=sampling, choices_per_prompt=choices)
    assert (first.sampling.logit_bias, first.stops) == ({97: 1.0}, ["x"])
    assert len(others) >= 2
    for job in others:
        assert job.sampling is first.sampling
        assert job.stops is first.stops
        assert (job.seed, job.tenant) == (first.seed, "key-1")


def test_the_choices_of_a_prompt_share_its_list_of_ids():
    jobs = jobs_for(PROMPTS, choices_per_prompt=2)
    assert [job.choice_index for job in jobs] == [0, 1, 0, 1]
    assert jobs[0].prompt is jobs[1].prompt
    assert jobs[2].prompt is jobs[3].prompt


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("path", "body", "field"), ROUTES)
def test_a_request_is_one_engine_call_and_reply_log_and_metrics_agree_on_its_tokens(
    path, body, field, stream, caplog, monkeypatch
):
    caplog.set_level(logging.INFO, "gateway")
    body = body | {"stream": stream, "stream_options": {"include_usage": True}}
    with serve_models(scripted_model()) as client:
        calls = []
        generate = client.engine.generate
        monkeypatch.setattr(
            client.engine,
            "generate",
            lambda jobs, *rest: calls.append(jobs) or generate(jobs, *rest),
        )
        reply = client.post(path, json=body).text
        logged = wait_until(lambda: re.search(r"completion_tokens=(\d+)", caplog.text))
        counted = client.get("/status").json()["generated_tokens"]

    (jobs,) = calls
    reported = re.findall(rf'"{field}":(\d+)', reply)[-1]
    expected = len(jobs) * (len("Hello there.") + 1)
    assert (int(reported), int(logged[1]), counted) == (expected, expected, expected)
