"""What can be refused before the model is loaded. Planning refuses it too, with all the rest."""

from gateway.catalog.catalog import Entry
from gateway.catalog.description import describe
from gateway.prompt.prompt import Conversation
from gateway.requests.attachments import just_attached, refuse_unsupported
from gateway.requests.plan_chat import check_consistent
from gateway.requests.prompt_checks import check_min_tokens
from gateway.requests.request import GenerationRequest, Input


def check_without_model(request: GenerationRequest[Input], entry: Entry) -> None:
    check_min_tokens(request.sampling.min_tokens, request.max_tokens)
    if isinstance(request.input, Conversation):
        if new := just_attached(request.input.messages):
            refuse_unsupported(new, describe(entry))
        check_consistent(request.input)
