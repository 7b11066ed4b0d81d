"""Everything that a user can set. Each field is a flag, a STATEROOM_* variable and a TOML key."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ByteSize, ConfigDict, Field

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

Temperature = Annotated[float, Field(ge=0, le=2)]
Share = Annotated[float, Field(ge=0, le=1)]
RepetitionPenalty = Annotated[float, Field(ge=0.01, le=100)]
Reach = Annotated[int, Field(ge=-1)]
Count = Annotated[int, Field(ge=1)]
Seconds = Annotated[float, Field(gt=0, le=1e9)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class ModelFiles(Section):
    """At the top level, these are for the first model only."""

    alias: str | None = None
    """The name under which the first model is served."""
    revision: str | None = None
    """The branch, tag or commit of the first model on the hub."""
    weight_file: str | None = None
    """The first model's weights, such as a GGUF file: a path, or a name in its repository."""
    config_file: str | None = None
    """The first model's config.json: a path, or a name in its repository."""
    tokenizer_file: str | None = None
    """The first model's tokenizer.json or spiece.model: a path, or a name in its repository."""
    mmproj: str | None = None
    """The vision tower for the first model's GGUF file: a path, or a name in its repository.
    Default: the mmproj file that belongs to it. With `none`, any model takes only text."""
    draft_model: str | None = None
    """A small model with the first model's vocabulary, to guess where no text repeats."""


class ModelSettings(ModelFiles):
    quantize: Literal["q8", "q4"] | None = None
    """Pack floating-point weights into 8 or 4 bits at load."""
    quantize_cache: Literal["q8"] | None = None
    """Keep keys and values in 8 bits, on the CPU kernels, so that longer contexts fit."""
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    """The type that MLX or torch computes in. Default: 16 bits on a GPU, else float32."""
    context_length: Annotated[int, Field(ge=2)] | None = None
    """The most tokens in a prompt and its reply. Default: the model's own, if it fits in memory."""
    max_prompt_length: Count | None = None
    """The most characters that are tokenized for one prompt.
    Default: 16 for each token of the context, and at least 1,048,576."""
    chat_template: Path | None = None
    """A Jinja file to use in place of the models' chat templates."""
    max_tokens: Count | None = None
    """The most tokens in a reply, for requests that give no limit. Default: all that fit."""
    max_picture_tokens: Count | None = None
    """The most tokens for a picture; it is scaled down to fit.
    Default: the model's own limit, or 4,096 for Qwen."""
    temperature: Temperature | None = None
    """The temperature for requests that give none."""
    top_p: Share | None = None
    """The top_p for requests that give none."""
    repeat_penalty: RepetitionPenalty | None = None
    """The repetition penalty for requests that give none."""
    repeat_last_n: Reach | None = None
    """How many tokens back the repetition penalty looks; -1 for all."""
    query_prompt: str | None = None
    """What an embedding model puts before a text whose input_type is query. Default: its own."""
    document_prompt: str | None = None
    """The same for a document. E5 needs "query: " and "passage: ", which its files lack."""
    matryoshka: bool = False
    """Let `dimensions` shorten the vectors of an embedding model that was trained for it."""
    exact: bool = False
    """On MLX and torch, run every request as if it had a seed: alone, so that it replays."""
    drafts: bool = True
    """Guess ahead, from repeated text or with a model's own MTP head, and confirm several tokens
    in one step. The reply is the same."""
    allow_pickle: bool = False
    """Read pytorch_model.bin files where a model has no safetensors."""
    trust_remote_code: bool = False
    """Run the Python code in a model's repository."""


class ModelEntry(ModelSettings):
    """A `[[models]]` table of the TOML file."""

    model: str


