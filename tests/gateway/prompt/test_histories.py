"""Histories that clients really send, through the templates that are strictest about them."""

import json
import re

import pytest

from gateway.prompt.arguments import argument_warnings, arguments_as_object
from gateway.prompt.chat import ChatTemplate
from gateway.prompt.prompt import Conversation, Message, ToolCall, awaits_more_text
from gateway.prompt.results import NO_RESULT, with_results_linked, with_results_paired
from gateway.prompt.rewrites import AFTER_RESULTS
from gateway.reply.constraints import Tool
from tests.support.engines import BYTES
from tests.support.replies import speaker

LOOK = Tool("look", "Looks.", {"type": "object", "properties": {"q": {"type": "string"}}})


def calls(*ids, arguments='{"q": "word0"}'):
    return Message("assistant", "", calls=[ToolCall(call_id, "look", arguments) for call_id in ids])


def result(call_id, text):
    return Message("tool", text, call_id=call_id)


ASK, MORE = Message("user", "word1"), Message("user", "word2")
START = [ASK, calls("a"), result("a", "word3")]
HISTORIES = {
    "trimmed": [result("z", "word4"), *START],
    "interrupted": [*START, calls("b"), MORE],
    "half answered": [ASK, calls("a", "b"), result("a", "word3"), MORE],
    "text before a result": [*START, calls("b"), MORE, result("b", "word4")],
    "a second result": [*START, Message("assistant", "word4"), MORE, result("a", "word5")],
    "one id for all": [*START, calls("a", "a"), result("a", "word4"), result("a", "word5")],
    "no ids": [ASK, calls("", ""), result(None, "word3"), result(None, "word4")],
    "a cut-off call": [*START, calls("b", arguments='{"q": "word4'), result("b", "word5")],
    "an empty reply": [*START, Message("assistant", "", reasoning="Hm"), MORE],
    "an empty start of the reply": [*START, Message("assistant", "")],
    "a started reply after a call": [ASK, calls("a"), Message("assistant", "word3")],
    "a late system message": [*START, Message("system", "word4")],
}


@pytest.mark.parametrize("name", ["gptoss", "gemma4", "mistral_medium_3_5", "llama3_1", "qwen3_6"])
def test_any_history_reaches_the_model_whole_and_keeps_its_results_in_the_models_own_form(name):
    for kind, history in HISTORIES.items():
        ending = "continue" if awaits_more_text(history[-1]) else "reply"
        text = speaker(name).prompt(history, [LOOK], ending=ending)
        assert set(re.findall(r"word\d", text)) == set(re.findall(r"word\d", repr(history))), kind
        assert AFTER_RESULTS not in text, kind


def test_a_form_that_the_template_rejects_only_for_the_real_text_gives_way_to_the_next():
    source = """{% for m in messages %}
        {% if m.role == 'system' and 'bad' in messages[-1].content %}{{ 1 / 0 }}{% endif %}
        {{- m.role }}: {{ m.content }}{% endfor %}"""
    conversation = Conversation([Message("system", "Be brief."), Message("user", "bad")])
    prompt = ChatTemplate(source, BYTES).prompt(conversation)
    assert BYTES.decode(prompt.ids) == "user: Be brief.\n\nbad"


@pytest.mark.parametrize("ids", [["a", "a"], ["", ""], ["a", "b"]])
def test_each_call_gets_an_id_of_its_own_that_later_turns_do_not_change(ids):
    turn = [calls(*ids), *(result(call_id, "") for call_id in ids)]
    linked = with_results_linked([ASK, *turn, *turn])
    call_ids = [call.id for message in linked for call in message.calls]
    assert len(set(call_ids)) == 4
    assert [message.call_id for message in linked if message.role == "tool"] == call_ids
    assert linked[:4] == with_results_linked([ASK, *turn])


def test_pairing_moves_a_result_to_its_call_and_tells_of_those_that_are_missing_or_left_over():
    history = [result("b", "early"), calls("a", "b"), MORE, result("b", "late")]
    paired = with_results_paired(with_results_linked(history))
    assert [(message.role, message.content) for message in paired] == [
        ("user", "The call of the function returned:\nearly"),
        ("assistant", ""),
        ("tool", NO_RESULT),
        ("tool", "late"),
        ("user", "word2"),
    ]


@pytest.mark.parametrize("text", ['{"q": "cut', "[1]", "7", '{"q":' + "[" * 600 + "]" * 600 + "}"])
def test_arguments_that_are_no_object_are_shown_as_their_text_with_a_warning(text):
    assert arguments_as_object(text) == {"invalid_json": text}
    assert "no JSON object" in argument_warnings([calls("a", arguments=text)])[0]


def test_arguments_that_were_encoded_twice_are_the_object():
    twice = json.dumps('{"q": "é"}')
    assert arguments_as_object(twice) == {"q": "é"}
    assert argument_warnings([calls("a", arguments=twice)]) == []
