"""Pictures through real chat templates, and into jobs."""

import functools
import re
from dataclasses import replace

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from gateway.dialects.openai.chat.decode import ChatBody
from gateway.errors import RequestError
from gateway.pictures.reader import PictureReader
from gateway.requests.attachments import read_attachments
from gateway.requests.plan import plan
from gateway.settings import Limits
from gateway.translation.languages import Detector
from tests.support.checkpoints import TEMPLATE
from tests.support.scripted import NAMED
from tests.support.scripted_vision import (
    PARTS_TEMPLATE,
    ScriptedVision,
    picture_part,
    png,
    seeing_model,
    shown,
    text_part,
)
from tests.support.servers import user
from tests.support.templates import real_template

QWEN_MARKER = "<|vision_start|><|image_pad|><|vision_end|>"
MARKERS = {
    "smolvlm": "<image>",  # it takes only lists of parts
    "smolvlm_v2": "<image>",
    "gemma3": "<start_of_image>",
    "gemma4": "<|image|>",  # it drops a result's pictures
    "gemma4_v10": "<|image|>",
    "qwen3_vl": QWEN_MARKER,
    "qwen3_5_think": QWEN_MARKER,
}
TEXT_ONLY = {"qwen3": QWEN_MARKER, "gemma": "<start_of_image>"}
CALL = {"id": "1", "type": "function", "function": {"name": "look", "arguments": {}}}


@functools.cache
def model_of(name):
    return seeing_model(real_template(name), ScriptedVision((MARKERS | TEXT_ONLY)[name]))


def jobs_of(model, messages, **fields):
    request = ChatBody.model_validate({"messages": messages, **fields}).to_request()
    conversation, warnings = read_attachments(request.input, model, PictureReader(Limits()), "")
    assert warnings == []
    return plan(replace(request, input=conversation), model, "", Detector()).jobs


def said(role, *parts, **fields):
    """A number is a picture of that width."""
    content = [text_part(p) if isinstance(p, str) else picture_part(png(p)) for p in parts]
    return {"role": role, "content": content, **fields}


def as_transformers_has_it(name, messages, widths):
    def part_of(part):
        return {"type": "image"} if part["type"] == "image_url" else part

    turns = [message | {"content": list(map(part_of, message["content"]))} for message in messages]
    (text,), _ = render_jinja_template(
        [turns], chat_template=real_template(name), add_generation_prompt=True, **NAMED
    )
    for width in widths:
        text = text.replace(MARKERS[name], shown(width), 1)
    return text


def assert_rows_are_their_pictures(model, job, widths):
    row = model.vocabulary.find("<row>")
    runs = [run for picture in job.pictures for run in picture.runs]
    assert [len(run.positions) for run in runs] == widths
    positions = [position for run in runs for position in run.positions]
    assert positions == [position for position, token in enumerate(job.prompt) if token == row]
    for picture in job.pictures:
        picture.prepare()
    assert [picture.width for picture in model.vision.seen[-len(widths) :]] == widths


@pytest.mark.parametrize("name", MARKERS)
def test_a_prompt_is_the_one_that_transformers_renders(name):
    messages = [
        said("user", 1, "What is é?"),
        said("assistant", "Red."),
        said("user", "And \n", 2, 3, "\n or", 4),
    ]
    model = model_of(name)
    (job,) = jobs_of(model, messages)
    want = as_transformers_has_it(name, messages, [1, 2, 3, 4])
    assert job.prompt == model.vocabulary.encode(want)
    assert_rows_are_their_pictures(model, job, [1, 2, 3, 4])


@pytest.mark.parametrize("name", ["gemma4_v10", "qwen3_vl", "qwen3_5_think"])
def test_a_results_picture_is_where_the_template_puts_it(name):
    messages = [
        said("user", "Look"),
        said("assistant", tool_calls=[CALL]),
        said("tool", "Here", 2, tool_call_id="1"),
    ]
    model = model_of(name)
    (job,) = jobs_of(model, messages)
    assert model.vocabulary.decode(job.prompt) == as_transformers_has_it(name, messages, [2])


def test_a_template_that_takes_only_parts_is_given_text_as_parts():
    model = model_of("smolvlm")
    (job,) = jobs_of(model, user("Hi"))
    assert model.vocabulary.decode(job.prompt).endswith("User: Hi<end_of_utterance>\nAssistant:")


