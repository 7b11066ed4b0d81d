"""The body of a chat completion, and the request that it decodes to."""

from typing import Annotated

from pydantic import Field

from gateway.dialects.openai.choices import MAX_LOGPROBS, GenerationBody
from gateway.dialects.shared.content import TEXT_ONLY
from gateway.dialects.shared.conversation import ConversationFields
from gateway.dialects.shared.foreign_fields import N_PREDICT
from gateway.dialects.shared.sampling import lowest_limit
from gateway.dialects.shared.schema import Integer, refused
from gateway.errors import RequestError
from gateway.prompt.prompt import Conversation
from gateway.requests.request import GenerationRequest

OLD_FUNCTIONS = "This older form is not supported; use tools"
ONLY_IN_COMPLETIONS = "Only /v1/completions takes this"


class ChatBody(ConversationFields, GenerationBody):
    max_tokens: Integer | None = Field(None, ge=1)
    max_completion_tokens: Integer | None = Field(None, ge=1)
    n_predict: Integer = Field(-1, ge=-1, validation_alias=N_PREDICT)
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
        return GenerationRequest(
            input=conversation,
            input_param="messages",
            sampling=self.to_sampling(),
            max_tokens=lowest_limit(self.max_tokens, self.max_completion_tokens, self.n_predict),
            choices_per_prompt=self.n,
            top_logprobs=top_logprobs,
            reasoning_budget=self.to_reasoning_budget(),
            warnings=warnings,
        )

    def _top_logprobs(self) -> int | None:
        if self.logprobs:
            return self.top_logprobs
        if self.top_logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
        return None
