"""A thread cannot be stopped from outside, so long work asks now and then if it is still wanted."""

from collections.abc import Callable

CheckWanted = Callable[[], None]  # raises once the client has left, or the server stops


def always_wanted() -> None:
    """For work that has no client."""
