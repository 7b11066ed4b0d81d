"""A checkpoint's own multi-token prediction (MTP) head, which guesses the token after the next.

It is a decoder of one layer, with a cache of its own, and with the model's embeddings and output
matrix. Its input is a token, beside the normed hidden row from which that token was sampled. For
further guesses, its own normed row stands in for the model's.
"""

from dataclasses import dataclass

from backends.models.decoder import Decoder
from backends.ops.protocol import Matrix, Ops, RmsNorm, Rows


@dataclass(frozen=True, eq=False, kw_only=True)
class MtpDecoder(Decoder):
    embedding_norm: RmsNorm
    hidden_norm: RmsNorm
    projection: Matrix

    def norm_embedding(self, ops: Ops, x: Rows) -> Rows:
        return ops.rms_norm(x, self.embedding_norm)

    def norm_hidden(self, ops: Ops, x: Rows) -> Rows:
        return ops.rms_norm(x, self.hidden_norm)

    def forward(self, ops: Ops, x: Rows) -> Rows:
        """Each row is a normed embedding, and then a normed hidden row."""
        return super().forward(ops, ops.linear(x, self.projection))
