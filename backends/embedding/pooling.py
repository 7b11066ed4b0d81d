"""sentence-transformers' poolings: from the rows of one text to its vector."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from backends.checkpoint.config import Config
from backends.protocol import Floats, LoadError

Mode = Callable[[Floats, int], Floats]  # the rows to pool, and the position of the first


def _weighted_mean(rows: Floats, start: int) -> Floats:
    weights = np.arange(start + 1, start + len(rows) + 1, dtype=np.float32)
    mean: Floats = (rows * weights[:, None]).sum(0) / weights.sum()
    return mean


MODES: Mapping[str, Mode] = {
    "cls": lambda rows, _: rows[0],
    "max": lambda rows, _: rows.max(0),
    "mean": lambda rows, _: rows.sum(0) / len(rows),
    "mean_sqrt_len_tokens": lambda rows, _: rows.sum(0) / len(rows) ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda rows, _: rows[-1],
}
# Before version 6 each mode had a flag. Several are joined in this order.
_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


@dataclass(frozen=True)
class Pooling:
    modes: Sequence[Mode]
    includes_prompt: bool = True

    @classmethod
    def of(cls, config: Config) -> "Pooling":
        flagged = [name for flag, name in _FLAGS.items() if config.get(flag)]
        stated = config.get("pooling_mode") or flagged or "mean"
        names = [stated] if isinstance(stated, str) else stated
        for name in names:
            if name not in MODES:
                raise LoadError(f"its pooling {name!r} is unknown. Known: {', '.join(MODES)}")
        return cls([MODES[name] for name in names], config.get("include_prompt", True))

    def __call__(self, rows: Floats, prompt_length: int) -> Floats:
        start = 0 if self.includes_prompt else prompt_length
        if start >= len(rows):  # the text is all prompt, so it has no vector
            return np.full(len(self.modes) * rows.shape[1], np.nan, np.float32)
        return np.concatenate([mode(rows[start:], start) for mode in self.modes])
