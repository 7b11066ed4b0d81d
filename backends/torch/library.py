"""Every other family, through transformers' own model: one span at a time, each with its cache."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from backends import sampling
from backends.architectures.rotary import rope_settings
from backends.checkpoint.checkpoint import Checkpoint
from backends.protocol import Choice, LoadError, ModelInfo, Opened, Span

# These keep part of a request on the model object, where the next request would meet it.
STATEFUL_FAMILIES = frozenset({"recurrent_gemma", "qwen2_vl", "qwen2_5_vl", "qwen3_vl"})
CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")
UNSTATED_CONTEXT = 8192  # for models with no position table, such as recurrent ones


@dataclass
class LibraryCache:
    source: Sequence[int] = ()  # only for an encoder-decoder
    encoded: Any = None
    state: Any = None
    length: int = 0


class LibraryModel:
    def __init__(self, checkpoint: Checkpoint, threads: int) -> None:
        family = checkpoint.config.get("model_type")
        if family in STATEFUL_FAMILIES:
            raise LoadError(f"{family} models keep request state on the model, so are not served")
        if family not in transformers.CONFIG_MAPPING:
            raise LoadError(f"transformers does not know the model type {family!r}")
        torch.set_num_threads(threads)
        self._model = _load(checkpoint)
        parameters = inspect.signature(self._model.forward).parameters
        self._cache_argument = next((name for name in CACHE_ARGUMENTS if name in parameters), "")
        if not self._cache_argument:
            raise LoadError(f"{family} models have no cache that a request could own")
        self._keeps_logits = "logits_to_keep" in parameters

        config = self._model.config.get_text_config(decoder=True)
        self.info = ModelInfo(
            backend="transformers",
            precision="float32",
            context=_safe_context(config),
            vocabulary=config.vocab_size,
            batch_invariant=False,
            packs_spans=False,
            encoder_decoder=self._model.config.is_encoder_decoder,
        )
        generation = self._model.generation_config
        starts = generation.decoder_start_token_id, generation.forced_bos_token_id
        self._start = [token for token in starts if token is not None]
        self._banned = [ids[0] for ids in generation.bad_words_ids or () if len(ids) == 1]
        self._fixed_bytes, self._token_bytes = self._measure_cache()
        self._resumes_chunks = self._probe_chunks()

    def open(self, prompt: Sequence[int], reply: Sequence[int] = ()) -> Opened[LibraryCache]:
        if self.info.encoder_decoder:
            return Opened(LibraryCache(prompt), [*self._start, *reply], None, cost=len(prompt))
        return Opened(LibraryCache(), [*prompt, *reply], reuse_key=())

    @torch.inference_mode()
    def forward(self, spans: Sequence[Span[LibraryCache]]) -> list[list[Choice]]:
        return [self._feed(span) for span in spans]

    @torch.inference_mode()
    def fork(self, cache: LibraryCache, length: int) -> LibraryCache | None:
        if length < cache.length and not _can_rewind(cache.state):
            return None
        forked = copy.deepcopy(cache)
        _rewind(forked, length)
        return forked

    def cache_bytes(self, length: int, prompt_length: int) -> int:
        source = prompt_length if self.info.encoder_decoder else 0
        return self._fixed_bytes + self._token_bytes * (length + 2 * source)  # keys, and encoding

    def _feed(self, span: Span[LibraryCache]) -> list[Choice]:
        cache, wanted = span.cache, len(span.picks)
        _rewind(cache, span.position)
        if cache.length and not self._resumes_chunks:
            logits = torch.cat([self._logits(cache, [token], 1) for token in span.tokens])
        else:
            logits = self._logits(cache, span.tokens, wanted)
        return list(map(sampling.choose, logits[len(logits) - wanted :].numpy(), span.picks))

    def _logits(self, cache: LibraryCache, tokens: Sequence[int], wanted: int) -> torch.Tensor:
        arguments = {self._cache_argument: cache.state}
        if self._keeps_logits:
            arguments["logits_to_keep"] = max(wanted, 1)
        arguments["decoder_input_ids" if cache.source else "input_ids"] = torch.tensor([tokens])
        if cache.source:
            cache.encoded = cache.encoded or self._model.get_encoder()(torch.tensor([cache.source]))
            arguments["encoder_outputs"] = cache.encoded
        output = self._model(use_cache=True, **arguments)
        cache.state = output[self._cache_argument]
        cache.length += len(tokens)
        logits: torch.Tensor = output.logits[0].float()
        logits[:, self._banned] = -torch.inf  # Marian's pad token, which it would favour
        return logits

    @torch.inference_mode()
    def _probe_chunks(self) -> bool:
        """Some recurrent layers forget their state, in silence, when given several tokens."""
        tokens, cache = [1, 2, 3, 4, 5, 6], self.open([1]).cache
        whole = self._logits(self.open([1]).cache, tokens, 3)[-3:]
        self._logits(cache, tokens[:3], 1)
        return torch.allclose(self._logits(cache, tokens[3:], 3), whole, rtol=0, atol=1e-3)

    @torch.inference_mode()
    def _measure_cache(self) -> tuple[int, int]:
        """Families store very different things, so two short passes show what this one does."""
        cache, sizes = self.open([1]).cache, []
        for _ in range(2):
            self._logits(cache, [0], 1)
            sizes.append(_tensor_bytes(cache.state))
        return 2 * sizes[0] - sizes[1], sizes[1] - sizes[0]


def _load(checkpoint: Checkpoint) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if not checkpoint.weight_files[0].name.startswith("model"):
        raise LoadError("transformers runs this family, and reads only model*.safetensors")
    config = transformers.AutoConfig.for_model(**checkpoint.config)
    seq2seq, causal = transformers.AutoModelForSeq2SeqLM, transformers.AutoModelForCausalLM
    loader: Any = seq2seq if config.is_encoder_decoder else causal
    model, report = loader.from_pretrained(
        checkpoint.weight_files[0].parent,
        config=config,
        dtype=torch.float32,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):  # transformers fills them with random numbers
        raise LoadError(f"the weights lack the tensor {missing[0]}; is this a text generator?")
    return model.eval().requires_grad_(False)


def _safe_context(config: Any) -> int:
    """Past this length, some rotary modules rewrite their table for every other request too."""
    rope = rope_settings(config.to_dict())
    if rope["rope_type"] == "longrope":
        return int(rope["original_max_position_embeddings"])
    stated = getattr(config, "max_position_embeddings", None) or -1
    return stated if stated > 0 else UNSTATED_CONTEXT


def _can_rewind(state: Any) -> bool:
    layers = getattr(getattr(state, "self_attention_cache", state), "layers", [None])
    return all(type(layer) is transformers.DynamicLayer for layer in layers)


def _rewind(cache: LibraryCache, length: int) -> None:
    if length == cache.length:
        return
    if length > cache.length or not _can_rewind(cache.state):
        raise ValueError(f"this cache cannot move from {cache.length} tokens to {length}")
    cache.state.crop(length - cache.length)
    cache.length = length


def _tensor_bytes(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return value.nbytes
    if isinstance(value, dict):
        return _tensor_bytes(list(value.values()))
    if isinstance(value, list | tuple):
        return sum(map(_tensor_bytes, value))
    is_cache = type(value).__module__.startswith("transformers.cache_utils")
    return _tensor_bytes(vars(value)) if is_cache else 0
