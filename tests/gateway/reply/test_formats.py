"""Each format, from a real template: the prompt keeps all, and the parser reads what it writes."""

import functools
import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.prompt.chat import ChatTemplate
from gateway.prompt.prompt import Conversation, Message, ToolCall
from gateway.reply.blocks import Blocks
from gateway.reply.constraints import ReplyConstraints, Tool
from gateway.reply.grammars import Grammars
from gateway.reply.parser import ReplyParser
from tests.support.checkpoints import END, VOCABULARY
from tests.support.engines import BYTES
from tests.support.templates import real_template

PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}, "hours": {"type": "array"}}
PROPERTIES = {name: schema | {"description": name} for name, schema in PROPERTIES.items()}
TOOLS = [
    Tool(
        "get_weather",
        "The forecast.",
        {"type": "object", "properties": PROPERTIES, "required": ["city"]},
    ),
    Tool("get", "Anything else."),
]
ARGUMENTS = {"city": ' "Øslo" }]\n\\', "days": 2, "hours": [6]}
CALLS = [("get_weather", ARGUMENTS), ("get", {})]
OPENINGS = {
    "qwen3": "<tool_call>",
    "qwen2_5": "<tool_call>",
    "qwen3_coder": "<tool_call>",
    "llama3_1": '{"name": "',
    "mistral_medium_3_5": "[TOOL_CALLS]",
    "phi4_mini": "<|tool_call|>",
    "smollm2": "<tool_call>",
    "smollm3": "<tool_call>",
    "granite3": "<|tool_call|>",
    "granite4": "<tool_call>",
    "gemma4": "<|tool_call>",
    "gemma3": "<tool_call>",
    "gptoss": " to=functions.",
}
EVERY_TEMPLATE = [
    *OPENINGS,
    "mistral",
    "mistral_v2",
    "llama3",
    "phi3",
    "deepseek_r1_distill",
    "glm4moe",
    "cohere",
]


def two_turns(calls):
    made = [ToolCall(f"id{i}", name, json.dumps(values)) for i, (name, values) in enumerate(calls)]
    results = [Message("tool", f"RESULT{i}", call_id=call.id) for i, call in enumerate(made)]
    return [
        Message("system", "SYSTEM"),
        Message("user", "QUESTION"),
        Message("assistant", "", calls=made),
        *results,
    ]


@functools.cache
def template_of(name):
    return ChatTemplate(real_template(name), BYTES)


def format_of(name):
    return template_of(name).format


def prompt_text(name, messages):
    template = template_of(name)
    return template, BYTES.decode(
        template.prompt(Conversation(messages, constraints=ReplyConstraints(TOOLS))).ids
    )


def parsed(form, text, cuts=(), constraints=None, reasoning="possible"):
    parser, blocks = ReplyParser(form, constraints or ReplyConstraints(TOOLS), reasoning), Blocks()
    for start, end in pairwise([0, *sorted(cuts), None]):
        list(blocks.add(parser.add(text[start:end], last=end is None), last=end is None))
    return [(block.name or block.kind, block.text) for block in blocks.all]


@pytest.mark.parametrize("name", EVERY_TEMPLATE)
def test_nothing_that_the_client_sent_vanishes(name):
    messages = two_turns(CALLS)
    messages[2] = Message("assistant", "REMARK", calls=messages[2].calls)
    messages += [Message("system", "REMINDER"), Message("user", "AGAIN"), Message("user", "MORE")]
    _, text = prompt_text(name, messages)
    for part in (
        "SYSTEM",
        "QUESTION",
        "REMARK",
        "RESULT0",
        "RESULT1",
        "REMINDER",
        "AGAIN",
        "MORE",
        "Øslo",
        "The forecast.",
    ):
        assert part in text


@pytest.mark.parametrize("name", OPENINGS)
@settings(max_examples=25)
@given(cuts=st.lists(st.integers(0, 330), max_size=60))
def test_the_parser_reads_the_templates_own_calls_wherever_the_text_is_split(name, cuts):
    calls = CALLS if format_of(name).calls.separator else CALLS[:1]
    template, text = prompt_text(name, two_turns(calls))
    said = text[text.index(OPENINGS[name], text.index("QUESTION")) :]
    assert [
        (n, json.loads(arguments)) for n, arguments in parsed(template.format, said, cuts)
    ] == calls


