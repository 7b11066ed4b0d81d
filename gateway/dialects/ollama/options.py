"""The `options` of a request. Each is honoured, is refused, or cannot change the reply."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from gateway.dialects.shared.sampling import Penalty
from gateway.dialects.shared.schema import Integer, Schema, Strings, refused
from gateway.requests.request import SamplingOptions
from gateway.settings import RepetitionPenalty, Share, Temperature

NO_SUCH_SAMPLER = "This sampler is not supported; use top_p, top_k or min_p"
REPEAT_LAST_N = 64


def _zero_as_no_penalty(value: object) -> object:
    """LiteLLM passes `frequency_penalty` on under this name, and that one's neutral value is 0."""
    return 1 if value == 0 else value


class OllamaOptions(Schema):
    num_predict: Integer = -1  # negative for no limit
    seed: Integer = Field(-1, ge=-(2**63), lt=2**64)
    stop: Strings = []
    temperature: Temperature | None = None
    top_p: Share | None = None
    top_k: Integer | None = Field(None, ge=-1)
    min_p: Share | None = None
    repeat_penalty: Annotated[RepetitionPenalty, BeforeValidator(_zero_as_no_penalty)] | None = None
    repeat_last_n: Integer | None = Field(None, ge=-1)
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None

    # Apps always send a guess at it. The context is the server's, so it only leads to warnings.
    num_ctx: Integer = 0

    mirostat: Annotated[object, refused(NO_SUCH_SAMPLER, unless=[0])] = None
    typical_p: Annotated[object, refused(NO_SUCH_SAMPLER, unless=[1])] = None
    tfs_z: Annotated[object, refused(NO_SUCH_SAMPLER, unless=[1])] = None
    penalize_newline: bool = True

    # These tune what is refused above, or a context shift, which never happens.
    mirostat_tau: object = None
    mirostat_eta: object = None
    num_keep: object = None

    # These tune Ollama's own runtime.
    num_batch: object = None
    num_gpu: object = None
    main_gpu: object = None
    num_thread: object = None
    num_gqa: object = None
    numa: object = None
    low_vram: object = None
    f16_kv: object = None
    use_mmap: object = None
    use_mlock: object = None
    logits_all: object = None
    vocab_only: object = None
    embedding_only: object = None
    draft_num_predict: object = None

    @model_validator(mode="after")
    def _check_newline_penalty(self) -> Self:
        if not self.penalize_newline and self.repeat_penalty not in (None, 1):
            raise ValueError("penalize_newline cannot be false: repeat_penalty spares no token")
        return self

    @property
    def max_tokens(self) -> int | None:
        return self.num_predict if self.num_predict >= 0 else None

    def to_sampling(self) -> SamplingOptions:
        return SamplingOptions(
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            min_p=self.min_p,
            repetition_penalty=self.repeat_penalty,
            repeat_last_n=self._repeat_last_n(),
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            seed=None if self.seed == -1 else self.seed,
            stops=self.stop,
        )

    def _repeat_last_n(self) -> int | None:
        """Apps choose their penalty for Ollama's window. Over a whole prompt it is far harsher."""
        if self.repeat_last_n is None and self.repeat_penalty is not None:
            return REPEAT_LAST_N
        return self.repeat_last_n
