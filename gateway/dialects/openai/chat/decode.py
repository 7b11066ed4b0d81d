"""The body of a chat completion, and the request that it decodes to."""

from typing import Annotated

from pydantic import AliasChoices, Field

from gateway.dialects.openai.choices import MAX_LOGPROBS, GenerationBody
from gateway.dialects.shared.content import TEXT_ONLY
from gateway.dialects.shared.conversation import ConversationFields
from gateway.dialects.shared.schema import Integer, refused
from gateway.errors import RequestError
from gateway.prompt.prompt import Conversation
from gateway.requests.request import GenerationRequest

OLD_FUNCTIONS = "This older form is not supported; use tools"
ONLY_IN_COMPLETIONS = "Only /v1/completions takes this"


class ChatBody(GenerationBody, ConversationFields):
    max_tokens: Integer | None = Field(None, ge=1)
    max_completion_tokens: Integer | None = Field(None, ge=1)
    n_predict: Integer = Field(-1, ge=-1)  # llama-server's limit, where -1 is none
    thinking_token_budget: Integer = Field(
        -1,
        ge=-1,
        validation_alias=AliasChoices(
            "thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens"
        ),
    )
    logprobs: bool = False
    top_logprobs: Integer = Field(0, ge=0, le=MAX_LOGPROBS)

    functions: Annotated[object, refused(OLD_FUNCTIONS, unless=[[]])] = None
    function_call: Annotated[object, refused(OLD_FUNCTIONS, unless=["none", "auto"])] = None
    modalities: Annotated[object, refused(TEXT_ONLY, unless=[[], ["text"]])] = None
    audio: Annotated[object, refused(TEXT_ONLY, unless=[{}])] = None
    web_search_options: Annotated[object, refused("Web search is not supported")] = None
    moderation: Annotated[object, refused("Moderation is not supported")] = None
    echo: Annotated[object, refused(ONLY_IN_COMPLETIONS, unless=[False])] = None
    add_special_tokens: Annotated[object, refused(ONLY_IN_COMPLETIONS, unless=[False])] = None
    best_of: Annotated[object, refused("Ask for n choices", unless=[1])] = None

    # These do not change the reply.
    metadata: object = None
    store: object = None
    service_tier: object = None
    verbosity: object = None
    prediction: object = None
    safety_identifier: object = None
    prompt_cache_key: object = None
    prompt_cache_retention: object = None
    prompt_cache_options: object = None

    def to_request(self) -> GenerationRequest[Conversation]:
        top_logprobs = self._top_logprobs()
        conversation, warnings = self.read()
        budget_tokens = self.thinking.budget_tokens if self.thinking else None
        return GenerationRequest(
            input=conversation,
            input_param="messages",
            sampling=self.to_sampling(),
            max_tokens=_lowest(self.max_tokens, self.max_completion_tokens, self.n_predict),
            choices_per_prompt=self.n,
            top_logprobs=top_logprobs,
            reasoning_budget=_lowest(budget_tokens, self.thinking_token_budget),
            warnings=warnings,
        )

    def _top_logprobs(self) -> int | None:
        if self.logprobs:
            return self.top_logprobs
        if self.top_logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
        return None


def _lowest(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None and limit >= 0), default=None)
