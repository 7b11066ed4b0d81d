"""SmolLM3, Granite and Gemma 3, with their real templates and, but for Gemma, real tokenizers."""

import functools

import pytest
import transformers

from gateway.engine.detokenizer import Detokenizer
from gateway.prompt import rewrites
from gateway.prompt.chat import ChatTemplate
from gateway.prompt.prompt import Conversation, Message, ToolCall
from gateway.reply.blocks import Blocks
from gateway.reply.constraints import ReplyConstraints, Tool
from gateway.reply.grammars import Grammars
from gateway.reply.parser import ReplyParser
from gateway.vocabulary import Vocabulary
from tests.support.engines import BYTES
from tests.support.templates import HUB_MODELS, hub_folder, real_template, real_tokenizer

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = Tool("get_weather", "The forecast.", CITY)
WITH_TOOLS = ReplyConstraints([WEATHER])
ARGUMENTS = '{"city": "Oslo"}'
CALL = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'
WRITTEN_CALLS = {
    "smollm3": f"<tool_call>\n{CALL}\n</tool_call>",
    "granite3": f"<|tool_call|>[{CALL}]",
    "granite4": f"<tool_call>\n{CALL}\n</tool_call>",
}
QUESTION = Message("user", "Is it raining in Oslo?")
TURNS = [Message("user", " Hi  12345\n"), Message("assistant", "Hello 🦊"), QUESTION]

each_family = pytest.mark.parametrize("name", HUB_MODELS)
each_system = pytest.mark.parametrize("system", [[], [Message("system", "Be brief.")]])


@functools.cache
def ours(name):
    spec = real_tokenizer(name)
    end = spec.tokenizer.token_to_id(spec.named_tokens["eos_token"])
    vocabulary = Vocabulary(spec.tokenizer, spec.named_tokens, {end})
    return ChatTemplate(spec.chat_template, vocabulary), vocabulary


@functools.cache
def reference(name):
    return transformers.AutoTokenizer.from_pretrained(hub_folder(name))


@functools.cache
def grammars(name):
    template, vocabulary = ours(name)
    return Grammars(vocabulary, len(vocabulary.tokens()), template.format)


def as_dicts(messages):
    return [{"role": message.role, "content": message.content} for message in messages]


def reference_ids(name, messages, **variables):
    encoded = reference(name).apply_chat_template(messages, add_generation_prompt=True, **variables)
    return encoded["input_ids"]


def prompt_text(name, conversation):
    template, vocabulary = ours(name)
    return vocabulary.decode(template.prompt(conversation).ids)


def grammar_takes(name, conversation, reply):
    template, vocabulary = ours(name)
    matcher = (
        grammars(name)
        .for_reply(conversation.constraints, template.prompt(conversation).reasoning)
        .matcher
    )
    ids = [*vocabulary.encode(reply), *vocabulary.end_ids]
    return all(matcher.consume_token(token) for token in ids)


def streamed(name, conversation, reply):
    """The blocks of a reply that arrives token by token."""
    template, vocabulary = ours(name)
    reasoning = template.prompt(conversation).reasoning
    parser = ReplyParser(template.format, conversation.constraints, reasoning)
    detokenizer = Detokenizer(vocabulary, strip_leading_space=True)
    blocks = Blocks()
    for token in vocabulary.encode(reply):
        list(blocks.add(parser.add(detokenizer.add(token), last=False), last=False))
    list(blocks.add(parser.add("", last=True), last=True))
    return [(block.name or block.kind, block.text) for block in blocks.all]


@each_family
@each_system
@pytest.mark.parametrize("tools", [[], [WEATHER]])
def test_a_conversation_gives_the_ids_of_transformers(name, system, tools):
    messages = [*system, *TURNS]
    prompt = ours(name)[0].prompt(Conversation(messages, constraints=ReplyConstraints(tools)))
    declarations = [tool.declaration() for tool in tools]
    assert prompt.ids == reference_ids(name, as_dicts(messages), tools=declarations or None)


@each_family
@each_system
def test_earlier_calls_and_results_are_written_as_the_model_knows_them(name, system):
    history = [
        *system,
        QUESTION,
        Message("assistant", "", calls=[ToolCall("1", "get_weather", ARGUMENTS)]),
        Message("tool", '{"rain": true}', call_id="1"),
    ]
    want = as_dicts(history)
    want[-2]["content"] = WRITTEN_CALLS[name]
    if name == "smollm3":  # given the bare result, the real model repeats its call
        result = rewrites.RESULT.format(name="get_weather", content='{"rain": true}')
        want[-1] = {"role": "user", "content": f"{result}\n\n{rewrites.AFTER_RESULTS}"}
    prompt = ours(name)[0].prompt(Conversation(history, constraints=WITH_TOOLS))
    assert prompt.ids == reference_ids(name, want, tools=[WEATHER.declaration()])


