"""Moments and durations, as Ollama's replies give them."""

from datetime import UTC, datetime


def timestamp(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def nanoseconds(seconds: float) -> int:
    """Never 0, since clients divide counts by durations."""
    return max(round(seconds * 1e9), 1)
