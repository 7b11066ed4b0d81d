"""Every other family, through transformers' own model."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from backends.checkpoint.checkpoint import Checkpoint
from backends.fallback.model import FallbackModel, State, safe_context
from backends.fallback.requirements import check_weights, needs_own_code
from backends.fallback.weight_folder import weight_folder
from backends.ops.protocol import step_tokens_on
from backends.protocol import LoadError, ModelInfo, SampledToken, SamplingParams
from backends.torch.faults import on_device
from backends.torch.sampler import Sampler
from backends.torch.transfer import upload

CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")


class TransformersModel(FallbackModel):
    def __init__(self, checkpoint: Checkpoint, device: str, dtype: str) -> None:
        self._model = load_pretrained(checkpoint, device, dtype)
        parameters = inspect.signature(self._model.forward).parameters
        self._cache_argument = next((name for name in CACHE_ARGUMENTS if name in parameters), "")
        if not self._cache_argument:
            raise LoadError("this family of models has no cache that a request could own")
        self._keeps_logits = "logits_to_keep" in parameters

        generation = self._model.generation_config
        self._banned = [ids[0] for ids in generation.bad_words_ids or () if len(ids) == 1]
        starts = generation.decoder_start_token_id, generation.forced_bos_token_id
        config = self._model.config.get_text_config(decoder=True)
        info = ModelInfo(
            backend=f"transformers ({device})",
            precision=checkpoint.tensors.precision(),
            dtype=dtype,
            context_length=safe_context(config.to_dict()),
            vocab_size=config.vocab_size,
            batch_invariant=False,
            step_tokens=step_tokens_on(self._model.device.type),
            supports_batching=False,
            encoder_decoder=self._model.config.is_encoder_decoder,
            decoder_start=tuple(token for token in starts if token is not None),
        )
        super().__init__(info)

    @on_device()
    def _run(
        self,
        state: State,
        source: Sequence[int],
        tokens: Sequence[int],
        row_params: Sequence[SamplingParams],
    ) -> list[SampledToken]:
        arguments = {self._cache_argument: state.cache}
        if self._keeps_logits:
            arguments["logits_to_keep"] = max(len(row_params), 1)
        if self.info.encoder_decoder:
            if state.encoder_output is None:
                state.encoder_output = self._model.get_encoder()(self._ids(source))
            arguments["encoder_outputs"] = state.encoder_output
            arguments["decoder_input_ids"] = self._ids(tokens)
        else:
            arguments["input_ids"] = self._ids(tokens)
        output = self._model(use_cache=True, **arguments)
        state.cache = output[self._cache_argument]
        if not row_params:
            return []

        logits = output.logits[0, -len(row_params) :]
        for token in self._banned:  # Marian's pad token, which it would favour
            logits[:, token] = -torch.inf
        return [sampled.wait() for sampled in Sampler().sample(logits, row_params)]

    @on_device()
    def _copy(self, state: State) -> State:
        if not self._can_rewind(state.cache):
            return copy.deepcopy(state)
        # These layers grow by concatenation and never write in place, so tensors can be shared.
        shared = {id(tensor): tensor for tensor in _tensors_in(state.cache)}
        shared[id(state.encoder_output)] = state.encoder_output
        return copy.deepcopy(state, memo=shared)

    def _ids(self, tokens: Sequence[int]) -> torch.Tensor:
        return upload(np.array([tokens]), self._model.device)

    def _can_rewind(self, cache: Any) -> bool:
        layers = getattr(getattr(cache, "self_attention_cache", cache), "layers", [None])
        return all(type(layer) is transformers.DynamicLayer for layer in layers)

    def _drop_last(self, cache: Any, count: int) -> None:
        cache.crop(-count)

    def _bytes(self, cache: Any) -> int:
        return sum(tensor.nbytes for tensor in _tensors_in(cache))


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    if type(value).__module__.startswith("transformers.cache_utils"):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)


def load_pretrained(checkpoint: Checkpoint, device: str, dtype: str, loader: Any = None) -> Any:
    source = checkpoint.source
    known_types = transformers.CONFIG_MAPPING
    remote = needs_own_code(checkpoint.config, known_types, trusted=source.trust_remote_code)
    is_standard = checkpoint.has_standard_weights and not checkpoint.tensors.quantised
    check_weights(checkpoint.config, is_standard=is_standard, quantize=bool(source.quantize))
    folder = checkpoint.weight_files[0].parent
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if remote:
        config = transformers.AutoConfig.from_pretrained(
            folder, trust_remote_code=True, local_files_only=True
        )
    else:
        config = transformers.AutoConfig.for_model(**checkpoint.config)
    if loader is None and config.is_encoder_decoder:
        loader = transformers.AutoModelForSeq2SeqLM
    loader = loader or transformers.AutoModelForCausalLM
    with weight_folder(checkpoint.weight_files) as weights:
        model, report = loader.from_pretrained(
            weights,
            config=config,
            dtype=getattr(torch, dtype),
            use_safetensors=checkpoint.weight_files[0].suffix == ".safetensors",
            trust_remote_code=remote,
            local_files_only=True,  # its code may lie in another repository
            output_loading_info=True,
        )
    # transformers fills what is missing with random numbers. Nothing reads BERT's pooler.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise LoadError(f"the weights lack the tensor {missing[0]}; is this a text generator?")
    return model.eval().requires_grad_(False).to(device)
