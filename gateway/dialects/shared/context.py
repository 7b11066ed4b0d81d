"""All that an endpoint can use to answer one request. `gateway.http` implements the protocols."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import ParamSpec, Protocol, TypeVar

from starlette.responses import Response

from gateway.catalog.catalog import GENERATING, Catalog, Entry
from gateway.catalog.model import EmbeddingModel, Model, ResidentModel
from gateway.dialects.shared.json_bytes import json_bytes
from gateway.dialects.shared.schema import SchemaT
from gateway.dialects.shared.stream_encoder import StreamEncoder
from gateway.prompt.prompt import Conversation
from gateway.requests.early_checks import check_without_model
from gateway.requests.embedding import EmbeddingBatch, Embeddings
from gateway.requests.joined_reply import JoinedReply
from gateway.requests.plan import Plan
from gateway.requests.request import GenerationRequest, Input, InputT_co
from gateway.requests.timings import Timings
from gateway.translation.languages import Detector

Params = ParamSpec("Params")
ResultT = TypeVar("ResultT")


class RequestBody(Protocol):
    """The body is read on first use, within the server's limits."""

    @property
    def warnings(self) -> Sequence[str]:
        """What was mended to parse it. A plan has these among its own."""

    async def json(self, schema: type[SchemaT]) -> SchemaT: ...

    async def json_or_form(self, schema: type[SchemaT]) -> SchemaT: ...

    async def unvalidated(self) -> object:
        """The JSON or the form's fields as they were sent, with the query's if it is read."""

    def check_limit(self, setting: str, amount: int, param: str) -> None:
        """Refuses an amount over the limit of that name in `Limits`."""


class Models(Protocol):
    """A model is loaded if need be, and stays loaded until the response has been sent."""

    @property
    def catalog(self) -> Catalog: ...

    async def offered(self) -> Sequence[Entry]:
        """With those that have been downloaded meanwhile."""

    async def find(self, name: str | None, kinds: Sequence[str] = GENERATING) -> Entry:
        """It loads nothing."""

    async def find_translator(self, name: str | None) -> Entry:
        """The one that `for_translation` would give. It loads nothing."""

    def resident(self) -> Sequence[ResidentModel]:
        """The models that are in memory now."""

    def keep_loaded_for(self, seconds: float | None) -> None:
        """How long the model that this request takes may then be idle. None for --keep-alive."""

    async def unload(self, entry: Entry) -> None:
        """At once, or as soon as other requests have finished with it."""

    async def for_generation(self, name: str | None) -> Model: ...

    async def for_translation(self, name: str | None) -> Model: ...

    async def for_embedding(self, name: str | None) -> EmbeddingModel: ...

    async def for_reranking(self, name: str | None) -> EmbeddingModel: ...


class Inference(Protocol):
    """Work on the engine stops when the client leaves."""

    def check_wanted(self) -> None:
        """Raises once the client has left. Long work in a thread calls it now and then."""

    async def in_thread(
        self, work: Callable[Params, ResultT], *args: Params.args, **kwargs: Params.kwargs
    ) -> ResultT:
        """For all work that grows with the request or the reply."""

    async def plan(
        self, model: Model, decode: Callable[[], GenerationRequest[InputT_co]]
    ) -> Plan[InputT_co]:
        """Decodes and plans off the event loop, since both grow with the request."""

    def read_attachments(
        self, conversation: Conversation, model: Model
    ) -> tuple[Conversation, list[str]]:
        """As `plan` does first, and with its warnings. It belongs off the event loop."""

    async def stream(
        self, planning: Coroutine[None, None, Plan[InputT_co]], encoder: StreamEncoder[InputT_co]
    ) -> Response:
        """`planning` gets the model and plans. If that is slow, the stream opens meanwhile."""

    async def whole(self, plan: Plan[Input]) -> JoinedReply: ...

    async def embed(
        self, model: EmbeddingModel, tokenize: Callable[[], EmbeddingBatch]
    ) -> Embeddings:
        """Tokenizes off the event loop. A reranker's vectors hold one score each."""


@dataclass(frozen=True)
class Context:
    tenant: str  # names the API key; what one tenant stores, no other may see
    base_url: str  # as the client reached this server, with a closing slash
    path_params: Mapping[str, str]
    query_params: Mapping[str, str]
    headers: Mapping[str, str]  # by lower-case name
    body: RequestBody
    models: Models
    inference: Inference
    timings: Timings  # up to date whenever an event comes
    language_detector: Detector

    async def plan(
        self, model_name: str | None, decode: Callable[[], GenerationRequest[InputT_co]]
    ) -> Plan[InputT_co]:
        """Plans for the generating model of that name, which is loaded if need be."""
        entry = await self.models.find(model_name)
        if entry.model is None:
            # A bad request is refused without waiting for a load, so with an HTTP status.
            await self.inference.in_thread(lambda: check_without_model(decode(), entry))
        model = await self.models.for_generation(model_name)
        return await self.inference.plan(model, decode)

    async def json_response(
        self, encode: Callable[Params, object], *args: Params.args, **kwargs: Params.kwargs
    ) -> Response:
        """Encodes off the event loop, and writes the result with `json_bytes`."""
        content = await self.inference.in_thread(lambda: json_bytes(encode(*args, **kwargs)))
        return Response(content, media_type="application/json")