@pytest.mark.parametrize("name", MARKERS | TEXT_ONLY)
def test_no_template_loses_a_picture_or_a_text_wherever_it_stands(name):
    messages = [
        said("system", "T1", 1),
        said("user", 2, "T2"),
        said("assistant", "T3", 3, tool_calls=[CALL]),
        said("tool", "T4", 4, "T5", tool_call_id="1"),
        said("user", 5),
        said("user", "T6", 6),
    ]
    model = model_of(name)
    (job,) = jobs_of(model, messages, tools=[{"function": {"name": "look"}}])
    text = model.vocabulary.decode(job.prompt)
    assert re.findall(r"T(\d)", text) == list("123456")
    assert "attachment" not in text
    assert_rows_are_their_pictures(model, job, [1, 2, 3, 4, 5, 6])


def test_a_template_that_reorders_messages_does_not_swap_their_pictures():
    model = seeing_model(PARTS_TEMPLATE.replace("in messages", "in messages | reverse"))
    (job,) = jobs_of(model, [said("user", "a", 1), said("user", "b", 2)])
    assert f"b{shown(2)}" in model.vocabulary.decode(job.prompt)
    assert_rows_are_their_pictures(model, job, [2, 1])


def test_a_reply_can_be_continued_after_a_picture():
    model = model_of("gemma3")
    (job,) = jobs_of(model, [said("user", 2, "What?"), said("assistant", "It is")])
    assert model.vocabulary.decode(job.prompt).endswith("model\nIt is")
    assert_rows_are_their_pictures(model, job, [2])


@pytest.mark.parametrize("template", [PARTS_TEMPLATE, TEMPLATE])
@pytest.mark.parametrize("pictures", [[], [2]])
def test_text_that_spells_a_pictures_tokens_stays_text(template, pictures):
    spelled = f"<picture>{shown(1)}attachment{'0' * 32}"
    model = seeing_model(template)
    (job,) = jobs_of(model, [said("user", spelled, *pictures)])
    assert spelled.encode() in bytes(token for token in job.prompt if token < 256)
    assert [len(picture.runs[0].positions) for picture in job.pictures] == pictures


def test_a_picture_of_several_tiles_has_a_run_for_each_and_neighbours_stay_apart():
    class Tiled(ScriptedVision):
        bidirectional = True

        def layout(self, *size, **options):
            return replace(super().layout(*size, **options), text="<row><row>\n<row>")

    (job,) = jobs_of(seeing_model(vision=Tiled()), [said("user", 7, 8)])
    start = job.pictures[0].runs[0].positions.start
    runs = [
        [(run.positions.start - start, len(run.positions), run.columns) for run in picture.runs]
        for picture in job.pictures
    ]
    assert runs == [[(0, 2, 7), (3, 1, 7)], [(4, 2, 8), (7, 1, 8)]]
    assert job.pictures[0].runs[0].bidirectional


def test_a_digest_follows_the_file_and_the_layout_and_choices_share_their_pictures():
    parts = [
        picture_part(png()),
        picture_part(png(), detail="high"),
        picture_part(png(colour="blue")),
        picture_part(png(), detail="low"),
    ]
    model = seeing_model()
    first, second = jobs_of(model, user(parts), n=2)
    digests = [picture.digest for picture in first.pictures]
    assert [digests.index(digest) for digest in digests] == [0, 0, 2, 3]
    assert first.pictures is second.pictures
    assert model.vision.seen == []


def test_the_tower_is_loaded_only_for_a_picture_in_a_prompt_that_fits():
    model = seeing_model(context=50)
    jobs_of(model, user("Hi"))
    for width, problem in ((45, "the prompt has"), (51, "pictures in messages alone have 51")):
        with pytest.raises(RequestError, match=problem):
            jobs_of(model, [said("user", width)])
    assert model.vision.loads == 0
    jobs_of(model, [said("user", 2)])
    assert model.vision.loads == 1


def test_a_tokenizer_that_lacks_the_row_token_is_named():
    vision = ScriptedVision()
    vision.row_token = "<row><row>"
    with pytest.raises(RequestError, match="tokenizer does not have"):
        jobs_of(seeing_model(vision=vision), [said("user", 2)])