@pytest.mark.parametrize("name", OPENINGS)
def test_the_grammar_takes_a_right_call_and_no_wrong_one(name):
    form = format_of(name)
    grammars = Grammars(BYTES, VOCABULARY, form)

    def takes(tool, arguments, **constraints):
        ids = [*form.calls.write([(tool, json.dumps(arguments, ensure_ascii=False))]).encode(), END]
        return grammars.for_reply(
            ReplyConstraints(TOOLS, **constraints), "over"
        ).matcher.validate_tokens(ids) == len(ids)

    assert takes(*CALLS[0]) and takes(*CALLS[1]) and takes(*CALLS[0], tool_choice="required")  # noqa: PT018
    assert not takes("get_time", {})
    assert not takes("get_weather", {"days": 2})
    assert not takes("get_weather", {"city": "Oslo", "days": 2.5})
    assert not takes(*CALLS[0], tool_choice="none")
    assert not takes(*CALLS[0], tool_choice="required", allowed_names=["get"])


@pytest.mark.parametrize("name", ["qwen3", "smollm3", "granite3", "gemma4", "mistral_medium_3_5"])
def test_after_reasoning_a_model_with_tools_may_answer_or_call(name):
    form = format_of(name)
    grammars = Grammars(BYTES, VOCABULARY, form)
    call = form.calls.write([("get", "{}")])
    thought = f"{form.reasoning.open}Shall I write {form.calls.open[0]}?{form.reasoning.close}"
    for reasoning in (
        "",
        thought,
        f"{thought}\n\n",
        f"{form.reasoning.open}Hm.{form.reasoning.close}",
    ):
        for answer in ("No need.", call, f"One moment. {call}"):
            matcher = grammars.for_reply(ReplyConstraints(TOOLS), "possible").matcher
            ids = [*(reasoning + answer).encode(), END]
            assert matcher.validate_tokens(ids) == len(ids), reasoning + answer


@pytest.mark.parametrize(
    ("name", "start", "text"),
    [
        ("qwen3", "possible", "<think>\nHm, <b>.\n</think>\n\nYes </think>."),
        ("qwen3", "open", "Hm, <b>.\n</think>\n\nYes </think>."),
        (
            "gptoss",
            "possible",
            "<|channel|>analysis<|message|>Hm, <b>.<|end|><|start|>assistant"
            "<|channel|>final<|message|>Yes </think>.",
        ),
    ],
)
@settings(max_examples=25)
@given(cuts=st.lists(st.integers(0, 120), max_size=40))
def test_reasoning_is_set_apart_wherever_the_text_is_split(name, start, text, cuts):
    blocks = parsed(format_of(name), text, cuts, reasoning=start)
    assert blocks == [("reasoning", "Hm, <b>."), ("content", "Yes </think>.")]


@pytest.mark.parametrize("name", OPENINGS)
@settings(max_examples=40)
@given(data=st.data())
def test_any_text_parses_alike_whole_and_by_characters(name, data):
    form = format_of(name)
    call = form.calls.write([("get_weather", json.dumps(ARGUMENTS))])
    parts = st.sampled_from(
        [call, call[:30], call[:60], form.reasoning.open, form.reasoning.close, " \n", '"', "}"]
    )
    text = "".join(data.draw(st.lists(parts | st.text(max_size=3), max_size=6)))
    assert parsed(form, text, range(len(text))) == parsed(form, text)


@pytest.mark.parametrize(
    ("name", "variables", "start"),
    [
        ("qwen3", {}, "possible"),
        ("qwen3", {"enable_thinking": False}, "over"),
        ("qwen3_thinking_2507", {}, "open"),
    ],
)
def test_the_prompt_says_where_reasoning_stands(name, variables, start):
    conversation = Conversation([Message("user", "<think>")], template_variables=variables)
    assert ChatTemplate(real_template(name), BYTES).prompt(conversation).reasoning == start


def test_a_tokenizers_response_template_gives_the_marks():
    calls = {"open_pattern": r"\n?<\|go\|>", "close_pattern": r"<\|done\|>\s*", "content": "json"}
    fields = {
        "thinking": {"open": "[[", "close": "]]"},
        "tool_calls": calls | {"transform": {"function": "{content}"}},
    }
    form = ChatTemplate("", BYTES, {"fields": fields}).format
    text = '[[Hm]]<|go|>{"name": "get", "arguments": {}}<|done|>'
    assert parsed(form, text) == [("reasoning", "Hm"), ("get", "{}")]
