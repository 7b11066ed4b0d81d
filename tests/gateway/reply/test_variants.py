"""What models write beyond the one spelling that their templates render."""

import pytest

from gateway.reply.constraints import OutputFormat, ReplyConstraints, Tool
from tests.support.replies import Speaker, speaker

PROPERTIES = {"days": {"type": "integer"}, "city": {"type": "string"}, "tags": {"type": "array"}}
TOOL = Tool("forecast", "", {"type": "object", "properties": PROPERTIES, "required": ["city"]})
WITH_TOOL = ReplyConstraints([TOOL])
OSLO = '{"city": "Oslo"}'
CALL = ("forecast", {"city": "Oslo"})
ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
PREAMBLE = "<|channel|>commentary<|message|>One moment.<|end|><|start|>assistant"


def blocks(model, reply, constraints=WITH_TOOL, reasoning="possible"):
    assert model.takes(reply, constraints, reasoning)
    return model.read(reply, constraints, reasoning)


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("llama3_1", f'<|python_tag|>{{"name": "forecast", "parameters": {OSLO}}}'),
        ("llama3_1", f'{{"type": "function", "name": "forecast", "parameters": {OSLO}}}'),
        ("llama3_1", '{"name":"forecast","parameters":{"city":"Oslo"}}'),
        (
            "llama3_1",
            '\n{\n    "type" : "function",\n    "name": "forecast",\n'
            '    "parameters": {\n        "city": "\\u004fslo"\n    }\n}\n',
        ),
        (
            "gptoss",
            f"<|channel|>commentary to=functions.forecast <|constrain|>json<|message|>{OSLO}",
        ),
        ("gptoss", f" to=functions.forecast<|channel|>commentary<|message|>{OSLO}<|call|>"),
        ("lfm2", '<|tool_call_start|>[forecast(city="Oslo")]<|tool_call_end|>'),
        ("lfm2_v3", "<|tool_call_start|>[forecast(city='Osl\\x6f')]<|tool_call_end|>"),
        (
            "qwen3_6",
            "<tool_call><function=forecast><parameter=city>\nOslo</parameter></function></tool_call>",
        ),
        (
            "HuggingFaceTB-SmolLM3-3B",
            f'<tool_call>{{"name": "forecast", "arguments": {OSLO}}}</tool_call>',
        ),
        (
            "ibm-granite-granite-3.3-2B-Instruct",
            f'<|tool_call|>[{{"name": "forecast", "arguments": {OSLO}}}]',
        ),
    ],
)
def test_another_spelling_is_the_same_call(name, reply):
    assert blocks(speaker(name), reply) == [CALL]


@pytest.mark.parametrize("text", ['{"answer": 4}', 'Like {"name": "Ada"}.', "[1, 2]"])
def test_llama_may_answer_with_json_that_is_no_call(text):
    assert blocks(speaker("llama3_1"), text) == [("content", text)]


def test_gpt_oss_may_comment_before_a_call_or_an_answer():
    model = speaker("gptoss")
    call = f"<|channel|>commentary to=functions.forecast <|constrain|>json<|message|>{OSLO}<|call|>"
    answer = "<|channel|>final<|message|>Rain.<|return|>"
    thought = ("reasoning", "Hm.")
    assert blocks(model, ANALYSIS + PREAMBLE + call) == [thought, ("content", "One moment."), CALL]
    both = [thought, ("content", "One moment.\n\nRain.")]
    assert blocks(model, ANALYSIS + PREAMBLE + answer) == both
    assert model.read(ANALYSIS + PREAMBLE + answer, ReplyConstraints()) == both


@pytest.mark.parametrize("name", ["qwen3", "qwen3_6", "glm5", "gemma4", "deepseekv4_1_flash"])
@pytest.mark.parametrize("reasoning", ["open", "possible"])
def test_a_call_ends_reasoning_that_was_not_closed(name, reasoning):
    model = speaker(name)
    start = model.format.reasoning.open if reasoning == "possible" else ""
    call = model.format.calls.write([("forecast", OSLO)])
    reply = f"{start}I will look.\n{call}"
    assert blocks(model, reply, reasoning=reasoning) == [("reasoning", "I will look."), CALL]
    assert not model.takes(
        reply.replace("city", "town") + model.format.reasoning.close, WITH_TOOL, reasoning
    )


@pytest.mark.parametrize("name", ["qwen3_6", "glm5"])
@pytest.mark.parametrize("called", ["fore", "forecast"])
def test_a_call_within_reasoning_may_have_a_name_that_begins_another(name, called):
    model = speaker(name)
    constraints = ReplyConstraints([TOOL, Tool("fore", "", TOOL.parameters)])
    mention = f"Use {model.format.calls.open[0]}?"
    reply = mention + model.format.calls.write([(called, OSLO)])
    read = blocks(model, reply, constraints, "open")
    assert read == [("reasoning", mention), (called, {"city": "Oslo"})]


