"""Where the maker's chat template is, for the models whose prompts Ollama writes with code."""

from backends.checkpoint.stores.modelfile import Modelfile

_GEMMA4_SMALL = "google/gemma-4-E2B-it"
_GEMMA4_LARGE = "google/gemma-4-31B-it"  # with thinking off, it writes an empty thought

# For each RENDERER: repositories, by the least parameter count that each one's template is for.
_BY_RENDERER: dict[str, dict[float, str]] = {
    "gemma4": {0: _GEMMA4_SMALL, 10e9: _GEMMA4_LARGE},
    "gemma4-small": {0: _GEMMA4_SMALL},
    "gemma4-large": {0: _GEMMA4_LARGE},
    "qwen3-coder": {0: "Qwen/Qwen3-Coder-30B-A3B-Instruct"},
    "qwen3-vl-instruct": {0: "Qwen/Qwen3-VL-8B-Instruct"},
    "qwen3-vl-thinking": {0: "Qwen/Qwen3-VL-8B-Thinking"},
    "qwen3.5": {0: "Qwen/Qwen3.5-2B", 3e9: "Qwen/Qwen3.5-27B"},  # only the larger think unasked
    "qwen3.8": {0: "Qwen/Qwen3.8-27B"},
}
# gpt-oss has no RENDERER. Ollama knows it by its family, and has code for its Harmony format.
_BY_FAMILY = {"gptoss": "openai/gpt-oss-20b", "gpt-oss": "openai/gpt-oss-20b"}


def template_repository(modelfile: Modelfile) -> str | None:
    if by_size := _BY_RENDERER.get(modelfile.renderer):
        return by_size[max(least for least in by_size if least <= modelfile.parameter_count)]
    return _BY_FAMILY.get(modelfile.family)
