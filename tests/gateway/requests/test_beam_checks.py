"""With beams, each parameter is honoured or refused by name."""

from dataclasses import replace

import pytest

from gateway.engine.job import Sampling
from gateway.errors import RequestError
from gateway.requests.beam_checks import MAX_BEAMS
from gateway.requests.plan import plan
from gateway.requests.request import CompletionInput, GenerationRequest, SamplingOptions
from gateway.translation.languages import Detector
from tests.support.scripted import ScriptedBackend, scripted_model


@pytest.fixture(scope="module")
def model():
    return scripted_model(ScriptedBackend(encoder_decoder=True, decoder_start=(1,)))


def jobs_for(model, num_beams=4, choices=1, **options):
    request = GenerationRequest(
        CompletionInput(["One"]),
        "prompt",
        SamplingOptions(**options),
        choices_per_prompt=choices,
        num_beams=num_beams,
    )
    return plan(request, model, "", Detector()).jobs


@pytest.mark.parametrize(
    ("param", "fields"),
    [
        ("num_beams", {"num_beams": 0}),
        ("num_beams", {"num_beams": MAX_BEAMS + 1}),
        ("n", {"choices": 2}),
        ("temperature", {"temperature": 0.1}),
        ("top_p", {"top_p": 0.9}),
        ("top_k", {"top_k": 5}),
        ("min_p", {"min_p": 0.1}),
        ("repetition_penalty", {"repetition_penalty": 1.1}),
        ("frequency_penalty", {"frequency_penalty": -1}),
        ("presence_penalty", {"presence_penalty": 1}),
        ("logit_bias", {"logit_bias": {"97": 1}}),
        ("stop", {"stops": ["."]}),
        ("stop_token_ids", {"stop_token_ids": [97]}),
    ],
)
def test_what_beams_cannot_honour_is_refused_by_name(model, param, fields):
    with pytest.raises(RequestError, match=f"^{param} ") as refusal:
        jobs_for(model, **fields)
    assert refusal.value.param == param


def test_values_that_do_nothing_are_accepted(model):
    neutral = {"temperature": 0, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
    (job,) = jobs_for(model, MAX_BEAMS, seed=3, min_tokens=2, **neutral)
    assert (job.num_beams, job.min_tokens) == (MAX_BEAMS, 2)


def test_a_decoder_only_model_refuses_beams():
    with pytest.raises(RequestError, match="needs an encoder-decoder"):
        jobs_for(scripted_model())


def test_a_default_penalty_is_refused_until_the_request_turns_it_off(model):
    penalising = replace(model, sampling=Sampling(repetition_penalty=1.2))
    with pytest.raises(RequestError, match="Set repetition_penalty to 1"):
        jobs_for(penalising)
    assert jobs_for(penalising, repetition_penalty=1)
