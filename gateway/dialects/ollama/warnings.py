"""Fields that apps send to every model, so that to refuse them would be a dead end."""

from collections.abc import Iterator

from gateway.dialects.ollama.decode import OllamaReplyBody
from gateway.prompt.prompt import Conversation
from gateway.requests.plan import Plan
from gateway.requests.request import Input


def unmet_fields(body: OllamaReplyBody, plan: Plan[Input]) -> Iterator[str]:
    """Warns of those that made a difference to this reply, which has ended."""
    model = plan.model
    if body.think not in (None, "none"):
        if not isinstance(plan.request.input, Conversation):
            yield "think has no effect, since this prompt goes through no chat template."
        elif not model.template.format.reasoning.native:
            yield "think has no effect, since this model's chat template has no reasoning."

    num_ctx = body.options.num_ctx
    tokens = plan.usage.total_tokens
    if 0 < num_ctx < tokens:
        yield f"num_ctx is {num_ctx}, but nothing was cut to fit it: all {tokens} tokens were used."
    if num_ctx > model.context:
        yield (
            f"num_ctx is {num_ctx}, but this model is served with a context of {model.context} "
            "tokens, which --context-length sets."
        )
    if body.shift and tokens >= model.context:
        yield "shift is not supported, so the reply ends where the context is full."
