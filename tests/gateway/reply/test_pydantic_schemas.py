"""Schemas as pydantic writes them: each is accepted, and a call fits all that was not loosened."""

import datetime
import decimal
import enum
import ipaddress
import itertools
import pathlib
import random
import re
import uuid
from typing import Annotated, Any, Literal

import pydantic
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import Field

from gateway.reply.constraints import ReplyConstraints, Tool
from tests.support.draws import drawn_reply, faults
from tests.support.replies import parsed, speaker
from tests.support.schemas import each_notation


class Colour(enum.Enum):
    RED = "red"
    NONE = "null"


class Tree(pydantic.BaseModel):
    size: int = 0
    below: list["Tree"] = []


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: Annotated[int, Field(ge=1, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    name: str


KEY_TYPES = [str, int, Colour, uuid.UUID, Annotated[str, Field(pattern="^[a-c]+$")]]
HASHABLE_TYPES = [
    *KEY_TYPES,
    *(float, bool, bytes, None, decimal.Decimal, pathlib.Path, ipaddress.IPv4Address),
    *(datetime.date, datetime.datetime, datetime.timedelta),
    Literal["a", "7", 7, True],
    Annotated[int, Field(gt=-3, lt=40, multiple_of=7)],
    Annotated[float, Field(gt=0, le=1.5)],
    Annotated[str, Field(min_length=2, max_length=5)],
    Annotated[str, Field(pattern=re.compile(r"^(?!-)[a-z-]{1,4}$"))],
    Annotated[decimal.Decimal, Field(max_digits=4, decimal_places=2)],
]
OTHER_TYPES = [
    *(Any, Tree, pydantic.SecretStr, pydantic.HttpUrl, pydantic.Json, pydantic.JsonValue),
    Cat | Dog,
    Annotated[Cat | Dog, Field(discriminator="kind")],
]
NAMES = ["a", "ab", "type", "properties", "the_file", "größe"]


@st.composite
def models(draw, types):
    fields = {}
    for name, kind in draw(st.dictionaries(st.sampled_from(NAMES), types, max_size=3)).items():
        fields[name] = (kind, draw(st.sampled_from([..., None])))
    config = pydantic.ConfigDict(extra=draw(st.sampled_from(["ignore", "forbid", "allow"])))
    return pydantic.create_model(f"Model{draw(st.integers(0, 3))}", __config__=config, **fields)


def containers(inner):
    return st.one_of(
        st.builds(lambda item: list[item], inner),
        st.builds(lambda item: Annotated[list[item], Field(min_length=1, max_length=2)], inner),
        st.builds(lambda item: set[item], st.sampled_from(HASHABLE_TYPES)),
        st.builds(lambda first, second: tuple[first, second], inner, inner),
        st.builds(lambda key, value: dict[key, value], st.sampled_from(KEY_TYPES), inner),
        st.builds(lambda first, second: Annotated[first, "one"] | second, inner, inner),
        models(inner),
    )


TYPES = st.recursive(st.sampled_from([*HASHABLE_TYPES, *OTHER_TYPES]), containers, max_leaves=4)
# Nothing else in these types is beyond a grammar.
MAY_BE_LOOSENED = {"pattern", "uniqueItems"}


@each_notation
@settings(max_examples=60)
@given(models(TYPES), st.integers())
def test_a_finished_call_fits_all_that_was_not_reported_as_loosened(name, arguments_type, seed):
    schema = arguments_type.model_json_schema()
    model = speaker(name)
    constraints = ReplyConstraints([Tool("f", "", schema)], "required", parallel=False)
    grammar = model.grammars.for_reply(constraints, "over")
    losses = grammar.losses["the tool f"]
    assert {loss.keyword for loss in losses} <= MAY_BE_LOOSENED
    assert bool(grammar.warnings) == bool(losses)

    draws = random.Random(seed)
    replies = (drawn_reply(model.vocabulary, grammar.matcher, draws) for _ in range(4))
    finished = list(itertools.islice(filter(None, replies), 2))
    assume(finished)
    for reply in finished:
        ((_, arguments),) = parsed(model.format, reply, (), constraints, "over", grammar.arguments)
        assert faults(schema, losses, arguments) == [], reply
