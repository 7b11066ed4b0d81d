"""Everything that a user can set. Each field is a flag of `stateroom serve`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ByteSize, ConfigDict, Field

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

Temperature = Annotated[float, Field(ge=0, le=2)]
Share = Annotated[float, Field(ge=0, le=1)]
RepetitionPenalty = Annotated[float, Field(ge=0.01, le=100)]
Reach = Annotated[int, Field(ge=-1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(8000, ge=0, le=65535)
    """The port to listen on; 0 takes a free one."""

    revision: str | None = None
    """The branch, tag or commit of the first model on the hub."""
    weight_file: str | None = None
    """The first model's weights, such as a GGUF file: a path, or a name in its repository."""
    config_file: str | None = None
    """The first model's config.json: a path, or a name in its repository."""
    tokenizer_file: str | None = None
    """The first model's tokenizer.json or spiece.model: a path, or a name in its repository."""
    quantize: Literal["q8", "q4"] | None = None
    """Pack floating-point weights into 8 or 4 bits at load."""
    context_length: int | None = Field(None, ge=2)
    """The most tokens in a prompt and its reply. Default: the model's own, if it fits in memory."""
    chat_template: Path | None = None
    """A Jinja file to use in place of the models' chat templates."""

    temperature: Temperature | None = None
    """The temperature for requests that give none."""
    top_p: Share | None = None
    """The top_p for requests that give none."""
    repeat_penalty: RepetitionPenalty | None = None
    """The repetition penalty for requests that give none."""
    repeat_last_n: Reach | None = None
    """How many tokens back the repetition penalty looks; -1 for all."""

    backend: Literal["auto", "mlx", "torch", "cpu"] = "auto"
    """auto takes MLX on Apple Silicon, else torch if CUDA works, else the CPU kernels."""
    device: str | None = None
    """The torch device, such as cuda:1, mps or cpu."""
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    """The type that MLX or torch computes in. Default: 16 bits on a GPU, else float32."""
    exact: bool = False
    """On MLX and torch, run every request as if it had a seed: alone, so that it replays."""
    wire_memory: bool = False
    """Keep MLX's memory from being paged out. It can help large models, and crash macOS."""
    threads: int | None = Field(None, ge=1, le=1024)
    """Threads for the CPU kernels and torch. Default: the usable physical cores."""
    cache_memory: ByteSize | None = None
    """Memory for all requests' keys and values, such as 4GiB. Default: half of what is free."""
    drafts: bool = True
    """Guess repeated text ahead, and confirm several tokens in one step. The reply is the same."""
    draft_model: str | None = None
    """A small model with the first model's vocabulary, to guess where no text repeats."""
    prefix_cache: bool = True
    """Reuse the work done on the start of earlier prompts."""
