"""How one model is loaded, from its files and its settings."""

import logging
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from importlib.metadata import version
from pathlib import Path
from typing import cast

import jinja2

from backends.checkpoint.checkpoint import Checkpoint, Source
from backends.checkpoint.kind import is_encoder_decoder
from backends.checkpoint.stores.folders import store_folders
from backends.checkpoint.stores.modelfile import Modelfile
from backends.loader.find_mmproj import NO_MMPROJ
from backends.loader.load_backend import load_backend, weight_bytes
from backends.loader.load_embedder import load_embedder
from backends.loader.load_mtp_head import load_mtp_head
from backends.loader.load_vision import load_vision
from backends.loader.modelfile_template import with_makers_template
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import Backend, LoadError, ModelInfo
from backends.system.disk_cache import key_of
from backends.system.hardware import Hardware
from gateway.catalog.default_sampling import default_sampling
from gateway.catalog.disk_key import disk_key
from gateway.catalog.embedding_config import embedding_config
from gateway.catalog.model import EmbeddingModel, LoadedModel, Model
from gateway.catalog.modelfile_stops import modelfile_stops
from gateway.catalog.passed_over import flag_of, unfit_settings
from gateway.catalog.weight_facts import WeightFacts, weight_facts
from gateway.errors import without_paths
from gateway.prompt.chat import ChatTemplate
from gateway.prompt.encoder_decoder import EncoderDecoderTemplate
from gateway.prompt.preamble import Preamble
from gateway.prompt.prompt import Message, Role
from gateway.reply.grammars import Grammars
from gateway.settings import ModelEntry, ModelFiles, ModelSettings
from gateway.text import read_text
from gateway.translation.formats import TranslationFormat, find_translation_format
from gateway.translation.translator_template import TranslatorTemplate
from gateway.vocabulary import Vocabulary

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelLoader:
    settings: ModelEntry
    hardware: Hardware
    general: frozenset[str] = frozenset()  # the settings that it has only as one of all models
    alone: bool = False  # no other model is served
    installation: str = ""  # its key, if prefixes are kept on disk

    @classmethod
    def of(
        cls,
        entry: ModelEntry,
        shared: ModelSettings,
        hardware: Hardware,
        *,
        first: bool,
        alone: bool = False,
        installation: str = "",
    ) -> "ModelLoader":
        """A model's own settings win over those for all models."""
        names = set(ModelSettings.model_fields)
        if not first:
            names -= ModelFiles.model_fields.keys()
        general = shared.model_dump(include=names)
        settings = ModelEntry(**general | entry.model_dump(exclude_unset=True))
        hardware = replace(hardware, dtype=settings.dtype)
        not_own = frozenset(names - entry.model_fields_set)
        return cls(settings, hardware, not_own, alone, installation)

    @property
    def source(self) -> Source:
        return Source(**{f.name: getattr(self.settings, f.name) for f in fields(Source)})

    def open(self, *, download: bool = False) -> Checkpoint:
        """Reads no weights yet. Only a command may `download`, and never a request."""
        with self._one_line_faults():
            checkpoint = open_checkpoint(self.source, download=download, must_quantize=False)
            if checkpoint.template_refusal and not self.settings.chat_template:
                checkpoint = with_makers_template(checkpoint, download=download)
            if download and (draft := self._fitted(checkpoint).settings.draft_model):
                open_checkpoint(Source(draft, mmproj=NO_MMPROJ))
        return replace(checkpoint, name=self.settings.alias or checkpoint.name)

    def weight_bytes(self, checkpoint: Checkpoint) -> int:
        """With those of its draft model."""
        with self._one_line_faults():
            loader = self._fitted(checkpoint)
            size = weight_bytes(checkpoint, loader.hardware)
            if draft := loader._open_draft_model():
                size += weight_bytes(draft, loader.hardware)
            return size

    def weight_facts(self, checkpoint: Checkpoint) -> WeightFacts:
        with self._one_line_faults():
            return weight_facts(checkpoint)

    def check_fits(self, checkpoint: Checkpoint, room: int, *, is_budget: bool = False) -> int:
        """Raises unless its weights fit in `room`. Returns the memory that they will take."""
        size = self.weight_bytes(checkpoint)
        if size <= room:
            return min(size + self._optional_bytes(checkpoint), room)
        weights = checkpoint.tensors.parameter_count()
        smaller = [
            f"--quantize {level}"
            for level, each in (("q8", 1.1), ("q4", 0.7))
            if weights * each < room
        ]
        remedy = f"A 4-bit model of {room / 0.65e9:.2g} billion weights"
        if smaller and not (checkpoint.tensors.quantised or checkpoint.quantize_refusal):
            remedy = smaller[0]
        other_remedy = ", or raise --model-memory" if is_budget else ""
        raise LoadError(
            f"Cannot load {self.settings.model}: its weights need {size / 1e9:.3g} GB, and "
            f"{room / 1e9:.3g} GB is available. {remedy} would fit{other_remedy}"
        )

    def build(self, checkpoint: Checkpoint) -> LoadedModel:
        with self._one_line_faults():
            for name, reason in unfit_settings(self.settings, checkpoint, self.hardware):
                self._pass_over(name, reason, checkpoint)
            loader = self._fitted(checkpoint)
            if warning := self.hardware.memory_warning(weight_bytes(checkpoint, loader.hardware)):
                log.warning("Loading %s: %s", checkpoint.name, warning)
            self._warn_of_modelfile(checkpoint)
            vocabulary = _vocabulary(checkpoint)
            if checkpoint.is_embedder:
                return loader._retrieving(checkpoint, vocabulary)
            return loader._generating(checkpoint, vocabulary)

    def read_chat_template(self, checkpoint: Checkpoint) -> tuple[Vocabulary, ChatTemplate]:
        """Reads no weights."""
        with self._one_line_faults():
            vocabulary = _vocabulary(checkpoint)
            return vocabulary, ChatTemplate(self._template_source(checkpoint), vocabulary)

    def read_translation_format(self) -> TranslationFormat | None:
        """Reads no weights."""
        checkpoint = self.open()
        with self._one_line_faults():
            encoder_decoder = is_encoder_decoder(checkpoint.config)
            return self._translation_format(checkpoint, _vocabulary(checkpoint), encoder_decoder)

    def with_context_that_fits(self, model: LoadedModel, memory: int) -> LoadedModel:
        """A request that is accepted must be able to finish, so one full context must fit."""
        if not isinstance(model, Model):
            return model
        fits = bisect_right(range(1, model.context + 1), memory, key=model.cache_bytes)
        if fits == model.context:
            return model
        shortage = f"{memory / 2**20:.4g} MiB of cache memory holds {fits} tokens of {model.name}"
        if fits < 2 or (self.settings.context_length and self._is_own("context_length")):
            raise LoadError(f"{shortage}: lower --context-length or raise --cache-memory")
        log.warning("%s, so that is its context; --cache-memory raises it", shortage)
        return replace(model, context=fits)

    def for_clients(self, fault: LoadError, name: str) -> str:
        message = str(fault).replace(f"Cannot load {self.settings.model}", f"Cannot load {name}")
        return without_paths(message, Path(self.settings.model).absolute(), *store_folders())

    def vision_refusal(self, checkpoint: Checkpoint) -> str | None:
        refusal = checkpoint.vision_refusal
        return refusal and without_paths(refusal, checkpoint.folder)

    def _optional_bytes(self, checkpoint: Checkpoint) -> int:
        """Of its MTP head and its vision tower. It serves without them if memory is short."""
        parts = [checkpoint.vision.tensors] if checkpoint.vision else []
        if self.settings.drafts and not self.settings.draft_model:
            parts.append(checkpoint.mtp_tensors)
        with self._one_line_faults():
            return sum(tensor.packed_bytes() for part in parts for tensor in part.values())

    def _open_draft_model(self) -> Checkpoint | None:
        if not (name := self.settings.draft_model):
            return None
        return open_checkpoint(Source(name, mmproj=NO_MMPROJ), download=False)

    def _is_own(self, name: str) -> bool:
        """A flag can mean no other model if there is none."""
        return name not in self.general or self.alone

    def _pass_over(self, name: str, reason: str, checkpoint: Checkpoint) -> None:
        self._refuse_own(name, reason, checkpoint)
        log.warning("%s is passed over for %s: %s", flag_of(name), checkpoint.name, reason)

    def _refuse_own(self, name: str, reason: str, checkpoint: Checkpoint) -> None:
        """An embedder is spared: version 1 of the config file lets its table hold any setting."""
        if self._is_own(name) and not checkpoint.is_embedder:
            raise LoadError(f"{reason}; leave out {flag_of(name)}")

    def _fitted(self, checkpoint: Checkpoint) -> "ModelLoader":
        """Without the general settings that this model cannot take."""
        defaults = {}
        for name, reason in unfit_settings(self.settings, checkpoint, self.hardware):
            self._refuse_own(name, reason, checkpoint)
            defaults[name] = ModelSettings.model_fields[name].default
        settings = self.settings.model_copy(update=defaults)
        hardware = replace(self.hardware, dtype=None) if "dtype" in defaults else self.hardware
        hardware = replace(hardware, quantised_cache=bool(settings.quantize_cache))
        return replace(self, settings=settings, hardware=hardware)

    def _warn_of_modelfile(self, checkpoint: Checkpoint) -> None:
        if unused := checkpoint.modelfile.unused:
            log.warning("%s runs without its Modelfile's %s", checkpoint.name, ", ".join(unused))
        if checkpoint.template_warning and not self.settings.chat_template:
            log.warning("%s: %s", checkpoint.name, checkpoint.template_warning)

    def _context(self, checkpoint: Checkpoint, info: ModelInfo) -> int:
        if not self.settings.context_length:
            return _default_context(checkpoint, info)
        context = self.settings.context_length
        if context <= info.context_length or info.can_extend_context:
            return context
        reason = f"{context} is over its limit of {info.context_length}"
        self._pass_over("context_length", reason, checkpoint)
        return info.context_length

    def _template_source(self, checkpoint: Checkpoint) -> str | None:
        if not (file := self.settings.chat_template):
            return checkpoint.tokenizer.chat_template
        source = read_text(file)
        if "messages" not in source:
            raise LoadError(f"{file} never uses the variable `messages`")
        return source

    def _translation_format(
        self, checkpoint: Checkpoint, vocabulary: Vocabulary, encoder_decoder: bool
    ) -> TranslationFormat | None:
        traits = {
            **checkpoint.tokenizer_config,
            **checkpoint.config,
            "is_encoder_decoder": encoder_decoder,
            "chat_template": self._template_source(checkpoint),
        }
        return find_translation_format(traits, vocabulary)

    def _retrieving(self, checkpoint: Checkpoint, vocabulary: Vocabulary) -> EmbeddingModel:
        embedder = load_embedder(checkpoint, self.hardware)
        return EmbeddingModel(
            name=checkpoint.name,
            embedder=embedder,
            vocabulary=vocabulary,
            context=self._context(checkpoint, embedder.info),
            kind=checkpoint.kind,
            config=embedding_config(checkpoint, self.settings, embedder.dimensions),
            exact=self.settings.exact,
            max_prompt_length=self.settings.max_prompt_length,
        )

    def _generating(self, checkpoint: Checkpoint, vocabulary: Vocabulary) -> Model:
        settings = self.settings
        source = self._template_source(checkpoint)
        modelfile = checkpoint.modelfile
        response_template = checkpoint.tokenizer_config.get("response_template")
        chat = ChatTemplate(source, vocabulary, response_template, _preamble(modelfile))
        backend = load_backend(checkpoint, self.hardware)
        info = backend.info
        default_stops: Sequence[str] = ()
        if not info.encoder_decoder:
            vocabulary = vocabulary.with_end_ids(chat.end_ids)
            stops = modelfile_stops(checkpoint.name, modelfile.stops, vocabulary, chat.format)
            vocabulary = vocabulary.with_end_ids(chat.end_ids | stops.end_ids)
            default_stops = stops.texts
        context = self._context(checkpoint, info)

        sampling = default_sampling(checkpoint, settings, info.encoder_decoder, info.vocab_size)
        max_tokens = settings.max_tokens or modelfile.max_tokens
        translation = self._translation_format(checkpoint, vocabulary, info.encoder_decoder)
        vision = load_vision(checkpoint, backend, self.hardware.free_memory)
        template: ChatTemplate | TranslatorTemplate = chat.with_vision(vision)
        if source and translation and translation.in_template:
            template = TranslatorTemplate(source, vocabulary, translation.targets)
        draft_model = self._draft_model(checkpoint, info, vocabulary)
        mtp_head = None
        if settings.drafts and not draft_model:
            mtp_head = load_mtp_head(checkpoint, backend, self.hardware.free_memory)
        return Model(
            name=checkpoint.name,
            backend=backend,
            vocabulary=vocabulary,
            template=EncoderDecoderTemplate(vocabulary) if info.encoder_decoder else template,
            sampling=sampling,
            context=context,
            translation=translation,
            grammars=Grammars(vocabulary, info.vocab_size, template.format),
            max_tokens=max_tokens,
            fingerprint=self._fingerprint(checkpoint, info, template.source, sampling, max_tokens),
            disk_key=self._disk_key(checkpoint, info),
            exact=settings.exact,
            drafts=settings.drafts and not info.encoder_decoder,
            draft_model=draft_model,
            mtp_head=mtp_head,
            vision=vision,
            vision_refusal=self.vision_refusal(checkpoint),
            max_prompt_length=settings.max_prompt_length,
            modelfile=modelfile,
            default_stops=default_stops,
        )

    def _draft_model(
        self, main: Checkpoint, info: ModelInfo, vocabulary: Vocabulary
    ) -> Backend | None:
        if not (checkpoint := self._open_draft_model()):
            return None
        name = self.settings.draft_model
        if checkpoint.tokenizer.tokenizer.get_vocab() != vocabulary.tokens():
            self._pass_over("draft_model", f"it and {name} have different vocabularies", main)
            return None
        draft = load_backend(checkpoint, self.hardware)
        are_ours = all(i.supports_batching and not i.encoder_decoder for i in (info, draft.info))
        if not (self.settings.drafts and are_ours):
            reason = "a draft model needs drafts on, and our own decoder for both models"
            self._pass_over("draft_model", reason, main)
            return None
        return draft

    def _fingerprint(self, checkpoint: Checkpoint, info: ModelInfo, *others: object) -> str:
        threads = self._threads_that_matter(info)
        parts = (checkpoint.digest(), info, threads, *others, version("stateroom"))
        if checkpoint.stored:
            parts += (checkpoint.modelfile,)
        return "fp_" + key_of(repr(part).encode() for part in parts)[:12]

    def _disk_key(self, checkpoint: Checkpoint, info: ModelInfo) -> str:
        if not self.installation or info.encoder_decoder:
            return ""
        if not info.supports_batching:
            message = "%s runs on %s, whose cached prefixes cannot be kept in --prefix-folder"
            log.warning(message, checkpoint.name, info.backend)
            return ""
        return disk_key(self.installation, checkpoint, info, self._threads_that_matter(info))

    def _threads_that_matter(self, info: ModelInfo) -> int | None:
        """On a CPU, the tensor libraries round differently for each thread count."""
        return self.hardware.threads if "(cpu)" in info.backend else None

    @contextmanager
    def _one_line_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as fault:  # a damaged file can break any of the libraries that read it
            log.debug("The load failed", exc_info=fault)
            raise LoadError(f"Cannot load {self.settings.model}: {_one_line(fault)}") from fault


def _default_context(checkpoint: Checkpoint, info: ModelInfo) -> int:
    """As in Ollama, a Modelfile cannot ask for more than the model was trained for."""
    context = checkpoint.modelfile.context or info.context_length
    if context > info.context_length:
        message = "%s: its Modelfile's num_ctx of %d is over its limit, so its context is %d"
        log.warning(message, checkpoint.name, context, info.context_length)
    return min(context, info.context_length)


def _preamble(modelfile: Modelfile) -> Preamble:
    messages = [Message(cast(Role, role), content) for role, content in modelfile.messages]
    return Preamble(modelfile.system, messages)


def _vocabulary(checkpoint: Checkpoint) -> Vocabulary:
    spec = checkpoint.tokenizer
    return Vocabulary(spec.tokenizer, spec.named_tokens, checkpoint.end_ids())


def _one_line(fault: Exception) -> str:
    match fault:
        case KeyError():
            return f"its files lack the entry {fault}"
        case jinja2.TemplateSyntaxError():
            return f"the chat template is broken at line {fault.lineno}: {fault.message}"
        case _:
            return str(fault).strip().partition("\n")[0] or repr(fault)
