"""A sequence of tokens as blocks with chained keys."""

import hashlib
from collections.abc import Mapping, Sequence

from backends.cache.kinds import PAGE
from gateway.engine.prefix_index import TokenBlock


class BlockChain:
    def __init__(self, context: object, tokens: Sequence[int], digests: Mapping[int, int]) -> None:
        """`tokens` may grow. A digest stands in for the token at its position."""
        self._root = hashlib.sha256(repr(context).encode()).digest()
        self._tokens = tokens
        self._digests = digests
        self._whole_blocks: list[TokenBlock] = []

    def whole_block(self, index: int) -> TokenBlock:
        whole = self._whole_blocks
        while len(whole) <= index:
            whole.append(self._hashed(len(whole), PAGE))
        return whole[index]

    def block(self, index: int, length: int) -> TokenBlock:
        """Block `index` of the first `length` tokens."""
        if index < length // PAGE:
            return self.whole_block(index)
        return self._hashed(index, length % PAGE)

    def _hashed(self, index: int, count: int) -> TokenBlock:
        parent = self.whole_block(index - 1).key if index else self._root
        start = index * PAGE
        tokens = enumerate(self._tokens[start : start + count], start)
        return TokenBlock.after(parent, [self._digests.get(at, token) for at, token in tokens])
