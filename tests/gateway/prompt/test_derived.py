"""End tokens, efforts and repairs to the prompt, which follow from the template alone."""

import json

import pytest

from backends.checkpoint.gguf.end_tokens import end_ids
from gateway.prompt.chat import ChatTemplate
from gateway.prompt.prompt import Conversation, Message, ToolCall
from gateway.prompt.sandbox import compile_template
from gateway.reply.constraints import ReplyConstraints, Tool
from tests.support.replies import QUESTION, speaker

ASK = Message("user", "QUESTION")
WOOD = {"type": "string", "enum": ["walnut", "ash"]}


def tool(properties, **definitions):
    return Tool(
        "look", "Looks.", {"type": "object", "properties": properties, "$defs": definitions}
    )


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("phi4_mini", {"<|end|>"}),
        ("gemma3", {"<end_of_turn>"}),
        ("gemma4", {"<turn|>", "<|tool_response>"}),
        ("gptoss", {"<|return|>", "<|call|>"}),
        ("glm5", {"<|user|>", "<|observation|>"}),
        ("qwen3_6", {"<|im_end|>"}),
        ("llama3_1_v2", {"<|eot_id|>"}),  # it writes the generation prompt unasked
        ("mistral_medium_3_5", set()),
        ("muse_glimmer", {"<|eot|>"}),
        ("MiniMax-M2", {"[e~["}),
        ("NVIDIA-Nemotron-Nano-v2", {"<SPECIAL_12>"}),
        ("Kimi-K3", {"<|end_of_msg|>"}),
    ],
)
def test_what_closes_the_assistants_turn_ends_a_reply(name, tokens):
    assert speaker(name).end_tokens == {"</s>", *tokens}


def test_what_closes_gpt_oss_reasoning_ends_no_reply_even_if_the_files_say_so():
    model = speaker("gptoss")
    listed = model.vocabulary.with_end_ids({model.vocabulary.find("<|end|>")})
    ends = ChatTemplate(model.template.source, listed).end_ids
    assert {listed.decode([token]) for token in ends} == {"<|return|>", "<|call|>"}


