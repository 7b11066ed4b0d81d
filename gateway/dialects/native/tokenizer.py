"""POST /tokenize, POST /detokenize and GET /tokenizer_info, in the form that lm-eval reads."""

from starlette.responses import JSONResponse, Response

from gateway.catalog.model import Model
from gateway.dialects.shared.context import Context
from gateway.dialects.shared.conversation import ConversationFields
from gateway.dialects.shared.messages import ChatMessage
from gateway.dialects.shared.schema import Integer, JsonObject, Schema
from gateway.errors import RequestError
from gateway.requests.prompt_checks import check_token_ids

ALWAYS_REPORTED_TOKENS = ("bos_token", "eos_token", "pad_token", "unk_token")


class TokenizeBody(ConversationFields):
    model: str | None = None
    prompt: str | None = None
    messages: list[ChatMessage] = []
    add_special_tokens: bool = True


class DetokenizeBody(Schema):
    model: str | None = None
    tokens: list[Integer]


async def tokenize(context: Context) -> Response:
    body = await context.body.json(TokenizeBody)
    has_prompt = body.prompt is not None
    has_messages = bool(body.messages)
    if has_prompt == has_messages:
        raise RequestError("Give either prompt or messages.", "prompt")
    model = await context.models.for_generation(body.model)
    return await context.json_response(_tokenized, body, model, context)


def _tokenized(body: TokenizeBody, model: Model, context: Context) -> JsonObject:
    sent = context.body
    warnings = list(sent.warnings)
    if body.prompt is None:
        conversation, left_out = body.read()
        conversation, unseen = context.inference.read_attachments(conversation, model)
        sent.check_limit("max_document", conversation.characters(), "prompt")
        prompt = model.template.prompt(conversation)
        ids = prompt.ids
        warnings += [*unseen, *left_out, *prompt.warnings]
    else:
        sent.check_limit("max_document", len(body.prompt), "prompt")
        ids = model.vocabulary.encode(body.prompt, add_special_tokens=body.add_special_tokens)
    reply: JsonObject = {"tokens": ids, "count": len(ids), "max_model_len": model.context}
    if warnings:
        reply["warnings"] = warnings
    return reply


async def detokenize(context: Context) -> Response:
    body = await context.body.json(DetokenizeBody)
    model = await context.models.for_generation(body.model)
    context.body.check_limit("max_document", len(body.tokens), "tokens")
    return await context.json_response(_detokenized, body, model)


def _detokenized(body: DetokenizeBody, model: Model) -> JsonObject:
    check_token_ids(model, body.tokens, "tokens")
    return {"prompt": model.vocabulary.decode(body.tokens)}


async def tokenizer_info(context: Context) -> Response:
    model = await context.models.for_generation(context.query_params.get("model"))
    info = {
        "model": model.name,
        **dict.fromkeys(ALWAYS_REPORTED_TOKENS),
        **model.vocabulary.named_tokens,
        "end_token_ids": sorted(model.vocabulary.end_ids),
        "vocab_size": model.info.vocab_size,
        "model_max_length": model.context,
        "chat_template": model.template.source,
    }
    return JSONResponse(info)
