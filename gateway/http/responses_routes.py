"""The routes of the Responses API, which share one store."""

from functools import partial

from gateway.dialects.openai.responses.decode import ResponsesBody
from gateway.dialects.openai.responses.endpoints import create_response, get_response
from gateway.dialects.openai.responses.store import ResponseStore
from gateway.http.route import Route
from gateway.settings import Limits


def responses_routes(limits: Limits) -> list[Route]:
    store = ResponseStore(limits.stored_responses)
    return [
        Route("/v1/responses", "Responses", partial(create_response, store), ResponsesBody),
        Route("/v1/responses/{id}", "A stored response", partial(get_response, store)),
    ]
