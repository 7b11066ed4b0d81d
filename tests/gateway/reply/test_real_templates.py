"""Whatever a real template writes for a call passes the grammar, and is read back as that call."""

import functools
import json

import pytest

from gateway.prompt.prompt import Message, ToolCall
from gateway.reply.constraints import ReplyConstraints, Tool
from tests.support.llama_cpp import llama_cpp_path
from tests.support.replies import speaker


def described(**properties):
    return {key: schema | {"description": key} for key, schema in properties.items()}


TEXT = {"type": "string"}
STOP = {
    "type": "object",
    "properties": described(town=TEXT, Nights={"type": "integer"}, booked={"type": "boolean"}),
    "required": ["town"],
}
PROPERTIES = described(
    note=TEXT,
    city=TEXT,
    Days={"type": "integer"},
    price={"type": "number"},
    direct={"type": "boolean"},
    seat={"type": "string", "enum": ["aisle", "window"]},
    guide={"type": ["string", "null"]},
    home=STOP,
    stops={"type": "array", "items": STOP},
    tags={"type": "array", "items": TEXT},
    extra={"type": "object", "additionalProperties": {"type": "number"}},
)
TOOLS = [
    Tool("plan_trip", "Plans.", {"type": "object", "properties": PROPERTIES, "required": ["city"]}),
    Tool("plan", "Lists the plans.", {"type": "object", "properties": {}, "required": []}),
]
HOME = {"booked": False, "Nights": 0, "town": "Å, {x}: [y]"}
SAMPLES = {
    "plain": {"city": "Oslo"},
    "any order": {"seat": "window", "Days": 3, "city": "Oslo", "note": "late"},
    "numbers and booleans": {"city": "12", "Days": -40, "price": 1.5e-07, "direct": True},
    "text like a value": {"city": "null", "note": '{"a": [1]}', "guide": "nobody"},
    "quotes": {"city": 'the "old" town', "note": "it's <b> & 'so' on"},
    "white space": {"city": " a\n\n\tb \n", "note": ""},
    "Unicode": {"city": "Tromsø 東京 🦊"},
    "backslashes": {"city": "C:\\new\\users\\"},
    "null": {"city": "Oslo", "guide": None},
    "nested": {"city": "Oslo", "home": HOME, "stops": [{"town": "A"}, HOME], "extra": {"a b": 2}},
    "nested quotes": {"city": "Oslo", "tags": ["it's", 'a "b"\n', "\\ é"], "stops": []},
}
FAILURES = {
    # They escape nothing in a Python string, so C:\new reads as it does in Python.
    "LFM2.5-8B-A1B": {"backslashes"},
    "LFM2.5-VL": {"backslashes"},
    # It drops null, and nests in XML, where our grammar has JSON.
    "MiniMax-M3": {"null", "nested", "nested quotes"},
    # It closes the list of calls after the second call, and again after the third.
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": {"several"},
    # It writes an empty text first, which a reply that must call cannot have.
    "thinkingmachines-Inkling": {"required"},
}
FROM_TRL = [
    *("qwen3_vl", "qwen3_6", "qwen3_8", "qwen3_coder_v2", "gemma4", "gemma4_v10", "glm5_3"),
    *("lfm2_2_5_v4", "mistral_medium_3_5", "deepseekv3", "olmo3_instruct"),
]


@functools.cache
def names_of_those_that_write_calls():
    paths = sorted(llama_cpp_path("models/templates").glob("*.jinja"))
    call = [("plan_trip", SAMPLES["plain"])]
    return [path.stem for path in paths if speaker(path.stem).own_reply(TOOLS, call)]


def reads_back(name, calls, tool_choice="auto"):
    model = speaker(name)
    reply = model.own_reply(TOOLS, calls)
    if reply is None:
        return True  # it writes one call at most
    tags = model.format.reasoning
    closes_reasoning = reply.lstrip().startswith(tags.close)
    start = "open" if closes_reasoning else "possible"
    constraints = ReplyConstraints(TOOLS, tool_choice)
    return model.takes(reply, constraints, start) and model.read(reply, constraints, start) == calls


