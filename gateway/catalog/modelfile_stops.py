"""What becomes of a Modelfile's `stop` parameters."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.reply.formats import ReplyFormat
from gateway.reply.patterns import TAG
from gateway.vocabulary import Vocabulary

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelfileStops:
    end_ids: frozenset[int]  # a stop that is a token ends the model's turn, and cuts nothing short
    texts: Sequence[str]


def modelfile_stops(
    name: str, stops: Sequence[str], vocabulary: Vocabulary, reply_format: ReplyFormat
) -> ModelfileStops:
    """Generated Modelfiles list every tag of a template as a stop, even <think>."""
    tags = reply_format.tags(with_calls=True)
    end_ids = set()
    texts = []
    for stop in stops:
        token = vocabulary.added_ids.get(stop)
        if token in vocabulary.end_ids:
            continue
        is_tag = token is not None or TAG.search(stop)
        if is_tag and stop in tags:
            message = "%s runs without its Modelfile's stop %s, which is in its reasoning or calls"
            log.warning(message, name, stop)
        elif token is None:
            texts.append(stop)
        else:
            end_ids.add(token)
    return ModelfileStops(frozenset(end_ids), texts)
