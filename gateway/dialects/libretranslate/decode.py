"""LibreTranslate's bodies, and the request that a translation decodes to."""

from typing import Annotated

from gateway.dialects.shared.schema import Schema, Strings, refused
from gateway.dialects.shared.translation import TranslationFields
from gateway.requests.request import GenerationRequest, TranslationInput

OWN_FIELDS = ("q", "source", "target")


class LibreBody(TranslationFields):
    q: Strings
    source: str = "auto"
    target: str
    format: Annotated[str, refused("Only plain text can be translated", unless=["text"])] = "text"
    stream: Annotated[object, refused("Streams need text and translate_to", unless=[False])] = False
    alternatives: object = None  # "at most this many": there are none
    api_key: object = None

    def to_request(self) -> GenerationRequest[TranslationInput]:
        translation = TranslationInput(
            documents=self.q,
            source=self.source,
            target=self.target,
            source_param="source",
            target_param="target",
        )
        return GenerationRequest(translation, "q", self.to_sampling(), self.max_tokens)


class DetectBody(Schema):
    q: str
    api_key: object = None


def is_libretranslate_body(content: object) -> bool:
    if not isinstance(content, dict) or "text" in content:
        return False
    return any(field in content for field in OWN_FIELDS)


def is_batch(content: object) -> bool:
    """`LibreBody.q` is always a list, but the reply has lists only if the client sent one."""
    return isinstance(content, dict) and isinstance(content["q"], list)