class Limits(Section):
    max_body_size: ByteSize = ByteSize(64 * 2**20)
    """The largest request body, with all the pictures of its history."""
    max_header_size: Annotated[ByteSize, Field(ge=1024)] = ByteSize(2**17)
    """The most bytes in a request's address and headers."""
    max_json_cost: ByteSize = ByteSize(12 * 2**20)
    """The most work to parse a body. A string, array or object counts 32, a number its length,
    and text that is not ASCII half its length."""
    max_json_depth: Annotated[int, Field(ge=8, le=190)] = 64
    """The deepest nesting in a body."""
    max_messages: Count = 4096
    """The most messages or input items in a request."""
    max_tools: Count = 512
    """The most tools in a request."""
    max_schema_size: ByteSize = ByteSize(2**20)
    """The most JSON in a request's tools, its format or grammar, or a response's metadata."""
    max_choices: Count = 128
    """The largest n."""
    max_stops: Count = 256
    """The most stop strings. Each may have 1,000 characters."""
    max_batch: Count = 2048
    """The most choices, or texts to embed, rerank or translate, in a request."""
    max_document: Count = 1_000_000
    """The most characters to translate or to tokenize in a request."""
    max_glossary: Count = 1000
    """The most terms in a translation's glossary."""
    max_pictures: Count = 100
    """The most pictures that a model is shown in a request. Older ones become notes."""
    max_picture_size: ByteSize = ByteSize(32 * 2**20)
    """The largest file of a picture."""
    max_picture_pixels: Count = 80_000_000
    """The most pixels in a picture, before it is scaled for the model."""
    max_queue: Count = 256
    """The most requests that are running or waiting. Further ones get 429."""
    # With other files, it fits the 2,048 that importing mlx-lm leaves a process.
    max_connections: Count = 1536
    """The most open connections. The one that has been idle longest makes room."""
    header_timeout: Seconds = 30
    """Seconds that a client has to send a request's headers. An unused connection then closes."""
    body_timeout: Seconds = 30
    """Seconds that a client has to send its body."""
    stall_timeout: Seconds = 30
    """Seconds after which a client that does not read its reply is dropped."""
    stored_responses: ByteSize = ByteSize(128 * 2**20)
    """Memory for the responses that previous_response_id can name."""
    stored_files: ByteSize = ByteSize(64 * 2**20)
    """Memory for the files that /translate_file has made, which are kept for 30 minutes."""


class Access(Section):
    host: str = "127.0.0.1"
    """The address that the server listens on."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """The server's port. With 0, `serve` takes a free one."""
    api_key: list[Annotated[str, Field(pattern=r"^[!-~]+$")]] = []
    """A key that clients must send. May be repeated."""
    api_key_file: Path | None = None
    """A file with one key on each line."""
    allow_no_key: bool = False
    """Listen beyond this machine even though no key is set."""
    allow_origin: list[str] = []
    """A web origin that may call, beside local ones. May be repeated."""
    allow_host: list[str] = []
    """A Host header to accept on loopback, such as a proxy's. May be repeated."""
    ssl_certfile: Path | None = None
    """The server's certificate, for TLS."""
    ssl_keyfile: Path | None = None
    """The certificate's private key."""


class Settings(Limits, ModelSettings, Access):
    config: Path | None = None
    """A TOML file of settings. Flags and STATEROOM_* variables override it."""
    backend: Literal["auto", "mlx", "torch", "cpu"] = "auto"
    """auto takes MLX on Apple Silicon, else torch if CUDA works, else the CPU kernels."""
    device: str | None = None
    """The torch device, such as cuda:1, mps or cpu."""
    kernels: bool = True
    """Use our own GPU kernels, once they pass a trial on this machine. Else the library's ops."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Threads for the CPU kernels and torch. Default: the usable physical cores."""
    wire_memory: bool = False
    """Keep MLX's memory from being paged out. It can help large models, and crash macOS."""
    cache_memory: ByteSize | None = None
    """Memory for all requests' keys and values, such as 4GiB. Default: half of what is free."""
    prefix_cache: bool = True
    """Reuse the work done on the start of earlier prompts."""
    prefix_folder: Path | None = None
    """Where `serve` saves cached prefixes, to outlast a restart.
    They give away what users wrote."""
    prefix_folder_size: ByteSize = ByteSize(16 * 2**30)
    """The most that the folder holds. The least recently used goes first."""
    on_demand: bool = False
    """Offer every model that Hugging Face's cache, Ollama or LM Studio holds. Each loads on first
    use."""
    model_memory: ByteSize | None = None
    """Memory for weights; idle models make room. Default with --on-demand: half of what is free,
    or two thirds on Metal."""
    keep_alive: Seconds | None = None
    """Seconds after which an idle model is unloaded."""
    log_format: Literal["text", "json"] = "text"
    """The form of the log."""
    trace: Path | None = None
    """Write the engine's steps to this file, as a Chrome trace."""
