"""What a group of layers must keep of the tokens that it has seen.

Layers of one kind and shape form a group, and a page holds 64 positions of all layers of a group.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

PAGE = 64
MAX_TENTATIVE = 8  # positions by which a recurrent state of our own can go back


def pages_for(length: int) -> int:
    return -(-length // PAGE)


@dataclass(frozen=True)
class Full:
    """Attention over all earlier positions."""

    page_bytes: int


@dataclass(frozen=True)
class Window:
    """Sliding-window attention. The pages that the window has passed are given back."""

    page_bytes: int
    size: int  # a query sees this many positions, its own among them

    def first_page(self, position: int) -> int:
        """The earliest page that a query at this position sees."""
        return max(0, position + 1 - self.size) // PAGE

    def max_pages(self, step_tokens: int) -> int:
        return pages_for(self.size - 1 + step_tokens) + 1  # the window may begin inside a page


@dataclass(frozen=True)
class Cross:
    """Cross-attention: keys and values of the encoder's output, written once."""

    page_bytes: int


@dataclass(frozen=True)
class Recurrent:
    """One state that stands for all earlier positions. Only a snapshot of it can be shared."""

    fixed_bytes: int
    token_bytes: int = 0  # a fallback model's state is its library's cache, which may grow
    source_token_bytes: int = 0
    rewinds: bool = False  # it can be cut back, and a copy of it costs nothing until it is fed
    max_tentative: int = 0  # the most that a span's `tentative` may be

    def state_bytes(self, length: int, prompt_length: int) -> int:
        source_bytes = self.source_token_bytes * prompt_length
        return self.fixed_bytes + self.token_bytes * length + source_bytes


CacheKind: TypeAlias = Full | Window | Cross | Recurrent


def peak_bytes(
    kinds: Sequence[CacheKind], length: int, prompt_length: int, step_tokens: int, forks: int = 1
) -> int:
    """The most that a cache, or so many forks of it, hold on the way to `length` positions."""
    total = 0
    shared = 0
    for kind in kinds:
        match kind:
            case Full():
                total += kind.page_bytes * pages_for(length)
            case Window():
                total += kind.page_bytes * min(pages_for(length), kind.max_pages(step_tokens))
            case Cross():
                shared += kind.page_bytes * pages_for(prompt_length)
            case Recurrent():
                total += kind.state_bytes(length, prompt_length)
    return shared + forks * total
