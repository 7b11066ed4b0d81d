"""The warnings of Ollama's routes."""

import logging
from collections.abc import Iterator

from gateway.dialects.ollama.decode import OllamaReplyBody
from gateway.dialects.shared.schema import JsonObject
from gateway.prompt.prompt import Conversation
from gateway.requests.plan import Plan
from gateway.requests.request import Input

log = logging.getLogger(__name__)


def log_warnings(reply: JsonObject) -> None:
    """Ollama's clients drop the fields that they do not know, so their users can see only this."""
    if warnings := reply.get("warnings"):
        log.warning("An Ollama reply has warnings: %r", warnings)


def dropped_messages(plan: Plan[Input]) -> Iterator[str]:
    if count := len(plan.dropped_messages):
        yield (
            f"The conversation is too long for this model's context of {plan.model.context} "
            f"tokens, so {count} of its oldest messages were left out. With truncate set to "
            "false, it is refused."
        )


def unmet_fields(body: OllamaReplyBody, plan: Plan[Input]) -> Iterator[str]:
    """Apps send these to every model, so a refusal would be a dead end. For the reply's end."""
    model = plan.model
    if body.think not in (None, "none"):
        if not isinstance(plan.request.input, Conversation):
            yield "think has no effect, since this prompt goes through no chat template."
        elif not model.template.format.reasoning.native:
            yield "think has no effect, since this model's chat template has no reasoning."

    num_ctx = body.options.num_ctx
    tokens = plan.usage.total_tokens
    if 0 < num_ctx < tokens:
        yield f"num_ctx is {num_ctx}, but nothing was cut to fit it: {tokens} tokens were used."
    if num_ctx > model.context:
        yield (
            f"num_ctx is {num_ctx}, but this model is served with a context of {model.context} "
            "tokens, which --context-length sets."
        )
    if body.shift and tokens >= model.context:
        yield "shift is not supported, so the reply ends where the context is full."
