"""POST /v1/completions, and its bare form without /v1, whose reply runs to its end by default."""

from starlette.responses import Response

from gateway.dialects.openai.completions.decode import BareCompletionBody, CompletionBody
from gateway.dialects.openai.completions.encode import CompletionStreamEncoder, encode_completion
from gateway.dialects.shared.context import Context
from gateway.errors import RequestError


async def completions(context: Context) -> Response:
    body = await context.body.json(CompletionBody)
    return await _complete(context, body, bare=False)


async def bare_completions(context: Context) -> Response:
    body = await context.body.json(BareCompletionBody)
    return await _complete(context, body, bare=True)


async def _complete(context: Context, body: CompletionBody, *, bare: bool) -> Response:
    context.body.check_limit("max_batch", len(body.prompt) * body.n, "prompt")
    if body.best_of > body.n:
        raise RequestError("best_of above n is not supported; ask for n choices.", "best_of")
    if body.stream:
        entry = await context.models.find(body.model)
        encoder = CompletionStreamEncoder(entry.name, body.stream_options, bare=bare)
        return await context.inference.stream(context.plan(body.model, body.to_request), encoder)
    plan = await context.plan(body.model, body.to_request)
    reply = await context.inference.whole(plan)
    return await context.json_response(encode_completion, plan, reply, bare=bare)
