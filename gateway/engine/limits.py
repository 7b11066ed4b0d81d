"""What the engine may spend."""

from dataclasses import dataclass
from pathlib import Path

MAX_DRAFT_TOKENS = 15


@dataclass(frozen=True)
class EngineLimits:
    memory: int  # bytes for all caches; what requests do not lease holds cached prefixes
    prefix_cache: bool = True
    prefix_folder: Path | None = None  # where cached prefixes are also kept
    prefix_folder_size: int = 0  # bytes
    max_running: int = 64
    step_tokens: int | None = None  # fewer than the backend's own step size
    prefill_share: float = 1 / 4  # of a step, while others decode; it keeps their gaps short
    picture_share: float = 1 / 16  # of `memory`, and on top of it, for recent pictures' rows
    draft_rows: int = 16  # shared by all that decode; up to this many, a pass is hardly slower
