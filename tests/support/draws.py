"""Replies drawn at random from a grammar's masks, as a model that knows nothing would write."""

import copy
import json
from fractions import Fraction

import jsonschema
import numpy as np
from referencing import Registry

CLOSERS = [
    *('"', "]", "}", ")", "',", '<|"|>'),
    *("</parameter>", "</arg_value>", "</｜DSML｜ parameter>", "</function>", "</tool_call>"),
]


class MidReplyError(Exception):
    """A grammar that compiled could not go on."""


def drawn_reply(vocabulary, start, draws, longest=600):
    """None if it has not ended in time. The longer it is, the more it leans to closing marks."""
    specials = sorted(vocabulary.special_ids.values())
    closers = [vocabulary.encode(text) for text in CLOSERS]
    matcher = start.deep_copy()
    ids = []
    while len(ids) <= longest:
        mask = np.frombuffer(matcher.compute_bitmask(), np.uint8)
        if matcher.is_error():
            raise MidReplyError(matcher.get_error()[:300], vocabulary.decode(ids))
        if matcher.is_stopped():
            return vocabulary.decode([token for token in ids if token not in vocabulary.end_ids])
        is_allowed = np.unpackbits(mask, bitorder="little")
        options = []
        if draws.random() < 0.15 + len(ids) / longest:
            options += [[token] for token in specials if is_allowed[token]]
            options += [each for each in closers if matcher.validate_tokens(each) == len(each)]
        if not options:
            options = [[int(draws.choice(np.flatnonzero(is_allowed)))]]
        tokens = draws.choice(options)
        matcher.consume_tokens(tokens)
        ids += tokens
    return None


def faults(schema, losses, arguments):
    """What the jsonschema package finds wrong with the JSON, beyond what was loosened."""
    schema = without_losses(schema, losses)
    draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    exact = jsonschema.validators.extend(draft, {"multipleOf": _multiple_of})
    validator = exact(schema, registry=Registry())  # by default, it would fetch references
    return [error.message for error in validator.iter_errors(json.loads(arguments))]


def _multiple_of(validator, step, value, schema):
    """As the numbers are written. In floats, 0.07 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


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
