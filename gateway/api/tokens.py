"""/tokenize, /detokenize and /tokenizer_info, in the form that lm-eval reads."""

from starlette.responses import JSONResponse, Response

from gateway.api.body import Integer, Schema
from gateway.api.call import Call
from gateway.api.chat_body import ChatMessage, ConversationFields
from gateway.api.generation import check_ids
from gateway.errors import RequestError


class TokenizeBody(ConversationFields):
    model: str | None = None
    prompt: str | None = None
    messages: list[ChatMessage] = []
    add_special_tokens: bool = True


class DetokenizeBody(Schema):
    model: str | None = None
    tokens: list[Integer]


async def tokenize(call: Call) -> Response:
    body = await call.body(TokenizeBody)
    call.limit("max_document", len(await call.raw()), "prompt")
    if (body.prompt is None) == (not body.messages):
        raise RequestError("Give either prompt or messages.", "prompt")
    model = await call.model(body.model)

    def answer() -> Response:
        if body.prompt is None:
            ids = model.template.prompt(body.conversation()).ids
        else:
            ids = model.vocabulary.encode(body.prompt, framed=body.add_special_tokens)
        return JSONResponse({"tokens": ids, "count": len(ids), "max_model_len": model.context})

    return await call.prepare(answer)


async def detokenize(call: Call) -> Response:
    body = await call.body(DetokenizeBody)
    model = await call.model(body.model)
    call.limit("max_document", len(body.tokens), "tokens")
    check_ids(model, body.tokens, "tokens")
    return JSONResponse(
        {"prompt": await call.prepare(lambda: model.vocabulary.decode(body.tokens))}
    )


async def tokenizer_info(call: Call) -> Response:
    model = await call.model(call.request.query_params.get("model"))
    return JSONResponse(
        {
            "model": model.name,
            **dict.fromkeys(("bos_token", "eos_token", "pad_token", "unk_token")),
            **model.vocabulary.named_tokens,
            "end_token_ids": sorted(model.vocabulary.end_ids),
            "vocab_size": model.backend.info.vocabulary,
            "model_max_length": model.context,
            "chat_template": model.template.source,
        }
    )
