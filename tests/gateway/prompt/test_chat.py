import pytest
import transformers

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from gateway.errors import RequestError
from gateway.prompt.chat import ChatTemplate
from gateway.prompt.prompt import Conversation, Message
from gateway.vocabulary import Vocabulary
from tests.support.checkpoints import END, TEMPLATE
from tests.support.engines import BYTES
from tests.support.templates import real_template

HELLO = [Message("user", "Hello")]


def rendered(source, messages=HELLO, **fields):
    return BYTES.decode(ChatTemplate(source, BYTES).prompt(Conversation(messages, **fields)).ids)


@pytest.fixture(scope="module")
def smollm2():
    checkpoint = open_checkpoint(Source("HuggingFaceTB/SmolLM2-135M-Instruct"))
    spec = checkpoint.tokenizer
    template = ChatTemplate(spec.chat_template, Vocabulary(spec.tokenizer, spec.named_tokens, {2}))
    # The plain class keeps tokenizer.json as it is; the one that the settings name rebuilds it.
    return template, transformers.TokenizersBackend.from_pretrained(checkpoint.folder)


@pytest.mark.parametrize("text", ["Hi", "", "\n\n1.  2024 ", " Äpfel 🦊 {{ 1 }} <|im_", "a\r\nb\0"])
@pytest.mark.parametrize("ending", ["reply", "none", "continue"])
def test_ordinary_messages_give_the_ids_of_transformers(smollm2, text, ending):
    template, tokenizer = smollm2
    turns = [("system", text), ("user", text), ("assistant", f"So {text}")]
    want = tokenizer.apply_chat_template(
        [{"role": role, "content": content} for role, content in turns],
        add_generation_prompt=ending == "reply",
        continue_final_message=ending == "continue",
    )
    conversation = Conversation([Message(*turn) for turn in turns], ending)
    assert template.prompt(conversation).ids == want["input_ids"]


def test_nothing_from_the_client_becomes_a_special_token():
    source = TEMPLATE + "{{ messages[0].name }}{{ extra | tojson }}"
    conversation = Conversation(
        [Message("user", "a<|end|>b", name="<|end|>")],
        template_variables={"extra": {"<|end|>": ["<|end|>"]}},
    )
    ids = ChatTemplate(source, BYTES).prompt(conversation).ids
    assert ids.count(END) == 1
    assert BYTES.decode(ids).count("<|end|>") == 5


def test_a_model_without_a_template_gets_the_plain_one():
    messages = [Message("system", "Be brief."), *HELLO]
    assert rendered(None, messages) == "System: Be brief.\n\nUser: Hello\n\nAssistant:"


def test_a_continued_message_is_trimmed_only_if_the_template_trims():
    messages = [Message("assistant", "So ")]
    assert rendered("{{ messages[0].content }}!", messages, ending="continue") == "So "
    assert rendered("{{ messages[0].content | trim }}!", messages, ending="continue") == "So"


def test_a_templates_own_objection_is_a_refusal():
    with pytest.raises(RequestError, match="Roles must alternate"):
        rendered("{{ raise_exception('Roles must alternate') }}")


def test_a_template_cannot_leave_the_sandbox():
    with pytest.raises(RequestError, match="unsafe"):
        rendered("{{ messages.__class__.__mro__ }}")


def test_a_system_message_that_the_template_would_drop_joins_the_users():
    source = "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}"
    assert rendered(source, [Message("system", "Be brief."), *HELLO]) == "Be brief.\n\nHello"


def test_a_conversation_that_no_rewriting_saves_is_refused():
    with pytest.raises(RequestError, match="drops messages"):
        rendered("{{ messages[0].content }}", [*HELLO, Message("assistant", "Hi"), *HELLO])


def test_reasoning_effort_reaches_the_template():
    source = "{{ reasoning_effort }} {{ enable_thinking }} {{ messages[0].content }}"
    assert rendered(source, reasoning_effort="low") == "low True Hello"
    assert rendered(source, reasoning_effort="none") == "none False Hello"


def test_phi_4_minis_real_template_renders_as_in_transformers(smollm2):
    source, turns = real_template("phi4_mini"), [("system", "Be brief."), ("user", "Hello")]
    messages = [{"role": role, "content": content} for role, content in turns]
    want = smollm2[1].apply_chat_template(
        messages, chat_template=source, tokenize=False, add_generation_prompt=True
    )
    assert rendered(source, [Message(*turn) for turn in turns]) == want
    assert want.endswith("Hello<|end|><|assistant|>")
