"""Drafts on a backend that begins its next pass early."""

import pytest

from tests.support.checkpoints import END
from tests.support.engines import Run, job
from tests.support.scripted import Overlapping, ScriptedBackend

TEXT = "The quick brown fox jumps over the lazy dog, and then it naps in the warm sun."
PROSE = (
    "It was the best of days for the town, and the worst of them for the man at the gate, "
    "who had thought that the rain would keep the others at home for the rest of the week."
)


@pytest.mark.parametrize("batch_invariant", [True, False])
@pytest.mark.parametrize("streams", [1, 4])
def test_a_draft_drops_no_pass_that_was_begun(streams, batch_invariant):
    backend = Overlapping(PROSE, batch_invariant=batch_invariant)
    prompts = ["Go on.", "Tell of the rest of the day.", "At the gate", "Who had the best?"]
    jobs = [job(backend, prompt, len(PROSE), drafts=True) for prompt in prompts[:streams]]
    run = Run()
    generators = list(map(run.add, jobs))
    steps = 0
    while run.scheduler.generators:
        run.step()
        steps += 1
    assert [run.reply(generator).text for generator in generators] == [PROSE] * streams
    assert len(backend.steps) == steps
    assert any(len(tokens) > 1 for spans in backend.steps[1:] for _, tokens in spans)
    assert backend.early_passes > steps / 4


def test_copied_text_still_takes_few_passes():
    backend = Overlapping(TEXT)
    (reply,) = Run().all(job(backend, f"Copy: {TEXT}\n", 200, drafts=True, end_ids={END}))
    assert reply.text == TEXT
    assert len(backend.steps) < len(TEXT) / 6


def test_a_draft_model_gets_its_turn():
    backend = Overlapping(TEXT)
    asked = job(backend, "x", len(TEXT), drafts=True, draft_model=ScriptedBackend(TEXT))
    assert Run().all(asked)[0].text == TEXT
    assert len(backend.steps) < len(TEXT) / 3
