"""The memory behind page ids. Each device has its own kind of store, and only the pool calls it."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

PageBytes = NDArray[np.uint8]  # a page's contents on the host, in its store's own layout


class CacheLost(Exception):  # noqa: N818
    """A fault has corrupted all of a model's pages, not only those that were being written."""


class PageStore(ABC):
    """The pages of one group of layers of one model."""

    @abstractmethod
    def allocate(self) -> int:
        """The id of a new page."""

    @abstractmethod
    def free(self, page: int) -> None: ...

    @abstractmethod
    def copy(self, source: int, target: int) -> None: ...

    def copy_positions(self, source: int, target: int, positions: range) -> None:
        """For pages that differ only in these of their positions. A store may copy more."""
        self.copy(source, target)

    def download(self, page: int) -> PageBytes:
        """A copy. The fallback's stores, whose pages are a library's objects, have none."""
        raise NotImplementedError

    def upload(self, page: int, content: PageBytes) -> None:
        raise NotImplementedError

    # The rest matters only to a store that takes memory for many pages at a time.

    @property
    def spare_bytes(self) -> int:
        """Memory that it holds for pages yet to come."""
        return 0

    def grow(self, max_bytes: int) -> None:  # noqa: B027
        """Takes memory for one more page at least."""

    def trim(self, max_spare_bytes: int) -> None:  # noqa: B027
        """Gives spare memory back."""
