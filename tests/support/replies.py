"""A chat template with a small vocabulary of its own, to put replies through grammar and parser."""

import contextlib
import functools
import json
import re
from itertools import pairwise
from unittest import mock

from gateway.prompt.chat import ChatTemplate
from gateway.prompt.prompt import Conversation
from gateway.prompt.sandbox import compile_template
from gateway.reply.blocks import Blocks
from gateway.reply.constraints import ReplyConstraints
from gateway.reply.grammars import Grammars
from gateway.reply.parser import ReplyParser
from gateway.vocabulary import Vocabulary
from tests.support.checkpoints import byte_tokenizer
from tests.support.llama_cpp import llama_cpp_path
from tests.support.templates import real_template, real_tokenizer

NAMED = {"bos_token": "<s>", "eos_token": "</s>"}
QUESTION = {"role": "user", "content": "QUESTION"}
MARK = re.compile(r"<[|｜/]?[\w:▁|｜\"]+>|\[/?[A-Z_]{4,}\]|\[e~\[")


@functools.cache
def speaker(name):
    """By the name of a template of llama.cpp, which has a hyphen or a capital, or of trl."""
    if re.fullmatch(r"[a-z0-9_]+", name):
        return Speaker(real_template(name))
    return Speaker(llama_cpp_path(f"models/templates/{name}.jinja").read_text("utf-8"))


@functools.cache
def real_speaker(name):
    """With a real vocabulary, whose long tokens give a grammar's lexer far more work."""
    spec = real_tokenizer("granite4")
    end = spec.tokenizer.token_to_id(spec.named_tokens["eos_token"])
    vocabulary = Vocabulary(spec.tokenizer, spec.named_tokens, {end})
    return Speaker(real_template(name), vocabulary)


class Speaker:
    """By default, each tag of the template is a special token, and only </s> is named as an end."""

    def __init__(self, source, vocabulary=None):
        self._jinja = compile_template(source)
        vocabulary = vocabulary or self._small_vocabulary(source)
        with mock.patch("gateway.prompt.chat.compile_template", return_value=self._jinja):
            self.template = ChatTemplate(source, vocabulary)  # compiling is most of its time
        (self._end,) = vocabulary.end_ids
        self.vocabulary = vocabulary.with_end_ids(self.template.end_ids)
        self.format = self.template.format
        self.grammars = Grammars(self.vocabulary, len(vocabulary.tokens()), self.format)
        self._grammars = {}

    def _small_vocabulary(self, source):
        answer = {"role": "assistant", "content": "A"}
        turns = self.render([QUESTION, answer, QUESTION])  # some templates compute their tags
        marks = ["</s>", "<s>", *MARK.findall(source + turns)]
        tokenizer = byte_tokenizer(list(dict.fromkeys(marks)))
        return Vocabulary(tokenizer, NAMED, {tokenizer.token_to_id("</s>")})

    @property
    def end_tokens(self):
        return {self.vocabulary.decode([token]) for token in self.vocabulary.end_ids}

    def render(self, messages, tools=(), **variables):
        """Empty if the template rejects the messages."""
        variables = {"add_generation_prompt": False, **variables}
        declarations = [tool.declaration() for tool in tools] or None
        with contextlib.suppress(Exception):
            return self._jinja.render(
                NAMED | variables | {"messages": messages, "tools": declarations}
            )
        return ""

    def own_reply(self, tools, calls, content="", reasoning=""):
        """What the template writes for the calls beyond its prompt, or None if it loses one."""
        prompt = self.render([QUESTION], tools, add_generation_prompt=True).partition("QUESTION")[2]
        for message in _spellings(calls, content, reasoning):
            text = self.render([QUESTION, message], tools).partition("QUESTION")[2]
            reply = _beyond(text, prompt)
            if reply and all(re.search(rf"\b{name}\b", reply) for name, _ in calls):
                return reply
        return None

    def prompt(self, messages, tools=(), **fields):
        conversation = Conversation(messages, constraints=ReplyConstraints(tools), **fields)
        return self.vocabulary.decode(self.template.prompt(conversation).ids)

    def generated(self, reply):
        """The tokens up to the first that ends a reply."""
        ids = [*self.vocabulary.encode(reply), self._end]
        end = next(index for index, token in enumerate(ids) if token in self.vocabulary.end_ids)
        return ids[: end + 1]

    def grammar(self, constraints, reasoning="possible"):
        request = repr((constraints, reasoning))
        if request not in self._grammars:
            self._grammars[request] = self.grammars.for_reply(constraints, reasoning)
        return self._grammars[request]

    def takes(self, reply, constraints, reasoning="possible"):
        ids = self.generated(reply)
        return self.grammar(constraints, reasoning).matcher.validate_tokens(ids) == len(ids)

    def read(self, reply, constraints, reasoning="possible"):
        """Its blocks, which must be the same whole and character by character."""
        tags = self.format.tags(with_calls=bool(constraints.tools))
        hidden = set(self.vocabulary.special_ids.values()) - self.vocabulary.specials_in(tags)
        shown = [token for token in self.generated(reply)[:-1] if token not in hidden]
        text = self.vocabulary.decode(shown)
        whole = parsed(self.format, text, (), constraints, reasoning)
        assert parsed(self.format, text, range(len(text)), constraints, reasoning) == whole
        return [(name, _loaded(name, said)) for name, said in whole]


def parsed(form, text, cuts, constraints, reasoning, arguments=None):
    parser = ReplyParser(form, constraints, reasoning, arguments)
    blocks = Blocks()
    for start, end in pairwise([0, *sorted(cuts), None]):
        is_last = end is None
        list(blocks.add(parser.add(text[start:end], last=is_last), last=is_last))
    return [(block.name or block.kind, block.text) for block in blocks.all]


def _loaded(name, text):
    if name in ("content", "reasoning"):
        return text
    try:
        return json.loads(text)
    except ValueError:
        return text


def _spellings(calls, content, reasoning):
    """Templates differ in how they want a message."""
    thoughts = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], reasoning)
    for extra in [thoughts] if reasoning else [{}, thoughts]:
        for text in (content, content or None):
            for encode in (dict, functools.partial(json.dumps, ensure_ascii=False)):
                message = {"role": "assistant", "content": text, **extra}
                for index, (name, arguments) in enumerate(calls):
                    function = {"name": name, "arguments": encode(arguments)}
                    call = {"id": f"call{index:05}", "type": "function", "function": function}
                    message.setdefault("tool_calls", []).append(call)
                yield message


def _beyond(text, prompt):
    pieces = re.compile(rf"\s*(?:{MARK.pattern}|\w+|\S)")
    end = 0
    for ours, theirs in zip(pieces.finditer(text), pieces.finditer(prompt), strict=False):
        if ours[0].strip() != theirs[0].strip():
            break
        end = ours.end()
    return text[end:]
