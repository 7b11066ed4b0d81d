"""A vector as OpenAI's clients ask for it by default."""

import base64

from gateway.requests.embedding import Vector


def as_base64(vector: Vector) -> str:
    return base64.b64encode(vector.astype("<f4", copy=False).tobytes()).decode()
