"""What a model can do, told without loading it."""

from dataclasses import dataclass, field

from backends.checkpoint.stores.modelfile import Modelfile
from backends.embedding.inputs import context_length
from backends.fallback.model import UNSTATED_CONTEXT
from backends.protocol import LoadError
from gateway.catalog.catalog import GENERATING, Entry
from gateway.catalog.loader import ModelLoader
from gateway.catalog.model import EmbeddingModel, LoadedModel
from gateway.catalog.weight_facts import WeightFacts
from gateway.engine.job import Sampling
from gateway.prompt.fill_in import fill_in_tokens


@dataclass(frozen=True)
class Description:
    kind: str
    weights: WeightFacts
    context: int
    embedding_length: int
    chat_template: str = ""
    reasons: bool = False
    fills_in: bool = False
    sees: bool = False
    vision_refusal: str | None = None
    sampling: Sampling | None = None  # the defaults, once it is loaded
    modelfile: Modelfile = field(default_factory=Modelfile)

    @property
    def capabilities(self) -> list[str]:
        """In Ollama's words."""
        has = {
            "completion": self.kind in GENERATING,
            "tools": self.kind == "chat",
            "insert": self.fills_in,
            "vision": self.sees,
            "thinking": self.reasons,
            "embedding": self.kind == "embedding",
            "rerank": self.kind == "rerank",
        }
        return [capability for capability, present in has.items() if present]


def describe(entry: Entry) -> Description:
    """It may read the model's files, so it belongs off the event loop."""
    if model := entry.model:
        return describe_loaded(model, entry.weights)
    assert entry.loader
    try:
        return _describe_files(entry.loader)
    except LoadError as fault:
        raise entry.unavailable(fault) from None


def describe_loaded(model: LoadedModel, weights: WeightFacts) -> Description:
    if isinstance(model, EmbeddingModel):
        return Description(model.kind, weights, model.context, model.embedder.dimensions)
    return Description(
        kind=model.kind,
        weights=weights,
        context=model.context,
        embedding_length=weights.width,
        chat_template=model.template.source or "",
        reasons=model.template.format.reasoning.native,
        fills_in=fill_in_tokens(model.vocabulary) is not None,
        sees=model.sees,
        vision_refusal=model.vision_refusal,
        sampling=model.sampling,
        modelfile=model.modelfile,
    )


def _describe_files(loader: ModelLoader) -> Description:
    """The context may turn out smaller at load, if the cache has no room for it."""
    checkpoint = loader.open()
    weights = loader.weight_facts(checkpoint)
    modelfile = checkpoint.modelfile
    if checkpoint.is_embedder:
        context = context_length(checkpoint, weights.trained_context)
        context = min(context, loader.settings.context_length or modelfile.context or context)
        return Description(checkpoint.kind, weights, context, weights.width)
    vocabulary, template = loader.read_chat_template(checkpoint)
    trained = weights.trained_context or UNSTATED_CONTEXT
    return Description(
        kind=checkpoint.kind,
        weights=weights,
        context=loader.settings.context_length or min(modelfile.context or trained, trained),
        embedding_length=weights.width,
        chat_template=template.source,
        reasons=template.format.reasoning.native,
        fills_in=fill_in_tokens(vocabulary) is not None,
        sees=checkpoint.vision is not None and checkpoint.kind == "chat",
        vision_refusal=loader.vision_refusal(checkpoint),
        modelfile=modelfile,
    )
