"""Replies drawn at random from a grammar's masks, as a model that knows nothing would write."""

import copy

import numpy as np

CLOSERS = ["</parameter>", "</arg_value>", "</｜DSML｜ parameter>", "</function>", '<|"|>', "',"]


def drawn_reply(vocabulary, start, draws, longest=600):
    """None if it has not ended in time. The longer it is, the more it leans to closing marks."""
    marks = {*vocabulary.encode('"]})'), *vocabulary.special_ids.values()}
    closers = [vocabulary.encode(text) for text in CLOSERS]
    matcher = start.deep_copy()
    ids = []
    while not matcher.is_stopped():
        if len(ids) > longest:
            return None
        mask = np.frombuffer(matcher.compute_bitmask(), np.uint8)
        assert not matcher.is_error(), (matcher.get_error(), vocabulary.decode(ids))
        allowed = np.flatnonzero(np.unpackbits(mask, bitorder="little")).tolist()
        eagerness = 0.15 + len(ids) / longest
        options = [[token] for token in marks.intersection(allowed)]
        options += [each for each in closers if matcher.validate_tokens(each) == len(each)]
        if not options or draws.random() > eagerness:
            options = [[token] for token in allowed]
        tokens = draws.choice(sorted(options))
        assert matcher.consume_tokens(tokens), (matcher.get_error(), vocabulary.decode(ids))
        ids += tokens
    assert not matcher.is_error(), (matcher.get_error(), vocabulary.decode(ids))
    return vocabulary.decode([token for token in ids if token not in vocabulary.end_ids])


def without_losses(schema, losses):
    """The schema, less what was reported as loosened."""
    schema = copy.deepcopy(schema)
    for loss in sorted(losses, key=lambda loss: -len(loss.place)):
        node = schema
        for step in loss.place.split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            node = node[int(step)] if isinstance(node, list) else node[step]
        if not loss.keyword:
            for keyword in node.keys() - {"$defs", "definitions"}:
                del node[keyword]
        elif loss.keyword == "oneOf" and "oneOf" in node:
            node.setdefault("allOf", []).append({"anyOf": node.pop("oneOf")})
        else:
            node.pop(loss.keyword, None)
    return schema
