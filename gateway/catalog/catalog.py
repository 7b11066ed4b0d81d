"""The served models, the names that reach them, and the memory that their caches share."""

import logging
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from backends.checkpoint.checkpoint import Source
from backends.hardware import Hardware, Wish, choose_hardware
from backends.protocol import LoadError
from gateway.catalog.model import Model, load_model, with_draft_model
from gateway.engine.scheduler import Budget
from gateway.errors import RequestError, quoted
from gateway.settings import Settings

log = logging.getLogger(__name__)

FIRST_MODEL_FLAGS = ("revision", "weight_file", "config_file", "tokenizer_file")
# Names that clients hard-code. Open models are left out: whoever names one wants that one.
VENDOR_NAME = re.compile(r"(openai/|anthropic/)?(gpt-(?!oss|j|neo|sw3|2\b)|chatgpt-|claude-|o\d\b)")


@dataclass(frozen=True)
class Catalog:
    models: Sequence[Model]  # the first is the default
    budget: Budget
    hardware: Hardware

    def find(self, name: str | None) -> Model:
        wanted = (name or "").casefold()
        matches = [model for model in self.models if model.name.casefold() == wanted] or [
            model for model in self.models if model.name.casefold().rpartition("/")[2] == wanted
        ]
        if len(matches) == 1:
            return matches[0]
        if not matches and (wanted in ("", "default") or VENDOR_NAME.match(wanted)):
            return self.models[0]
        problem = "fits several models" if matches else "is not served here"
        raise RequestError(
            f"The model {quoted(name)} {problem}. "
            f"Served: {', '.join(model.name for model in self.models)}.",
            "model",
            code="model_not_found",
            status=404,
        )

    def translator(self, name: str | None) -> Model:
        if name not in (None, "", "default"):
            return self.find(name)
        able = (m for m in self.models if m.backend.info.encoder_decoder and m.translation)
        return next(able, self.models[0])


def source_for(name: str, settings: Settings, *, first: bool) -> Source:
    files = {flag: getattr(settings, flag) for flag in FIRST_MODEL_FLAGS} if first else {}
    return Source(name, quantize=settings.quantize, **files)


def load_catalog(names: Sequence[str], settings: Settings) -> Catalog:
    hardware = choose_hardware(Wish(**{f.name: getattr(settings, f.name) for f in fields(Wish)}))
    models: list[Model] = []
    for name in names:
        model = load_model(source_for(name, settings, first=not models), settings, hardware)
        if any(model.name.casefold() == other.name.casefold() for other in models):
            raise LoadError(f"Two models have the name {model.name}")
        models.append(model)
    if settings.draft_model:
        draft = load_model(
            source_for(settings.draft_model, settings, first=False), settings, hardware
        )
        models[0] = with_draft_model(models[0], draft)
    memory = int(settings.cache_memory or hardware.cache_memory())
    budget = Budget(memory, prefix_memory=memory // 4 if settings.prefix_cache else 0)
    return Catalog([_fitted(model, memory, settings) for model in models], budget, hardware)


def _fitted(model: Model, memory: int, settings: Settings) -> Model:
    """A request that is accepted must be able to finish, so one full context must fit."""
    backends = list(filter(None, (model.backend, model.draft_model)))
    lengths = range(1, model.context + 1)
    fits = bisect_right(lengths, memory, key=lambda n: sum(b.cache_bytes(n, n) for b in backends))
    if fits == model.context:
        return model
    shortage = f"{memory / 2**20:.0f} MiB of cache memory holds {fits} tokens of {model.name}"
    if settings.context_length or fits < 2:
        raise LoadError(f"{shortage}: lower --context-length or raise --cache-memory")
    log.warning("%s, so that is its context; --cache-memory raises it", shortage)
    return replace(model, context=fits)
