"""How each byte-level vocabulary splits text. A GGUF file holds only a name for that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_WORD_START = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_ONE_DIGIT = r"\p{N}"
_THREE_DIGITS = r"\p{N}{1,3}"
_THOUSANDS = r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}"  # threes, counted from the right
_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_CJK = "[\u0800-\u9fa5\uac00-\ud7ff]+"


def _words(digits: str, letters: str = r"\p{L}") -> str:
    punctuation = rf" ?[^\s{letters}\p{{N}}]+[\r\n]*"
    return f"{_CONTRACTION}|{_WORD_START}[{letters}]+|{digits}|{punctuation}|{_SPACES}"


def _cased_words(digits: str, suffix: str = "") -> str:
    lower_case = f"{_WORD_START}{_UPPER}*{_LOWER}+{suffix}"
    upper_case = f"{_WORD_START}{_UPPER}+{_LOWER}*{suffix}"
    punctuation = r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
    return f"{lower_case}|{upper_case}|{digits}|{punctuation}|{_SPACES}"


@dataclass(frozen=True)
class PreTokenizer:
    patterns: Sequence[str]  # each splits the parts that the one before it left
    ignore_merges: bool = False  # a word that is in the vocabulary is taken whole
    nfc: bool = False  # as the model's tokenizer.json, though older files do not say it
    add_bos: bool = False  # unless the file says otherwise


_GPT2 = PreTokenizer([_GPT2_WORDS])
_STARCODER = PreTokenizer([_ONE_DIGIT, _GPT2_WORDS])
_QWEN2 = PreTokenizer([_words(_ONE_DIGIT)], nfc=True)
_LLAMA3 = PreTokenizer([_words(_THREE_DIGITS)], ignore_merges=True, add_bos=True)
_TEKKEN = PreTokenizer([_cased_words(_ONE_DIGIT)], ignore_merges=True, add_bos=True)

_BY_NAME = {
    "default": _GPT2,
    "gpt-2": _GPT2,
    "mpt": _GPT2,
    "roberta-bpe": _GPT2,
    "smollm": _STARCODER,
    "starcoder": _STARCODER,
    "refact": _STARCODER,
    "command-r": _STARCODER,
    "falcon": PreTokenizer([r"[\p{P}$+<=>^~|`]+", _GPT2_WORDS, "[0-9]{3}"]),
    "deepseek-coder": PreTokenizer([r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, _ONE_DIGIT]),
    "qwen2": _QWEN2,
    "deepseek-r1-qwen": _QWEN2,
    "qwen35": PreTokenizer([_words(_ONE_DIGIT, letters=r"\p{L}\p{M}")]),  # NFC if the file says so
    "llama3": _LLAMA3,
    "llama-v3": _LLAMA3,
    "llama-bpe": _LLAMA3,
    "lfm2": _LLAMA3,
    "smaug-bpe": PreTokenizer([_words(_THREE_DIGITS)], ignore_merges=True),  # SmolLM3
    "dbrx": PreTokenizer([_words(_THREE_DIGITS)]),  # Granite 4
    "gpt-4o": PreTokenizer(
        [_cased_words(_THREE_DIGITS, f"{_CONTRACTION}?")]
    ),  # gpt-oss, Phi-4-mini
    "tekken": _TEKKEN,
    "pixtral": _TEKKEN,
    "tekken-num3": PreTokenizer([_cased_words(_THOUSANDS)], ignore_merges=True, add_bos=True),
}
# The converter names a pre-tokenizer by the ids of one sample text, which some models share.
_BY_NAME_AND_ARCHITECTURE = {("refact", "granite"): _GPT2}
_LLAMA3_TURN_END = 128_009


def find_pre_tokenizer(fields: Mapping[str, Any]) -> PreTokenizer | None:
    """`fields` is the file's metadata, without the tokenizer's prefix."""
    name = fields.get("pre", "default")
    if name == "default" and _is_llama3(fields.get("tokens", ())):
        return _LLAMA3
    exception = _BY_NAME_AND_ARCHITECTURE.get((name, fields["general.architecture"]))
    return exception or _BY_NAME.get(name)


def _is_llama3(tokens: Sequence[str]) -> bool:
    """Its first files name no pre-tokenizer, and Ollama's library still has some of them."""
    return len(tokens) > _LLAMA3_TURN_END and tokens[_LLAMA3_TURN_END] == "<|eot_id|>"
