"""A model that would reason for ever, held to a budget, in each real form of reasoning."""

from dataclasses import replace

import numpy as np
import pytest

from backends.ops.protocol import token_ids
from gateway.catalog.model import Model
from gateway.engine.job import Sampling
from gateway.engine.reasoning_closer import GRACE_TOKENS
from gateway.prompt.prompt import Conversation, Message
from gateway.reply.constraints import OutputFormat, ReplyConstraints, Tool
from gateway.requests.plan import plan
from gateway.requests.request import GenerationRequest, SamplingOptions
from tests.support.engines import Run, substance
from tests.support.replies import parsed, speaker
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import first_choice, serve_models, user

MUSING = "hm" * 100
STOCK = Tool("stock", parameters={"type": "object", "properties": {"n": {"type": "integer"}}})
CALL = '<tool_call>\n{"name": "stock", "arguments": {"n": 1234567}}\n</tool_call>'
# What the model writes to open its reasoning, what closes that, and what opens its answer.
FORMS = {
    "qwen3": ("<think>", "</think>", ""),
    "qwen3_5_think": ("", "</think>", ""),
    "gemma4": ("<|channel>thought", "<channel|>", ""),
    "gptoss": (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant",
        "<|channel|>final<|message|>",
    ),
    "mistral_medium_3_5": ("[THINK]", "[/THINK]", ""),
}


class Thinker(ScriptedBackend):
    """It follows its script until its reply holds `close`, and then says `answer`."""

    def __init__(self, name, script, answer, **info):
        self.voice = speaker(name)
        vocabulary = self.voice.vocabulary
        super().__init__(vocabulary.encode(script), context=8192, **info)
        self.info = replace(self.info, vocab_size=len(vocabulary.tokens()))
        self._close = "".join(map(chr, vocabulary.encode(FORMS[name][1])))
        self._answer = vocabulary.encode(answer)
        self._end = vocabulary.find("</s>")
        self._replies = {}

    def submit(self, spans):
        return super().submit([replace(span, tokens=token_ids(span.tokens)) for span in spans])

    def _feed(self, span):
        self._fed = self._replies.setdefault(span.cache, {})
        self._fed.update(enumerate(span.tokens, span.position - len(span.cache.prompt)))
        return super()._feed(span)

    def _logits(self, said):
        reply = "".join(chr(self._fed[index]) for index in range(said))
        _, closed, after = reply.partition(self._close)
        rest = self._answer[len(after) :] if closed else self.script[said:]
        logits = np.zeros(self.info.vocab_size, np.float32)
        logits[rest[0] if rest else self._end] = 50
        return logits

    def model(self, **fields):
        voice = self.voice
        parts = (voice.vocabulary, voice.template, Sampling(), 8192, None, voice.grammars)
        return Model("acme/Thinker", self, *parts, **fields)


def run(thinker, budget, *, choices=1, drafts=False, **constraints):
    """Each choice's reply, and the blocks of the first."""
    constraints = ReplyConstraints(**constraints)
    conversation = Conversation(
        [Message("user", "Hi")], reasoning_effort="high", constraints=constraints
    )
    request = GenerationRequest(
        conversation,
        "messages",
        SamplingOptions(seed=1),
        max_tokens=300,
        choices_per_prompt=choices,
        top_logprobs=0,
        reasoning_budget=budget,
    )
    model = thinker.model(drafts=drafts)
    replies = Run().all(*plan(request, model, "", None).jobs)
    start = model.template.prompt(conversation).reasoning
    return replies, parsed(model.template.format, replies[0].text, (), constraints, start)


