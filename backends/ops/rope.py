"""Rotary position embeddings (RoPE), from a config's rope settings."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Settings = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Rope:
    """Element i of a head turns with element i + len(frequencies); the rest stay as they are."""

    frequencies: Floats
    scale: float = 1.0
    # LongRoPE: a sequence longer than `long_threshold` takes the long table, at all its positions.
    long_threshold: int | None = None
    long_frequencies: Floats | None = None
    axes: NDArray[np.intp] | None = None  # for each pair, which of a row's coordinates turns it

    def table(self, *, long: bool) -> Floats:
        if long and self.long_frequencies is not None:
            return self.long_frequencies
        return self.frequencies

    def cos_sin(self, position: int, count: int, *, long: bool) -> Floats:
        """[count, 2, pairs]: scaled cosines, then sines."""
        positions = np.arange(position, position + count, dtype=np.float32)
        return self._cos_sin(positions[:, None] * self.table(long=long))

    def cos_sin_at(self, coordinates: NDArray[np.int32]) -> Floats:
        """The same, for rows that have a coordinate on each of several axes."""
        assert self.axes is not None
        places = coordinates[:, self.axes].astype(np.float32, order="C")  # kernels read it by row
        return self._cos_sin(places * self.frequencies)

    def _cos_sin(self, rounded_angles: Floats) -> Floats:
        """Models were trained with angles rounded to float32, which shows at far positions."""
        angles = rounded_angles.astype(np.float64)
        return np.asarray(np.stack([np.cos(angles), np.sin(angles)], 1) * self.scale, np.float32)


@dataclass(frozen=True)
class QueryScale:
    """Sharpens attention at far positions, as in Llama 4 and Ministral 3."""

    beta: float
    period: int

    def factors(self, position: int, count: int) -> Floats:
        periods = np.arange(position, position + count) // self.period
        return np.asarray(1 + self.beta * np.log1p(periods), np.float32)


def rope_settings(config: Settings) -> Settings:
    """One mapping from the older top-level keys and the newer nested ones."""
    nested = config.get("rope_scaling") or config.get("rope_parameters") or {}
    context = config.get("max_position_embeddings")
    settings = {
        "rope_type": nested.get("type", "default"),
        "rope_theta": config.get("rope_theta", 10_000.0),
        "partial_rotary_factor": config.get("partial_rotary_factor", 1.0),
        "original_max_position_embeddings": context,
        "max_position_embeddings": context,
        **{key: value for key, value in nested.items() if value is not None},
    }
    if original := config.get("original_max_position_embeddings"):
        settings["original_max_position_embeddings"] = original
    if "long_factor" in settings:  # early Phi-3 configs call it "su" or "yarn"
        settings["rope_type"] = "longrope"
    return settings


def build_rope(settings: Settings, head_dim: int) -> Rope:
    dim = head_dim
    if settings["rope_type"] != "proportional":
        dim = int(head_dim * settings["partial_rotary_factor"])
    exponents = np.arange(0, dim, 2, dtype=np.float32) / dim
    frequencies = 1 / np.power(settings["rope_theta"], exponents, dtype=np.float64).astype("f4")
    return ROPE_TYPES[settings["rope_type"]](frequencies, settings)


def _plain(frequencies: Floats, _: Settings) -> Rope:
    return Rope(frequencies)


def _linear(frequencies: Floats, settings: Settings) -> Rope:
    return Rope(frequencies / settings["factor"])


def _proportional(frequencies: Floats, settings: Settings) -> Rope:
    """The pairs are those of a whole head, but only the fastest of them turn."""
    pairs = len(frequencies)
    turns = np.arange(pairs) < int(pairs * settings["partial_rotary_factor"])
    return Rope(frequencies * turns / np.float32(settings.get("factor", 1.0)))


def _llama3(frequencies: Floats, settings: Settings) -> Rope:
    rotations = frequencies * settings["original_max_position_embeddings"] / math.tau
    low = settings["low_freq_factor"]
    high = settings["high_freq_factor"]
    slowed = np.clip((high - rotations) / (high - low), 0, 1)
    return Rope(_slow_down(frequencies, settings["factor"], slowed))


def _yarn(frequencies: Floats, settings: Settings) -> Rope:
    pairs = len(frequencies)
    stretch = _stretch(settings)

    def pair_that_turns(rotations: float) -> float:
        wavelength = settings["original_max_position_embeddings"] / rotations
        return pairs * math.log(wavelength / math.tau, settings["rope_theta"])

    def magnitude(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(stretch, 1))

    first = pair_that_turns(settings.get("beta_fast", 32))
    last = pair_that_turns(settings.get("beta_slow", 1))
    if settings.get("truncate", True):
        first = math.floor(first)
        last = math.ceil(last)
    first = max(first, 0)
    last = min(last, 2 * pairs - 1)
    slowed = np.clip((np.arange(pairs) - first) / max(last - first, 1e-3), 0, 1)

    scale = magnitude(1)
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        scale = magnitude(settings["mscale"]) / magnitude(settings["mscale_all_dim"])
    return Rope(_slow_down(frequencies, stretch, slowed), settings.get("attention_factor", scale))


def _longrope(frequencies: Floats, settings: Settings) -> Rope:
    original = settings["original_max_position_embeddings"]
    scale = settings.get(
        "attention_factor", math.sqrt(1 + math.log(max(_stretch(settings), 1), original))
    )
    short = np.divide(frequencies, settings["short_factor"], dtype=np.float32)
    long = np.divide(frequencies, settings["long_factor"], dtype=np.float32)
    return Rope(short, scale, original, long)


def _stretch(settings: Settings) -> float:
    implied = settings["max_position_embeddings"] / settings["original_max_position_embeddings"]
    return float(settings.get("factor", implied))


def _slow_down(frequencies: Floats, factor: float, share: NDArray[Any]) -> Floats:
    return np.asarray(frequencies * (1 - share) + frequencies / factor * share, np.float32)


ROPE_TYPES: Mapping[str, Callable[[Floats, Settings], Rope]] = {
    "default": _plain,
    "dynamic": _plain,  # it differs only past max_position_embeddings, where our context ends
    "linear": _linear,
    "proportional": _proportional,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}