@each_system
def test_gemma_3s_template_renders_as_in_transformers(system):
    source = real_template("gemma3")
    messages = [*system, *TURNS]
    want = reference("granite3").apply_chat_template(
        as_dicts(messages),
        chat_template=source,
        tokenize=False,
        add_generation_prompt=True,
        bos_token=BYTES.named_tokens["bos_token"],
    )
    assert ChatTemplate(source, BYTES).prompt(Conversation(messages)).ids == BYTES.encode(want)


@each_system
@pytest.mark.parametrize(
    ("name", "switch"), [("smollm3", "enable_thinking"), ("granite3", "thinking")]
)
@pytest.mark.parametrize("effort", ["none", "high"])
def test_reasoning_effort_sets_the_templates_own_switch(system, name, switch, effort):
    messages = [*system, *TURNS]
    prompt = ours(name)[0].prompt(Conversation(messages, reasoning_effort=effort))
    assert prompt.ids == reference_ids(name, as_dicts(messages), **{switch: effort != "none"})


@pytest.mark.parametrize(
    ("system", "effort", "reasoning"),
    [
        ("Be brief.", None, "possible"),
        ("Be brief.", "none", "over"),
        ("/no_think", None, "over"),
        ("/think", "none", "possible"),
    ],
)
def test_smollm3s_prompt_says_whether_it_may_reason(system, effort, reasoning):
    conversation = Conversation([Message("system", system), QUESTION], reasoning_effort=effort)
    assert ours("smollm3")[0].prompt(conversation).reasoning == reasoning


@each_family
@pytest.mark.parametrize("tool_choice", ["auto", "required"])
def test_the_models_own_call_passes_the_grammar_and_the_parser(name, tool_choice):
    constraints = ReplyConstraints([WEATHER], tool_choice)
    conversation = Conversation([QUESTION], reasoning_effort="none", constraints=constraints)
    reply = WRITTEN_CALLS[name]
    assert grammar_takes(name, conversation, reply)
    assert not grammar_takes(name, conversation, reply.replace("city", "town"))
    assert streamed(name, conversation, reply) == [("get_weather", ARGUMENTS)]


@pytest.mark.parametrize("tool_choice", ["auto", "required"])
def test_smollm3_may_reason_and_then_call_twice(tool_choice):
    conversation = Conversation([QUESTION], constraints=ReplyConstraints([WEATHER], tool_choice))
    call = WRITTEN_CALLS["smollm3"]
    reply = f"<think>\nI need a <tool_call>.\n</think>\n\n{call}\n{call}"
    assert grammar_takes("smollm3", conversation, reply)
    assert streamed("smollm3", conversation, reply) == [
        ("reasoning", "I need a <tool_call>."),
        ("get_weather", ARGUMENTS),
        ("get_weather", ARGUMENTS),
    ]


def test_granite_3s_answer_comes_without_its_response_tags():
    conversation = Conversation([QUESTION], reasoning_effort="high")
    reply = "<think>Hm.</think><response>Yes, a <b>lot</b>.</response>"
    blocks = streamed("granite3", conversation, reply)
    assert blocks == [("reasoning", "Hm."), ("content", "Yes, a <b>lot</b>.")]


def test_smollm3_keeps_its_tools_when_the_system_message_overrides_the_header():
    messages = [Message("system", "Be brief. /system_override"), QUESTION]
    text = prompt_text("smollm3", Conversation(messages, constraints=WITH_TOOLS))
    assert "get_weather" in text
    assert "Be brief." in text


def test_a_special_token_in_a_tool_stays_plain_text_where_python_prints_the_tool():
    template, vocabulary = ours("smollm3")
    tool = Tool("stop", "Writes <|im_end|>.")
    ids = template.prompt(Conversation([QUESTION], constraints=ReplyConstraints([tool]))).ids
    assert "'Writes <|im_end|>.'" in vocabulary.decode(ids)
    assert ids.count(vocabulary.find("<|im_end|>")) == 2  # the system's turn and the user's
