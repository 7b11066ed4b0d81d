"""Mistral's own tokenizer format, tekken.json. Only the export process imports this."""

import json
from pathlib import Path

from tokenizers import Regex, Tokenizer, pre_tokenizers, processors

NAMED_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
# Early files list no special tokens. The format gives them these, from id 0.
_IMPLIED_SPECIAL_TOKENS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] "
    "[/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] "
    "[SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)


def convert_tekken(staged: Path) -> Tokenizer:
    """`staged` is a copy of the file, which may be rewritten."""
    from transformers.integrations.mistral.tokenizer import MistralConverter

    tekken = json.loads(staged.read_bytes())
    if not tekken.get("special_tokens"):
        ranked = enumerate(_IMPLIED_SPECIAL_TOKENS.split())
        tekken["special_tokens"] = [{"rank": rank, "token_str": text} for rank, text in ranked]
        staged.write_text(json.dumps(tekken))
    tokenizer: Tokenizer = MistralConverter(str(staged)).converted()
    bos = NAMED_TOKENS["bos_token"]
    tokenizer.post_processor = processors.TemplateProcessing(
        [bos, "$A"], special_tokens=[(bos, tokenizer.token_to_id(bos))]
    )
    return tokenizer


def with_tekken_pattern(tokenizer: Tokenizer, path: Path) -> Tokenizer:
    """Several of Mistral's tokenizer.json files were converted with another model's pattern."""
    pattern = json.loads(path.read_bytes())["config"]["pattern"]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    return tokenizer
