"""Every other family, through transformers' own model."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from backends.checkpoint.checkpoint import Checkpoint
from backends.fallback.backend import LibraryCache, LibraryModel, safe_context
from backends.protocol import Choice, LoadError, ModelInfo, Pick
from backends.torch.sampler import Sampler
from backends.torch.transfer import upload

CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")


class TransformersModel(LibraryModel):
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
            context=safe_context(config.to_dict()),
            vocabulary=config.vocab_size,
            batch_invariant=False,
            packs_spans=False,
            encoder_decoder=self._model.config.is_encoder_decoder,
        )
        super().__init__(info, [token for token in starts if token is not None])

    def _run(
        self, cache: LibraryCache, tokens: Sequence[int], picks: Sequence[Pick]
    ) -> list[Choice]:
        arguments = {self._cache_argument: cache.state}
        if self._keeps_logits:
            arguments["logits_to_keep"] = max(len(picks), 1)
        arguments["decoder_input_ids" if cache.source else "input_ids"] = self._ids(tokens)
        if cache.source:
            cache.encoded = cache.encoded or self._model.get_encoder()(self._ids(cache.source))
            arguments["encoder_outputs"] = cache.encoded
        output = self._model(use_cache=True, **arguments)
        cache.state = output[self._cache_argument]

        sampler = Sampler()
        if picks:
            logits = output.logits[0, -len(picks) :]
            for token in self._banned:  # Marian's pad token, which it would favour
                logits[:, token] = -torch.inf
            sampler.choose(logits, picks)
        return sampler.choices()

    def _ids(self, tokens: Sequence[int]) -> torch.Tensor:
        return upload(np.array([tokens]), self._model.device)

    def _can_rewind(self, state: Any) -> bool:
        layers = getattr(getattr(state, "self_attention_cache", state), "layers", [None])
        return all(type(layer) is transformers.DynamicLayer for layer in layers)

    def _drop_last(self, state: Any, count: int) -> None:
        state.crop(-count)

    def _bytes(self, state: Any) -> int:
        if isinstance(state, torch.Tensor):
            return state.nbytes
        if isinstance(state, dict):
            return self._bytes(list(state.values()))
        if isinstance(state, list | tuple):
            return sum(map(self._bytes, state))
        is_cache = type(state).__module__.startswith("transformers.cache_utils")
        return self._bytes(vars(state)) if is_cache else 0


def load_pretrained(checkpoint: Checkpoint, device: str, dtype: str, loader: Any = None) -> Any:
    family = checkpoint.config.get("model_type")
    remote, folder = family not in transformers.CONFIG_MAPPING, checkpoint.weight_files[0].parent
    if remote and not (checkpoint.source.trust_remote_code and "auto_map" in checkpoint.config):
        remedy = (
            "; its own code needs --trust-remote-code" if "auto_map" in checkpoint.config else ""
        )
        raise LoadError(f"transformers does not know the model type {family!r}{remedy}")
    if checkpoint.tensors.quantised or not checkpoint.has_standard_weights:
        raise LoadError(f"transformers runs {family}, from unquantised model*.safetensors only")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if remote:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=True)
    else:
        config = transformers.AutoConfig.for_model(**checkpoint.config)
    seq2seq, causal = transformers.AutoModelForSeq2SeqLM, transformers.AutoModelForCausalLM
    loader = loader or (seq2seq if config.is_encoder_decoder else causal)
    model, report = loader.from_pretrained(
        folder,
        config=config,
        dtype=getattr(torch, dtype),
        use_safetensors=checkpoint.weight_files[0].suffix == ".safetensors",
        trust_remote_code=remote,
        output_loading_info=True,
    )
    # transformers fills what is missing with random numbers. Nothing reads BERT's pooler.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise LoadError(f"the weights lack the tensor {missing[0]}; is this a text generator?")
    return model.eval().requires_grad_(False).to(device)