@pytest.mark.parametrize("with_format", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_reasoning_is_closed_at_its_budget_and_the_answer_follows(name, with_format):
    opening, _, text_open = FORMS[name]
    thinker = Thinker(name, opening + MUSING, text_open + "42")
    budget = len(thinker.voice.vocabulary.encode(opening)) + 10
    output_format = OutputFormat("regex", "[0-9]+", "regex") if with_format else None
    (reply,), blocks = run(thinker, budget, output_format=output_format)
    assert blocks == [("reasoning", MUSING[:10]), ("content", "42")]
    assert reply.finish == "stop"


@pytest.mark.parametrize("name", FORMS)
def test_a_budget_of_nothing_leaves_no_reasoning(name):
    opening, _, text_open = FORMS[name]
    _, blocks = run(Thinker(name, opening + MUSING, text_open + "42"), 0)
    assert blocks == [("content", "42")]


def test_gpt_oss_cannot_open_its_reasoning_again():
    opening, _, text_open = FORMS["gptoss"]
    thinker = Thinker("gptoss", opening + MUSING, opening + MUSING)
    (reply,), _ = run(thinker, 20)
    assert reply.text.count(opening) == 1
    assert text_open in reply.text


@pytest.mark.parametrize(
    "script", ["No reasoning, but a long answer that names <think>.", "<think>a</think>"]
)
def test_a_reply_that_is_not_reasoning_at_the_budget_is_left_alone(script):
    thinker = Thinker("qwen3", script, "A long answer.")
    assert substance(run(thinker, 5)[0][0]) == substance(run(thinker, None)[0][0])


@pytest.mark.parametrize("budget", [4, 5, 10, 18, 40])
def test_a_call_that_ends_the_reasoning_is_not_broken(budget):
    _, blocks = run(Thinker("qwen3", f"<think>hm{CALL}", ""), budget, tools=[STOCK])
    assert blocks == [("reasoning", "hm"), ("stock", '{"n": 1234567}')]


def test_a_call_in_pairs_that_ends_the_reasoning_is_not_broken():
    script = "<|channel>thought\nhm<|tool_call>call:stock{n:1234567}<tool_call|>"
    _, blocks = run(Thinker("gemma4", script, ""), 14, tools=[STOCK])
    assert blocks == [("reasoning", "hm"), ("stock", '{"n": 1234567}')]


def test_a_call_may_follow_reasoning_that_was_closed():
    _, blocks = run(Thinker("qwen3", f"<think>{MUSING}", CALL), 5, tools=[STOCK])
    assert blocks == [("reasoning", "hmhm"), ("stock", '{"n": 1234567}')]


def test_a_closing_that_the_model_has_begun_is_not_written_twice():
    opening, closing, text_open = FORMS["gptoss"]
    thinker = Thinker("gptoss", f"{opening}hm{closing}", text_open + "42")
    budget = len(thinker.voice.vocabulary.encode(f"{opening}hm<|end|>"))
    assert run(thinker, budget)[1] == [("reasoning", "hm"), ("content", "42")]


def test_a_tag_that_never_ends_delays_the_closing_only_so_long():
    _, blocks = run(Thinker("qwen3", "<think>" + "<" * 200, "42"), 5)
    assert blocks == [("reasoning", "<" * (4 + GRACE_TOKENS)), ("content", "42")]


@pytest.mark.parametrize("tools", [[], [STOCK]])
def test_no_character_is_cut_in_two(tools):
    _, blocks = run(Thinker("qwen3", "<think>" + "🍐" * 50, "42"), 6, tools=tools)
    assert blocks == [("reasoning", "🍐🍐"), ("content", "42")]


@pytest.mark.parametrize("overlap", [False, True])
def test_drafts_overlap_and_other_choices_change_nothing(overlap):
    script = f"<think>{MUSING}"
    (plain,), _ = run(Thinker("qwen3", script, "42"), 90)
    thinker = Thinker("qwen3", script, "42", supports_overlap=overlap)
    replies, _ = run(thinker, 90, choices=2, drafts=True)
    assert list(map(substance, replies)) == [substance(plain)] * 2
    assert len(thinker.steps) < 60, "nothing was drafted"
    assert plain.tokens[90].sampled.logprob == pytest.approx(-50)


def test_the_budget_of_a_request_reaches_the_engine():
    script = "<think>" + MUSING
    with serve_models(scripted_model(ScriptedBackend(script))) as client:
        thinking = {"type": "enabled", "budget_tokens": 11}
        body = {"messages": user("Hi"), "max_tokens": 21, "thinking": thinking}
        blocks = client.post("/v1/messages", json=body).json()["content"]
        message = first_choice(client.chat(thinking_token_budget=11, max_tokens=21))["message"]
    assert (blocks[0]["thinking"], blocks[1]["text"]) == ("hmhm", "hm")
    assert (message["reasoning_content"], message["content"]) == ("hmhm", "hm")