def test_a_call_within_reasoning_is_enforced_however_it_is_spaced():
    model = speaker("qwen3_6")
    call = model.format.calls.write([("forecast", OSLO)]).replace("\n<function", "     <function")
    assert blocks(model, f"Hm.{call}", reasoning="open") == [("reasoning", "Hm."), CALL]


def test_a_call_stays_reasoning_where_no_tool_may_be_called():
    model = speaker("qwen3_6")
    call = model.format.calls.write([("forecast", OSLO)])
    read = blocks(model, f"{call}</think>No.", ReplyConstraints([TOOL], "none"), "open")
    assert read == [("reasoning", call), ("content", "No.")]


def test_a_continued_answer_is_not_opened_again():
    reply = " and wind.<|return|>"
    assert blocks(speaker("gptoss"), reply, reasoning="answering") == [("content", " and wind.")]


def test_a_format_may_hold_the_tag_that_opens_a_call():
    shape = OutputFormat("json", {"type": "object"}, "response_format")
    constraints = ReplyConstraints([TOOL], output_format=shape)
    answer = '{"tag": "<tool_call>"}'
    call = speaker("qwen3").format.calls.write([("forecast", OSLO)])
    assert blocks(speaker("qwen3"), answer, constraints) == [("content", answer)]
    assert blocks(speaker("qwen3"), call, constraints) == [CALL]


@pytest.mark.parametrize("schema", [{}, {"properties": {"name": {"type": "string"}}}])
def test_llama_may_give_a_json_answer_that_begins_as_its_calls_do(schema):
    model = speaker("llama3_1")
    shape = OutputFormat("json", {"type": "object", **schema}, "response_format")
    constraints = ReplyConstraints([TOOL], output_format=shape)
    for answer in ('{"name": "Ada", "age": 36}', '{"name": "forecast"}', '{"age": 36}'):
        assert blocks(model, answer, constraints) == [("content", answer)]
    assert blocks(model, model.format.calls.write([("forecast", OSLO)]), constraints) == [CALL]


def invented(call, between="", start="", end=""):
    """A template that no model has, around the Jinja for one call."""
    return Speaker(
        "{% for m in messages %}<|{{ m.role }}|>"
        "{% if m.reasoning_content %}<muse>{{ m.reasoning_content }}</muse>{% endif %}"
        f"{{{{ m.content }}}}{{% if m.tool_calls %}}{start}"
        "{% for c in m.tool_calls | map(attribute='function') %}"
        f"{call}{{% if not loop.last %}}{between}{{% endif %}}{{% endfor %}}{end}{{% endif %}}"
        "<|over|>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )


EACH = "{% for k, v in c.arguments.items() %}"
BARE = "{{ v if v is string else v | tojson }}"
MARKED = "{{ '<q>' + v + '<q>' if v is string else v | tojson }}"
COMMA = "{{ '' if loop.last else ', ' }}{% endfor %}"


@pytest.mark.parametrize(
    "form",
    [
        ("@@run {{ c.name }} with {{ c.arguments | tojson(indent=2) }};", "\n"),
        ("{{ c | tojson }}", ", ", "functools[", "]"),
        ("{{ c.name }}(" + EACH + "{{ k }}={{ v | tojson }}" + COMMA + ")", ", ", "[", "]"),
        ("<use>{{ c.name }}" + EACH + "<{{ k }}>" + BARE + "</{{ k }}>{% endfor %}</use>",),
        ("<go>{{ c.name }}|" + EACH + "{{ k }}:" + MARKED + COMMA + "</go>",),
    ],
)
def test_a_form_that_no_table_lists_is_learnt_from_its_template(form):
    model = invented(*form)
    calls = [("forecast", {"city": 'a "b"\n', "tags": ["x", {"y": None}], "days": 2}), CALL]
    reply = model.own_reply([TOOL], calls, reasoning="Hm.")
    assert blocks(model, reply) == [("reasoning", "Hm."), *calls]
    assert blocks(model, "[1] is a note.<|over|>") == [("content", "[1] is a note.")]


def test_a_form_that_cannot_be_read_back_gives_way_to_an_instruction():
    model = invented("<{{ c.name }}>{{ c.arguments | tojson }}</{{ c.name }}>")
    assert not model.format.calls.native
    call = f'<tool_call>\n{{"name": "forecast", "arguments": {OSLO}}}\n</tool_call>'
    assert blocks(model, call) == [CALL]
