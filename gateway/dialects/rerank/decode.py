"""The body of a rerank request."""

from typing import Annotated

from pydantic import AliasChoices, BeforeValidator, Field

from gateway.dialects.shared.schema import Integer, Schema, refused
from gateway.dialects.shared.truncation_fields import TruncationFields

ONLY_TEXT = refused("A reranker here reads only text")
OWN_SCORE = "The score is always the one that the model's own activation gives"


def _text_as_object(value: object) -> object:
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, dict):
        raise ValueError("Input should be a text, or an object with the field `text`")
    return value


class RerankText(Schema):
    """A text, or an object that holds one. Other fields come back with `return_documents`."""

    text: str
    image: Annotated[object, ONLY_TEXT] = None
    video: Annotated[object, ONLY_TEXT] = None


Text = Annotated[
    RerankText, BeforeValidator(_text_as_object, json_schema_input_type=str | RerankText)
]


class RerankBody(TruncationFields):
    token_limits = (*TruncationFields.token_limits, "max_tokens_per_doc")

    model: str | None = None
    query: Text
    documents: Annotated[list[Text], Field(min_length=1)]
    top_n: Integer = Field(0, ge=0, validation_alias=AliasChoices("top_n", "top_k"))  # 0 for all
    return_documents: bool = False
    max_tokens_per_doc: Integer | None = Field(None, ge=1)
    user: object = None

    rank_fields: Annotated[
        object, refused("Only a document's `text` is ranked", unless=[[], ["text"]])
    ] = None
    max_chunks_per_doc: Annotated[
        object, refused("Documents are not split. Split them yourself, or set truncate to true")
    ] = None
    relevant_spans: Annotated[object, refused("A cross-encoder gives only a score")] = None
    return_embeddings: Annotated[
        object, refused("A cross-encoder gives only a score", unless=[False])
    ] = None
    raw_scores: Annotated[object, refused(OWN_SCORE, unless=[False])] = None
    use_activation: Annotated[object, refused(OWN_SCORE, unless=[True])] = None
    instruction: Annotated[object, refused("Put it in the query", unless=[""])] = None
    priority: Annotated[object, refused("Requests have no priorities here", unless=[0])] = None
