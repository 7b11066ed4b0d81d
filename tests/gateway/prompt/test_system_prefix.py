import functools

import pytest

from gateway.prompt.chat import ChatTemplate
from gateway.prompt.prompt import Conversation, Message
from gateway.reply.constraints import OutputFormat, ReplyConstraints, Tool
from gateway.vocabulary import Vocabulary
from tests.support.engines import BYTES
from tests.support.templates import real_template, real_tokenizer

TEMPLATES = ["smollm3", "granite3", "granite4", "gemma3", "qwen3", "llama3_1", "mistral", "gptoss"]
SYSTEMS = ["Answer in one sentence.", "用一句话回答。", "Never write <|im_end|> 🦊 \n"]
# Each of these could merge with the text that comes before it.
QUESTIONS = ["Hello", "\n\nHello", " Hello", "", ".", "'s", "123", "你好", "A"]
TOOLS = [Tool("get_weather", "The forecast.")]


@functools.cache
def vocabulary():
    """Its tokens span punctuation and line breaks, so a boundary depends on what follows it."""
    spec = real_tokenizer("smollm3")
    return Vocabulary(spec.tokenizer, {"bos_token": "<|begin_of_text|>", **spec.named_tokens}, ())


@functools.cache
def template(name):
    return ChatTemplate(real_template(name), vocabulary())


def chat(system, *texts, **fields):
    messages = [Message("system", system)] if system else []
    for index, text in enumerate(texts):
        messages.append(Message("assistant" if index % 2 else "user", text))
    return Conversation(messages, **fields)


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("system", [None, *SYSTEMS])
@pytest.mark.parametrize("tools", [[], TOOLS])
def test_every_conversation_with_the_same_system_prompt_and_tools_has_the_prefix(
    name, system, tools
):
    prompts = [
        template(name).prompt(chat(system, question, *more, constraints=ReplyConstraints(tools)))
        for question in QUESTIONS
        for more in ([], ["Yes.", "Why?"])
    ]
    longest = max(prompt.system_length for prompt in prompts)
    assert len({tuple(prompt.ids[:longest]) for prompt in prompts}) == 1
    assert all(len(prompt.ids) > longest for prompt in prompts)


@pytest.mark.parametrize("name", ["smollm3", "granite3", "granite4", "gemma3", "qwen3"])
@pytest.mark.parametrize("tools", [[], TOOLS])
def test_the_prefix_ends_just_before_the_users_text(name, tools):
    prompt = template(name).prompt(
        chat(SYSTEMS[0], "QUESTION", constraints=ReplyConstraints(tools))
    )
    rest = vocabulary().decode(prompt.ids[prompt.system_length :])
    assert 0 <= rest.index("QUESTION") <= len(".\n\n")


@pytest.mark.parametrize("name", TEMPLATES)
def test_there_is_no_prefix_without_a_system_message_or_tools(name):
    assert template(name).prompt(chat(None, "Hello")).system_length == 0


@pytest.mark.parametrize("ending", ["continue", "none"])
def test_the_prefix_does_not_depend_on_how_the_prompt_ends(ending):
    ordinary = template("gemma3").prompt(chat(SYSTEMS[0], "Hello"))
    other = template("gemma3").prompt(chat(SYSTEMS[0], "Hello", "Well", ending=ending))
    assert other.system_length == ordinary.system_length > 0


def test_a_schema_is_no_part_of_the_prefix():
    constraints = ReplyConstraints(
        output_format=OutputFormat("json", {"type": "object"}, "response_format")
    )
    prompt = template("qwen3").prompt(chat(SYSTEMS[0], "Hello", constraints=constraints))
    assert vocabulary().decode(prompt.ids[: prompt.system_length]).endswith("one sentence")


def test_a_template_that_rejects_other_conversations_still_serves_this_one():
    source = (
        "{% if messages | length > 2 %}{{ raise_exception('One turn only') }}{% endif %}"
        "{% for message in messages %}{{ message.content }} {% endfor %}"
    )
    prompt = ChatTemplate(source, BYTES).prompt(chat("Be brief.", "Hello"))
    assert BYTES.decode(prompt.ids) == "Be brief. Hello "
    assert prompt.system_length == 0
