"""Builds a tokenizer from the vocabulary inside a GGUF file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as splitters

from backends.checkpoint.tokenizers.load import TokenizerSpec, with_true_unknowns
from backends.protocol import LoadError

Fields = Mapping[str, Any]

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _words(digits: str) -> str:
    return rf"{_SUFFIX}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(digits: str, suffix: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


@dataclass(frozen=True)
class _Splitting:
    """A file only names the way in which its text is split before merging."""

    pattern: str | None = None  # None is GPT-2's
    whole_words: bool = False  # a word that is in the vocabulary skips the merges
    composed: bool = False  # NFC
    starts_with_bos: bool = False


_SPLITTINGS = {
    **dict.fromkeys(("default", "gpt-2", "smollm"), _Splitting()),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), _Splitting(_words(r"\p{N}"), composed=True)),
    **dict.fromkeys(
        ("llama3", "llama-v3", "llama-bpe"),
        _Splitting(_words(r"\p{N}{1,3}"), whole_words=True, starts_with_bos=True),
    ),
    "dbrx": _Splitting(_words(r"\p{N}{1,3}")),
    "gpt-4o": _Splitting(_cased_words(r"\p{N}{1,3}", f"{_SUFFIX}?")),
    "tekken": _Splitting(_cased_words(r"\p{N}", ""), whole_words=True, starts_with_bos=True),
}
_NAMED = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}


def gguf_tokenizer(metadata: Fields) -> TokenizerSpec:
    fields = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    builders = {"gpt2": _byte_level, "llama": _sentencepiece_bpe, "t5": _unigram}
    if fields.get("model") not in builders:
        raise LoadError(f"its tokenizer, {fields.get('model')}, is unknown; give --tokenizer-file")
    tokenizer, bos_by_default = builders[fields["model"]](fields)

    tokens = fields["tokens"]
    ids = {name: fields.get(f"{key}_token_id") for name, key in _NAMED.items()}
    named = {
        name: tokens[id_] for name, id_ in ids.items() if id_ is not None and id_ < len(tokens)
    }
    tokenizer.add_tokens(_added_tokens(fields, set(named.values())))

    frame = ["$A"]
    if fields.get("add_bos_token", bos_by_default) and "bos_token" in named:
        frame.insert(0, "bos_token")
    if fields.get("add_eos_token", fields["model"] == "t5"):
        frame.append("eos_token")
    marks = [{"id": n, "ids": [ids[n]], "tokens": [named[n]]} for n in frame if n in named]
    tokenizer.post_processor = processors.TemplateProcessing(frame, special_tokens=marks)
    return TokenizerSpec(tokenizer, named, metadata.get("tokenizer.chat_template"))


def _added_tokens(fields: Fields, named: set[str]) -> list[AddedToken]:
    """The tokens that are found in a text before it is split."""
    # Phi-3's markers swallow the line break after them, and the file does not say so.
    swallows = fields["general.architecture"] == "phi3" and (
        fields["model"] == "llama" or fields.get("pre") == "gpt-4o"
    )
    added = []
    for text, kind in zip(fields["tokens"], fields["token_type"].tolist(), strict=True):
        special = kind == TokenType.CONTROL or text in named
        # In a Unigram model a user-defined piece wins by its score, and keeps its space mark.
        if special or (kind == TokenType.USER_DEFINED and fields["model"] != "t5"):
            rstrip = swallows and text not in ("<unk>", "<s>", "<|endoftext|>")
            added.append(AddedToken(text, special=special, normalized=False, rstrip=rstrip))
    return added


def _byte_level(fields: Fields) -> tuple[Tokenizer, bool]:
    name = fields.get("pre", "default")
    if name not in _SPLITTINGS:
        raise LoadError(f"its pre-tokenizer, {name}, is unknown; give --tokenizer-file")
    splitting = _SPLITTINGS[name]
    merges = [tuple(merge.split(" ")) for merge in fields["merges"]]
    tokenizer = Tokenizer(models.BPE(_ids(fields), merges, ignore_merges=splitting.whole_words))
    steps: list[Any] = [
        splitters.ByteLevel(add_prefix_space=False, use_regex=not splitting.pattern)
    ]
    if splitting.pattern:
        steps.insert(0, splitters.Split(Regex(splitting.pattern), "isolated"))
    if splitting.composed:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = splitters.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer, splitting.starts_with_bos


def _sentencepiece_bpe(fields: Fields) -> tuple[Tokenizer, bool]:
    """SentencePiece keeps no merges: it joins the pair that makes the best-scored piece."""
    ids, scores = _ids(fields), fields["scores"].tolist()
    ranked = sorted(
        (-scores[id_], id_, cut, piece)
        for piece, id_ in ids.items()
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    )
    merges = [(piece[:cut], piece[cut:]) for _, _, cut, piece in ranked]
    tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    prefixed = fields.get("add_space_prefix", True)
    scheme = "first" if prefixed else "never"
    tokenizer.pre_tokenizer = splitters.Metaspace(prepend_scheme=scheme, split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=int(prefixed))])
    return tokenizer, True


def _unigram(fields: Fields) -> tuple[Tokenizer, bool]:
    pieces = list(zip(fields["tokens"], fields["scores"].tolist(), strict=True))
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=fields.get("unknown_token_id", 2)))
    if "precompiled_charsmap" in fields:
        tokenizer.normalizer = normalizers.Precompiled(fields["precompiled_charsmap"].tobytes())
    tokenizer.pre_tokenizer = splitters.Sequence(
        [splitters.WhitespaceSplit(), splitters.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    return with_true_unknowns(tokenizer), False


def _ids(fields: Fields) -> dict[str, int]:
    return {token: index for index, token in enumerate(fields["tokens"])}