def failures(name):
    cases = {label: [("plan_trip", arguments)] for label, arguments in SAMPLES.items()}
    cases["no arguments"] = [("plan", {})]
    cases["several"] = [*cases["plain"], ("plan", {}), *cases["any order"]]
    failed = {label for label, calls in cases.items() if not reads_back(name, calls)}
    if not reads_back(name, cases["plain"], "required"):
        failed.add("required")
    return failed


def test_the_calls_of_llama_cpps_templates_are_read_back():
    names = names_of_those_that_write_calls()
    failed = {name: labels for name in names if (labels := failures(name))}
    assert failed == FAILURES
    assert len(names) - len(failed) >= 60


@pytest.mark.parametrize("name", FROM_TRL)
def test_the_calls_of_trls_templates_are_read_back(name):
    assert speaker(name).own_reply(TOOLS, [("plan", {})])
    assert not failures(name)


def test_no_template_lets_a_wrong_call_through():
    wrong_calls = [
        ("cancel", {}),
        ("plan", {"city": "Oslo"}),
        ("plan_trip", {"Days": 3}),
        ("plan_trip", {"city": "Oslo", "Days": 2.5}),
        ("plan_trip", {"city": "Oslo", "seat": "roof"}),
        ("plan_trip", {"city": "Oslo", "home": {"Nights": 1}}),
    ]
    constraints = ReplyConstraints(TOOLS)
    let_through = []
    for name in names_of_those_that_write_calls():
        model = speaker(name)
        for tool, arguments in wrong_calls:
            reply = model.format.calls.write([(tool, json.dumps(arguments))])
            if model.takes(reply, constraints):
                let_through.append((name, tool, arguments))
    assert not let_through


def test_reasoning_and_text_are_set_apart_as_each_template_writes_them():
    call = ("plan_trip", SAMPLES["plain"])
    constraints = ReplyConstraints(TOOLS)
    failed = {}
    for name in names_of_those_that_write_calls():
        model = speaker(name)
        for content, calls in [("ANSWER", []), ("ANSWER", [call]), ("", [call])]:
            reply = model.own_reply(TOOLS, calls, content, "THOUGHT") or ""
            if not reply or "ANSWER" in reply.partition("plan_trip")[2]:
                continue  # it cannot write this reply, or moves the text to after the call
            before_thought, found, _ = reply.partition("THOUGHT")
            if not found:
                before_thought = reply.partition(model.format.reasoning.close)[0]
            start = "possible" if before_thought.strip() else "open"
            said = [("reasoning", "THOUGHT"), ("content", "ANSWER")]
            expected = [block for block in said if block[1] in reply] + calls
            blocks = model.read(reply, constraints, start)
            trimmed = [(kind, it.strip() if kind == "content" else it) for kind, it in blocks]
            if trimmed != expected or not model.takes(reply, constraints, start):
                failed[name] = reply
    assert list(failed) == ["NVIDIA-Nemotron-Nano-v2"]  # it ends the turn between text and calls


def test_calls_and_results_reach_every_templates_prompt():
    calls = [ToolCall("1", "plan_trip", '{"city": "Bergen"}'), ToolCall("2", "plan", "{}")]
    messages = [
        Message("system", "SYSTEM"),
        Message("user", "QUESTION"),
        Message("assistant", "REMARK", calls=calls, reasoning="THOUGHT"),
        Message("tool", "FIRST", call_id="1"),
        Message("tool", "SECOND", call_id="2"),
    ]
    texts = ["SYSTEM", "Lists the plans.", "QUESTION", "REMARK", "Bergen", "FIRST", "SECOND"]
    lost = {}
    for name in names_of_those_that_write_calls():
        prompt = speaker(name).prompt(messages, TOOLS)
        if missing := [text for text in texts if text not in prompt]:
            lost[name] = missing
    assert not lost
