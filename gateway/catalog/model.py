"""A loaded model, with all that is needed to turn requests into work for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from backends.cache.kinds import peak_bytes
from backends.checkpoint.config import Config
from backends.checkpoint.kind import model_kind
from backends.checkpoint.stores.modelfile import Modelfile
from backends.protocol import Backend, Embedder, ModelInfo, Vision
from gateway.catalog.embedding_config import EmbeddingConfig
from gateway.engine.job import Sampling
from gateway.prompt.chat import ChatTemplate
from gateway.prompt.encoder_decoder import EncoderDecoderTemplate
from gateway.reply.grammars import Grammars
from gateway.translation.formats import TranslationFormat
from gateway.translation.translator_template import TranslatorTemplate
from gateway.vocabulary import Vocabulary


@dataclass(frozen=True)
class Model:
    name: str
    backend: Backend
    vocabulary: Vocabulary
    template: ChatTemplate | EncoderDecoderTemplate | TranslatorTemplate
    sampling: Sampling  # for what a request leaves out
    context: int
    translation: TranslationFormat | None
    grammars: Grammars
    max_tokens: int | None = None  # for a request that gives no limit
    fingerprint: str = ""  # changes when a seed might no longer give the same reply
    disk_key: str = ""  # names its prefixes on disk, if they are kept there
    exact: bool = False  # every request must replay, with a seed or without
    drafts: bool = False
    draft_model: Backend | None = None
    mtp_head: Backend | None = None  # it drafts where there is no draft model
    vision: Vision | None = None
    vision_refusal: str | None = None  # why it takes no pictures, where there is more to say
    max_prompt_length: int | None = None
    modelfile: Modelfile = field(default_factory=Modelfile)  # of a model that Ollama holds
    default_stops: Sequence[str] = ()  # for a request that has none of its own

    @property
    def info(self) -> ModelInfo:
        return self.backend.info

    @property
    def backends(self) -> list[Backend]:
        return list(filter(None, [self.backend, self.draft_model, self.mtp_head]))

    def cache_bytes(self, length: int) -> int:
        """The most that one request of this length takes. An MTP head gets only what is spare."""
        longest_span = self.info.step_tokens
        if self.vision:
            longest_span = max(longest_span, self.vision.longest_whole_run)
        total = peak_bytes(self.backend.cache_kinds, length, length, longest_span)
        if draft := self.draft_model:
            total += peak_bytes(draft.cache_kinds, length, length, draft.info.step_tokens)
        return total

    @property
    def sees(self) -> bool:
        """TranslateGemma has a tower, but its template is given only text."""
        return self.vision is not None and isinstance(self.template, ChatTemplate)

    @property
    def is_base_model(self) -> bool:
        """It came with no chat template, so it was trained only to continue text."""
        return isinstance(self.template, ChatTemplate) and self.template.is_plain

    @property
    def kind(self) -> str:
        return model_kind(
            encoder_decoder=self.info.encoder_decoder, chat_template=self.template.source
        )


@dataclass(frozen=True)
class EmbeddingModel:
    """An embedder, or a reranker, whose vector for a query and a document is their score."""

    name: str
    embedder: Embedder
    vocabulary: Vocabulary
    context: int
    kind: str = "embedding"  # or "rerank"
    config: EmbeddingConfig = field(default_factory=EmbeddingConfig)
    exact: bool = False  # its passes are shared only where that changes no bit
    max_prompt_length: int | None = None

    @property
    def info(self) -> ModelInfo:
        return self.embedder.info


LoadedModel = Model | EmbeddingModel


@dataclass(frozen=True)
class ResidentModel:
    """A line in the list of what is in memory."""

    name: str
    weight_bytes: int
    context: int
    unloads_in: float | None  # seconds, if it is idle from now on; None if it stays


def overridden(sampling: Sampling, values: Config) -> Sampling:
    return replace(sampling, **{name: v for name, v in values.items() if v is not None})
