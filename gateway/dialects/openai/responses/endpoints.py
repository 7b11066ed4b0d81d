"""/v1/responses: to create one, count its tokens, and get, list or delete what is stored."""

from functools import partial

from starlette.responses import JSONResponse, Response

from gateway.catalog.catalog import Entry
from gateway.catalog.model import Model
from gateway.dialects.openai.responses.body import ResponseFields, ResponsesBody
from gateway.dialects.openai.responses.decode import Decoded, Recalled, decode
from gateway.dialects.openai.responses.encode import ResponseEncoder, add_warning
from gateway.dialects.openai.responses.encode_stream import ResponseStreamEncoder
from gateway.dialects.openai.responses.history import item_type
from gateway.dialects.openai.responses.input_items import encode_page
from gateway.dialects.openai.responses.store import ResponseStore, StoredResponse
from gateway.dialects.openai.responses.stored_item import StoredItem
from gateway.dialects.shared.context import Context
from gateway.dialects.shared.json_bytes import json_bytes
from gateway.dialects.shared.schema import JsonObject
from gateway.errors import RequestError, as_name
from gateway.requests.chat_prompt import refuse_too_long_to_render, texts_always_shown
from gateway.requests.truncation import messages_to_drop, without

NOT_KEPT = "This response is not stored: --stored-responses leaves no room for its conversation."
PICTURES_NOT_KEPT = (
    "This response is stored without its oldest pictures: --stored-responses has no room for all."
)


async def create_response(store: ResponseStore, context: Context) -> Response:
    body = await context.body.json(ResponsesBody)
    entry = await context.models.find(body.model)
    decoded = await context.inference.in_thread(
        decode, body, _recall(store, context, body), context.body
    )
    keep = partial(_keep, store, context.tenant, entry, decoded)
    encoder = ResponseStreamEncoder(ResponseEncoder(decoded, entry.name), decoded.toolset, keep)
    planning = context.plan(body.model, lambda: decoded.request)
    if body.stream:
        return await context.inference.stream(planning, encoder)

    plan = await planning
    reply = await context.inference.whole(plan)
    await context.inference.in_thread(encoder.replay, plan, reply.messages[0])
    return await context.json_response(encoder.final_response)


async def count_input_tokens(store: ResponseStore, context: Context) -> Response:
    body = await context.body.json(ResponseFields)
    decoded = await context.inference.in_thread(
        decode, body, _recall(store, context, body), context.body
    )
    model = await context.models.for_generation(body.model)
    return await context.json_response(_count, context, decoded, model)


async def get_response(store: ResponseStore, context: Context) -> Response:
    if context.query_params.get("stream", "false").lower() != "false":
        raise RequestError("stream: a stored response cannot be streamed again.", "stream")
    stored = store.get(context.tenant, context.path_params["id"], "response_id")
    return Response(stored.body, media_type="application/json")


async def delete_response(store: ResponseStore, context: Context) -> Response:
    response_id = context.path_params["id"]
    store.delete(context.tenant, response_id)
    return JSONResponse({"id": response_id, "object": "response.deleted", "deleted": True})


async def list_input_items(store: ResponseStore, context: Context) -> Response:
    stored = store.get(context.tenant, context.path_params["id"], "response_id")
    return await context.json_response(encode_page, stored.input, context.query_params)


def _recall(store: ResponseStore, context: Context, body: ResponseFields) -> Recalled:
    previous = []
    if body.previous_response_id:
        response = store.get(context.tenant, body.previous_response_id, "previous_response_id")
        previous = response.items
    referenced = {}
    for index, item in enumerate(body.input):
        if item_type(item) != "item_reference":
            continue
        if stored := store.find_item(context.tenant, as_name(item.get("id"))):
            referenced[index] = stored
    return Recalled(previous, referenced)


def _keep(
    store: ResponseStore,
    tenant: str,
    entry: Entry,
    decoded: Decoded,
    response: JsonObject,
    output: list[JsonObject],
) -> JsonObject:
    if not decoded.body.store:
        return response
    stored_output = [StoredItem.of(item) for item in output]
    stored_input = decoded.items_to_store
    if not (isinstance(entry.model, Model) and entry.model.sees):
        # It would never be shown them, and a few screenshots would fill the store.
        stored_input = [item.without_pictures() for item in stored_input]
    whole = StoredResponse(stored_input, stored_output, json_bytes(response))
    stored = store.with_pictures_that_fit(whole)
    if not store.put(tenant, str(response["id"]), stored):
        response["store"] = False
        add_warning(response, NOT_KEPT)
    elif stored.input != list(whole.input):
        add_warning(response, PICTURES_NOT_KEPT)
    return response


def _count(context: Context, decoded: Decoded, model: Model) -> JsonObject:
    """A prompt over the context is counted too, so that a client can tell by how much."""
    request = decoded.request
    conversation, unseen = context.inference.read_attachments(request.input, model)
    dropped = messages_to_drop(conversation, request, model, context.inference.check_wanted)
    conversation = without(conversation, dropped)
    texts = texts_always_shown(conversation.messages)
    characters = sum(map(len, texts)) + conversation.picture_rows()
    context.body.check_limit("max_document", characters, "input")
    refuse_too_long_to_render(conversation, model, "input")
    prompt = model.template.prompt(conversation)
    count: JsonObject = {"object": "response.input_tokens", "input_tokens": len(prompt.ids)}
    truncation = decoded.history.truncation_warnings(dropped)
    left_out = [*unseen, *request.warnings, *prompt.warnings, *truncation]
    if warnings := [*context.body.warnings, *left_out]:
        count["warnings"] = warnings
    return count
