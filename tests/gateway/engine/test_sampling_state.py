import sys
from dataclasses import replace

import pytest

from backends.ops.sampling_tensors import SamplingTensors
from gateway.engine.job import Sampling
from gateway.engine.sampling_state import SamplingState
from tests.support.checkpoints import VOCABULARY
from tests.support.contract import random_tokens
from tests.support.engines import job
from tests.support.scripted import ScriptedBackend

PENALTIES = Sampling(repetition_penalty=1.2, frequency_penalty=0.5, presence_penalty=0.25)


def picks_after(prompt, reply, sampling=PENALTIES):
    row_params = SamplingState(job(ScriptedBackend(), prompt, sampling=sampling))
    for token in reply:
        row_params.add(token)
    return row_params


@pytest.mark.parametrize("reach", [-1, 0, 3])
def test_a_pick_after_a_draft_is_the_pick_after_those_tokens_and_changes_nothing(reach):
    sampling = replace(PENALTIES, repeat_last_n=reach, logit_bias={5: 2.0})
    row_params = picks_after([1, 2], [5, 6], sampling)
    before = row_params.next()
    assert row_params.next([5, 7]) == picks_after([1, 2], [5, 6, 5, 7], sampling).next()
    assert row_params.next() == before
    assert before.bias == {5: 1.25, 6: -0.75}
    assert list(before.penalised_tokens) == {-1: [1, 2, 5, 6], 0: [], 3: [2, 5, 6]}[reach]


def test_a_penalty_runs_no_python_for_each_token_of_the_history():
    def lines_run(length):
        row_params, events = picks_after(random_tokens(length), random_tokens(length, seed=1)), []

        def trace(frame, event, argument):
            events.append(event)
            return trace

        outer = sys.gettrace()
        sys.settrace(trace)
        try:
            SamplingTensors([row_params.next([3])], VOCABULARY)
        finally:
            sys.settrace(outer)
        return len(events)

    lines_run(1)
    assert lines_run(32_000) <= lines_run(10)


def test_a_requests_bias_is_converted_once_and_not_for_each_token():
    sampling = Sampling(logit_bias={5: 2.0, 6: 1.0})
    state = picks_after([1, 2], [5], sampling)
    assert state.next().bias is state.next([7]).bias
    tensors = SamplingTensors([state.next(), picks_after([1], [6], PENALTIES).next()], VOCABULARY)
    assert tensors.biased.tolist() == [5, 6, VOCABULARY + 6]
    assert tensors.biases.tolist() == [2.0, 1.0, -0.75]
