"""The chat template of one of Ollama's models: its Modelfile's, its file's, or its maker's."""

import re
from dataclasses import dataclass

import jinja2

from backends.checkpoint.hub.chat_template import cached_chat_template
from backends.checkpoint.stores.go_expressions import GoTemplateError
from backends.checkpoint.stores.go_template import go_as_jinja
from backends.checkpoint.stores.makers_templates import template_repository
from backends.checkpoint.stores.modelfile import Modelfile

_PROMPT_ONLY = re.compile(r"\s*(\{\{-?\s*\.Prompt\s*-?\}\}\s*)?")
_TOOLS_OR_REASONING = re.compile(r"\btools\b|tool_calls|<think>|thinking")
_TOOLS_OR_SWITCH = re.compile(r"\btools\b|thinking")
_REMEDY = "give --chat-template a Jinja file, or name its GGUF repository on huggingface.co"

# Ollama joins neighbouring messages of one role. Tools reach such a template as text.
_MESSAGES = r"""{%- set go = namespace(messages=[], systems=[], turn={}) -%}
{%- for message in messages -%}
{%- set content = message.content or "" -%}
{%- if message.role == "system" -%}{%- set go.systems = go.systems + [content] -%}{%- endif -%}
{%- if go.messages and go.messages[-1].Role == message.role != "tool" -%}
{%- set content = go.messages[-1].Content ~ "\n\n" ~ content -%}
{%- set go.messages = go.messages[:-1] -%}
{%- endif -%}
{%- set go.messages = go.messages + [dict(Role=message.role, Content=content)] -%}
{%- endfor -%}"""
_THINKS = "{%- set shared = dict(Think=enable_thinking | default(true), IsThinkSet=true) -%}"
_DOES_NOT_THINK = "{%- set shared = {} -%}"
_WHOLE = (
    r"""{%- set root = dict(shared, Messages=go.messages, System=go.systems | join("\n\n")) -%}"""
)
# A template that does not read .Messages writes one turn, and runs once for each.
_EACH_TURN = """{%- for message in go.messages -%}
{%- set is_new_system = message.Role == "system" and go.turn.Prompt -%}
{%- if is_new_system or (message.Role in ("system", "user") and go.turn.Response) -%}
{%- set root = dict(shared, **go.turn) -%}"""
_NEXT_TURN = """{%- set go.turn = {} -%}
{%- endif -%}
{%- set field = dict(system="System", user="Prompt", assistant="Response").get(message.Role) -%}
{%- if field -%}{%- set go.turn = dict(go.turn, **{field: message.Content}) -%}{%- endif -%}
{%- endfor -%}
{%- set root = dict(shared, **go.turn) -%}"""


@dataclass(frozen=True)
class TemplateChoice:
    source: str | None  # in Jinja
    warning: str | None = None
    refusal: str | None = None  # why it cannot chat without another template


def choose_template(
    name: str, modelfile: Modelfile, own: str | None, bos: str = ""
) -> TemplateChoice:
    """`own` is the GGUF file's. `bos` is the token that its tokenizer puts before a text."""
    if not own and (repository := template_repository(modelfile)):
        return _makers(name, repository)
    if modelfile.renderer and not own:
        problem = f"its prompts are written by Ollama's own code (RENDERER {modelfile.renderer})"
        return _refused(problem)
    if modelfile.renderer or _PROMPT_ONLY.fullmatch(modelfile.template):
        if own:
            return TemplateChoice(own)
        return TemplateChoice(None, "it has no chat template, so a chat is written as plain text")

    if own and _can_do_more(own, modelfile.template):
        return _in_its_place(own, "that one has the model's format for tools or reasoning")
    try:
        return TemplateChoice(as_chat_template(modelfile.template, bos))
    except GoTemplateError as fault:
        problem = f"its Go TEMPLATE cannot be translated ({fault})"
        return _in_its_place(own, problem) if own else _refused(problem)


def as_chat_template(template: str, bos: str = "") -> str:
    """Jinja that writes the prompt that Ollama would."""
    parts = [_MESSAGES, _THINKS if _reads(template, "Think") else _DOES_NOT_THINK]
    if bos and not template.startswith(bos):
        parts.append("{{- bos_token -}}")
    try:
        parts += _body(template)
        source = "\n".join(parts)
        jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).from_string(source)
    except (jinja2.TemplateSyntaxError, SyntaxError, RecursionError) as fault:
        raise GoTemplateError("its actions are not properly nested") from fault
    return source


def _body(template: str) -> list[str]:
    if _reads(template, "Messages"):
        return [_WHOLE, go_as_jinja(template)]
    if not _reads(template, "Response"):
        template += "{{ .Response }}"
    open_turn = go_as_jinja(template, until=".Response")
    return [_EACH_TURN, go_as_jinja(template), _NEXT_TURN, open_turn]


def _reads(template: str, field: str) -> bool:
    return bool(re.search(rf"\{{\{{[^}}]*\.{field}\b", template))


def _can_do_more(own: str, template: str) -> bool:
    # Only Ollama's template for DeepSeek-R1 can turn reasoning off, and neither describes tools.
    if _reads(template, "Think"):
        return bool(_TOOLS_OR_SWITCH.search(own))
    return bool(_TOOLS_OR_REASONING.search(own))


def _makers(name: str, repository: str) -> TemplateChoice:
    if source := cached_chat_template(repository):
        warning = f"the chat template of {repository} is used, since its GGUF file has none"
        return TemplateChoice(source, warning)
    refusal = (
        f"it needs the chat template of {repository}, which is not downloaded; run "
        f"`stateroom pull {name}` with a network, or give --chat-template a Jinja file"
    )
    return TemplateChoice(None, refusal=refusal)


def _in_its_place(own: str, reason: str) -> TemplateChoice:
    warning = f"its GGUF file's chat template is used, and not its Modelfile's, since {reason}"
    return TemplateChoice(own, warning)


def _refused(problem: str) -> TemplateChoice:
    refusal = f"{problem}, and its GGUF file has no chat template; {_REMEDY}"
    return TemplateChoice(None, refusal=refusal)
