"""The routes of the Responses API, which share one store."""

from functools import partial

from gateway.dialects.openai.responses import endpoints
from gateway.dialects.openai.responses.body import ResponseFields, ResponsesBody
from gateway.dialects.openai.responses.store import ResponseStore
from gateway.http.route import Route
from gateway.settings import Limits


def responses_routes(limits: Limits) -> list[Route]:
    store = ResponseStore(limits.stored_responses)
    create = partial(endpoints.create_response, store)
    count = partial(endpoints.count_input_tokens, store)
    get = partial(endpoints.get_response, store)
    delete = partial(endpoints.delete_response, store)
    list_items = partial(endpoints.list_input_items, store)
    return [
        Route("/v1/responses", "Responses", create, ResponsesBody),
        Route("/v1/responses/input_tokens", "The size of their input", count, ResponseFields),
        Route("/v1/responses/{id}", "A stored response", get),
        Route("/v1/responses/{id}", "Delete a stored response", delete, deletes=True),
        Route("/v1/responses/{id}/input_items", "A stored response's input", list_items),
    ]
