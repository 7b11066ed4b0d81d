"""How SentencePiece treats a text before it looks for pieces, in the steps of `tokenizers`."""

from dataclasses import dataclass
from typing import Any

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers


@dataclass(frozen=True)
class SentencePieceRules:
    """Only a plain space is white space. A line break is a piece, unless the map replaces it."""

    character_map: bytes = b""
    add_space_prefix: bool = True
    remove_extra_spaces: bool = False

    @classmethod
    def of_model(cls, model: Any) -> "SentencePieceRules":
        """`model` is SentencePiece's `ModelProto`."""
        spec = model.normalizer_spec
        return cls(spec.precompiled_charsmap, spec.add_dummy_prefix, spec.remove_extra_whitespaces)

    def apply_to(self, tokenizer: Tokenizer) -> None:
        """The space prefix goes before the text, and after each added token in it."""
        steps: list[normalizers.Normalizer] = []
        if self.character_map:
            steps.append(normalizers.Precompiled(self.character_map))
        if self.remove_extra_spaces:
            steps.append(normalizers.Replace(Regex(r"\A +| +\z| +(?= )"), ""))
        elif self.add_space_prefix:
            # Metaspace takes a leading space for the prefix, where SentencePiece adds another.
            steps.append(normalizers.Replace(Regex(r"\A[ ▁]"), "  "))
        tokenizer.normalizer = normalizers.Sequence(steps)
        # Cutting at spaces is faster, but a piece may be a run of them.
        by_word = self.remove_extra_spaces and isinstance(tokenizer.model, models.Unigram)
        scheme = "always" if self.add_space_prefix else "never"
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=by_word)
