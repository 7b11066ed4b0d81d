"""Whatever a real template writes for a call passes the grammar, and is read back as that call."""

import pytest

from gateway.reply.constraints import ReplyConstraints, Tool
from tests.support.llama_cpp import llama_cpp_path
from tests.support.replies import speaker


def described(**properties):
    return {key: schema | {"description": key} for key, schema in properties.items()}


TEXT = {"type": "string"}
STOP = {
    "type": "object",
    "properties": described(town=TEXT, Nights={"type": "integer"}, booked={"type": "boolean"}),
    "required": ["town"],
}
PROPERTIES = described(
    note=TEXT,
    city=TEXT,
    Days={"type": "integer"},
    price={"type": "number"},
    direct={"type": "boolean"},
    seat={"type": "string", "enum": ["aisle", "window"]},
    guide={"type": ["string", "null"]},
    home=STOP,
    stops={"type": "array", "items": STOP},
    tags={"type": "array", "items": TEXT},
    extra={"type": "object", "additionalProperties": {"type": "number"}},
)
TOOLS = [
    Tool("plan_trip", "Plans.", {"type": "object", "properties": PROPERTIES, "required": ["city"]}),
    Tool("plan", "Lists the plans.", {"type": "object", "properties": {}, "required": []}),
]
HOME = {"booked": False, "Nights": 0, "town": "Å, {x}: [y]"}
SAMPLES = {
    "plain": {"city": "Oslo"},
    "any order": {"seat": "window", "Days": 3, "city": "Oslo", "note": "late"},
    "numbers and booleans": {"city": "12", "Days": -40, "price": 1.5e-07, "direct": True},
    "text like a value": {"city": "null", "note": '{"a": [1]}', "guide": "nobody"},
    "quotes": {"city": 'the "old" town', "note": "it's <b> & 'so' on"},
    "white space": {"city": " a\n\n\tb \n", "note": ""},
    "Unicode": {"city": "Tromsø 東京 🦊"},
    "backslashes": {"city": "C:\\new\\users\\"},
    "null": {"city": "Oslo", "guide": None},
    "nested": {"city": "Oslo", "home": HOME, "stops": [{"town": "A"}, HOME], "extra": {"a b": 2}},
    "nested quotes": {"city": "Oslo", "tags": ["it's", 'a "b"\n', "\\ é"], "stops": []},
}
# These templates write text that no reader could tell from another call's.
UNESCAPED = {"backslashes"}
FAILURES = {}


def names_of_those_that_write_calls():
    paths = sorted(llama_cpp_path("models/templates").glob("*.jinja"))
    call = [("plan_trip", SAMPLES["plain"])]
    return [path.stem for path in paths if speaker(path.stem).own_reply(TOOLS, call)]


def reads_back(name, calls, tool_choice="auto"):
    model = speaker(name)
    reply = model.own_reply(TOOLS, calls)
    if reply is None:
        return True  # it writes one call at most
    tags = model.format.reasoning
    closes_reasoning = reply.lstrip().startswith(tags.close)
    start = "open" if closes_reasoning else "possible"
    constraints = ReplyConstraints(TOOLS, tool_choice)
    return model.takes(reply, constraints, start) and model.read(reply, constraints, start) == calls


def failures(name):
    cases = {label: [("plan_trip", arguments)] for label, arguments in SAMPLES.items()}
    cases["no arguments"] = [("plan", {})]
    cases["several"] = [*cases["plain"], ("plan", {}), *cases["any order"]]
    failed = {label for label, calls in cases.items() if not reads_back(name, calls)}
    if not reads_back(name, cases["plain"], "required"):
        failed.add("required")
    return failed