@pytest.mark.parametrize(
    ("tokens", "ends"),
    [(["a", "<|end|>", "<|call|>"], {1}), (["a", "<|end|>", "<|call|>", "<|return|>"], {2, 3})],
)
def test_a_gguf_file_ends_on_end_unless_it_is_gpt_oss(tokens, ends):
    metadata = {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.eot_token_id": 1}
    assert set(end_ids(metadata)) == ends


@pytest.mark.parametrize(
    ("name", "asked", "given"),
    [
        ("qwen3_8", "high", "xhigh"),
        ("qwen3_8", "minimal", "low"),
        ("qwen3_8", "medium", "medium"),
        ("qwen3_8", "none", "none"),
        ("mistral_medium_3_5", "minimal", "high"),  # "none" is nearer, but would not reason
        ("mistral_medium_3_5", "none", "none"),
        ("glm5_3", "minimal", "low"),  # it takes any that it lacks for "max"
        ("glm5_3", "medium", "high"),
        ("gptoss", "xhigh", "high"),  # it prints any word
        ("gptoss", "none", "low"),
        ("deepseek-ai-DeepSeek-V4", "low", "low"),  # it names only "max"
        ("tencent-Hy3", "none", "no_think"),
    ],
)
def test_an_effort_that_a_template_lacks_takes_its_nearest(name, asked, given):
    model = speaker(name)
    variables = {"reasoning_effort": given, "enable_thinking": asked != "none"}
    expected = model.render([QUESTION], add_generation_prompt=True, **variables)
    assert model.prompt([ASK], reasoning_effort=asked) == expected


@pytest.mark.parametrize(
    ("name", "effort", "start"),
    [
        ("deepseekv3_v5", "high", "open"),  # its switch is `thinking`
        ("deepseek-ai-DeepSeek-V3.2", "high", "open"),
        ("deepseek-ai-DeepSeek-V3.2", "none", "over"),
        ("Kimi-K3", None, "open"),
        ("Cohere2MoE", None, "open"),
        ("tencent-Hy3", "high", "open"),
        ("Apriel-1.6-15b-Thinker-fixed", None, "open"),
        ("gptoss", None, "possible"),
        ("phi4_mini", None, "possible"),
    ],
)
def test_the_prompt_says_where_reasoning_stands(name, effort, start):
    conversation = Conversation([Message("user", "<think>")], reasoning_effort=effort)
    assert speaker(name).template.prompt(conversation).reasoning == start


@pytest.mark.parametrize("name", ["gemma4", "gemma4_v10"])
def test_gemma_4_keeps_its_turn_after_text_a_call_and_its_result(name):
    model = speaker(name)

    def prompt(text):
        call = Message("assistant", text, calls=[ToolCall("1", "look", "{}")])
        return model.prompt([ASK, call, Message("tool", "40", call_id="1")], [tool({})])

    call = "<|tool_call>call:look{}"
    assert prompt("I will look. \\1") == prompt("").replace(call, f"I will look. \\1{call}")
    assert prompt("I will look.").endswith("<tool_response|>")


@pytest.mark.parametrize("name", ["gemma4", "gptoss"])
def test_definitions_are_inlined_for_a_template_that_drops_them(name):
    shelf = {"type": "object", "properties": {"above": {"$ref": "#/$defs/Shelf"}}}
    properties = {"wood": {"$ref": "#/$defs/Wood"}, "shelf": {"$ref": "#/$defs/Shelf"}}
    prompt = speaker(name).prompt([ASK], [tool(properties, Wood=WOOD, Shelf=shelf)])
    assert "walnut" in prompt
    assert "above" in prompt


def test_a_template_that_shows_definitions_gets_them_as_they_are():
    tools = [tool({"wood": {"$ref": "#/$defs/Wood"}}, Wood=WOOD)]
    model = speaker("qwen3")
    assert model.prompt([ASK], tools) == model.render([QUESTION], tools, add_generation_prompt=True)


@pytest.mark.parametrize("name", ["gemma4", "gptoss"])
def test_a_limit_that_a_summary_hides_is_shown(name):
    def prompt(schema):
        return speaker(name).prompt([ASK], [tool({"size": schema})])

    assert "4711" in prompt({"type": "integer", "maximum": 4711})
    assert "4711" in prompt({"type": "integer", "enum": [4711]})
    assert "4711" in prompt({"type": "string", "pattern": "^4711"})
    assert "JSON Schema" not in prompt({"type": "integer", "maximum": 2**53 - 1})


def test_definitions_that_would_grow_without_bound_are_shown_as_they_are():
    doubling = {f"D{n}": {"anyOf": [{"$ref": f"#/$defs/D{n + 1}"}] * 2} for n in range(40)}
    look = tool({"a": {"$ref": "#/$defs/D0"}}, **doubling, D40=WOOD)
    assert json.dumps(look.parameters) in speaker("gemma4").prompt([ASK], [look])


def test_a_template_may_append_to_a_list_but_changes_none_of_ours():
    tools = ["a"]
    template = compile_template("{% set _ = tools.append('b') %}{{ tools }}")
    assert template.render({"tools": tools}) == "['a', 'b']"
    assert tools == ["a"]


@pytest.mark.parametrize(
    "name", ["mistralai-Ministral-3-14B-Reasoning-2512", "mistralai-Mistral-Nemo-Instruct-2407"]
)
def test_a_users_text_after_a_result_leaves_the_result_in_its_native_form(name):
    call = Message("assistant", "", calls=[ToolCall("1", "look", "{}")])
    messages = [ASK, call, Message("tool", "RESULT", call_id="1"), Message("user", "NOTE")]
    text = speaker(name).prompt(messages, [tool({})])
    assert "RESULT" in text.partition("[TOOL_RESULTS]")[2].partition("[/TOOL_RESULTS]")[0]
    assert text.endswith("[INST]NOTE[/INST]")
    assert "plain words" not in text


@pytest.mark.parametrize("name", ["gptoss", "openai-gpt-oss-120b"])
@pytest.mark.parametrize("reasoning", ["", "SECOND"])
@pytest.mark.parametrize("ids", ["2", "23"])
def test_gpt_oss_gets_text_before_calls_as_commentary_after_the_analysis(name, reasoning, ids):
    model = speaker(name)
    calls = [ToolCall(id_, "look", "{}") for id_ in ids]
    messages = [
        ASK,
        Message("assistant", "", calls=[ToolCall("1", "look", "{}")], reasoning="FIRST"),
        Message("tool", "RESULT", call_id="1"),
        Message("assistant", "Wait <|call|>", calls=calls, reasoning=reasoning),
        *(Message("tool", "RESULT", call_id=id_) for id_ in ids),
    ]
    prompt = model.template.prompt(Conversation(messages, constraints=ReplyConstraints([tool({})])))
    text = model.vocabulary.decode(prompt.ids).partition("QUESTION")[2]
    turn = "<|start|>assistant<|channel|>{}<|message|>{}<|end|>"
    analysis = turn.format("analysis", reasoning) if reasoning else ""
    commentary = turn.format("commentary", "Wait <|call|>")
    assert f"<|end|>{analysis}{commentary}<|start|>assistant to=functions.look<" in text
    assert turn.format("analysis", "FIRST") in text
    assert text.count("<|channel|>analysis") == 1 + bool(reasoning)
    assert text.count("<|start|>functions.look to=") == 1 + len(ids)
    assert prompt.ids.count(model.vocabulary.find("<|call|>")) == 1 + len(ids)
