"""A bias for each of some tokens, as arrays.

A request may bias a whole vocabulary. To copy or convert such a dict would take milliseconds, for
every row of every step.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray


class TokenBias(Mapping[int, float]):
    def __init__(self, tokens: NDArray[np.int32], amounts: NDArray[np.float64]) -> None:
        """No token is there twice."""
        self.tokens = tokens
        self.amounts = amounts

    @classmethod
    def of(cls, bias: Mapping[int, float]) -> "TokenBias":
        if isinstance(bias, TokenBias):
            return bias
        return cls(np.fromiter(bias, np.int32), np.fromiter(bias.values(), np.float64))

    def updated(self, changes: Mapping[int, float]) -> "TokenBias":
        new = TokenBias.of(changes)
        if not self:
            return new
        stays = np.isin(self.tokens, new.tokens, invert=True)
        tokens = np.concatenate([self.tokens[stays], new.tokens])
        return TokenBias(tokens, np.concatenate([self.amounts[stays], new.amounts]))

    def below(self, vocab_size: int) -> "TokenBias":
        stays = self.tokens < vocab_size
        return TokenBias(self.tokens[stays], self.amounts[stays])

    def __getitem__(self, token: int) -> float:
        places = np.flatnonzero(self.tokens == token)
        if not len(places):
            raise KeyError(token)
        return float(self.amounts[places[0]])

    def __iter__(self) -> Iterator[int]:
        return map(int, self.tokens)

    def __len__(self) -> int:
        return len(self.tokens)
