"""What clients put in the fields whose type says little: parts, schemas, grammars and documents."""

import base64
import io
import json
import math
import zipfile

from PIL import Image

from bench.limits.shapes import HOLE, Shape, entries, items, needing, numbered, text, within
from gateway.dialects.ollama.turns import encode_turns
from gateway.prompt.prompt import Message
from gateway.settings import Limits
from tests.support import word_files

SENTENCE = "A cat sat. "  # it is translated once, so that the format's own cost shows


def _png(pixels: int) -> str:
    side = math.isqrt(pixels)
    file = io.BytesIO()
    Image.new("RGB", (side, side)).save(file, "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def _word_file(paragraphs: int) -> bytes:
    paragraph = word_files.paragraph(word_files.run(SENTENCE * 3))
    file = word_files.zipped(word_files.members(paragraph * paragraphs), zipfile.ZIP_STORED)
    return b'"%b"' % base64.b64encode(file)


def _context(turns: int) -> bytes:
    exchange = [Message("user", "A cat?"), Message("assistant", "It sat.")]
    return json.dumps(encode_turns(exchange * turns)).encode()


def _seen(shape: Shape) -> Shape:
    return needing(shape, model="seer")


def _document(format: str, unit: str, start: str = "", end: str = "") -> Shape:
    return needing(text(format, unit, start, end), format=format)


PIXELS = Shape("pixels", lambda n: json.dumps(_png(n)).encode(), Limits().max_picture_pixels)
PADDED_PICTURE = text("base64", "AAAA", _png(9).rstrip("="))
TEXT_FILE = text("file", "QSBjYXQu", "data:text/plain;base64,")
PICTURE = {"type": "image_url", "image_url": HOLE}
OUTPUT = {"type": "function_call_output", "call_id": "c", "output": {"a": HOLE}}
CALL = {"type": "tool_use", "id": numbered("c"), "name": "f", "input": {}}
FUNCTION = {"type": "function", "name": numbered("f")}
SCHEMAS = [
    within({"properties": HOLE}, entries("properties", {"type": "string"})),
    within({"properties": {"a": {"enum": HOLE}}}, items("enum", numbered("a"))),
    within({"anyOf": HOLE}, items("anyOf", {"required": [numbered("a")]})),
    within({"properties": {"a": {"pattern": HOLE}}}, text("pattern", numbered("|a"), "a")),
]
GRAMMARS = [
    text("alternatives", f' | "{numbered("a")}"', 'root ::= "a"'),
    text("classes", " [a-z]", "root ::="),
    text("rules", f'\n{numbered("a")}: "a"', 'start: "a"'),
]
REGEXES = [text("alternatives", numbered("|a"), "a"), text("classes", "[a-z]")]
DOCUMENTS = [
    _document("text", f"{SENTENCE}A dog lay\non the mat.\n\n"),
    _document("lines", f"Cat {numbered('')} sat on the mat all day, and a dog lay there too.\n"),
    _document("markdown", f"- {SENTENCE}A *dog* lay on [the mat](a).\n"),
    _document("html", f"<p>{SENTENCE}A <b>dog</b> lay on the mat.</p>"),
    _document("srt", f"1\n00:00:01,000 --> 00:00:02,000\n{SENTENCE}\n\n"),
    _document("vtt", f"00:01.000 --> 00:02.000\n{SENTENCE}\n\n", "WEBVTT\n\n"),
    _document("po", f'msgctxt "{numbered("k")}"\nmsgid "{SENTENCE}"\nmsgstr ""\n\n'),
    _document("json", f'"{numbered("k")}": "{SENTENCE}", ', "{", '"a": "b"}'),
]

# By the name of the field.
LISTS: dict[str, list[Shape]] = {
    "content": [
        items("texts", {"type": "text", "text": "a"}),
        items("results", {"type": "tool_result", "tool_use_id": numbered("c"), "content": "a"}),
        items("calls", CALL),
        items("thoughts", {"type": "thinking", "thinking": "A cat sat. " * 50}),
        within([CALL | {"input": {"a": HOLE}}], text("call", "A cat sat. ")),
        within([{"type": "file", "file_data": HOLE}], TEXT_FILE),
        _seen(items("pictures", {"type": "image_url", "image_url": _png(1)})),
        _seen(within([PICTURE], PIXELS)),
        _seen(within([PICTURE], PADDED_PICTURE)),
    ],
    "input": [
        items("messages", {"role": "user", "content": "Hi"}),
        items("calls", {"type": "function_call", "call_id": numbered("c"), "name": "f"}),
        items("thoughts", {"type": "reasoning", "content": "A cat sat. " * 1000}),
        within([{"role": "user", "content": HOLE}], text("message", "A cat sat. ")),
        within([OUTPUT], text("result", "A cat sat. ")),
    ],
    "tools": [
        items("functions", FUNCTION),
        items("namespaces", {"type": "namespace", "name": "n", "tools": [FUNCTION]}),
        *(within([FUNCTION | {"parameters": HOLE}], schema) for schema in SCHEMAS),
    ],
    "images": [_seen(items("pictures", _png(1))), _seen(within([HOLE], PIXELS))],
    "context": [Shape("turns", _context, 100_000)],
}
OBJECTS: dict[str, list[Shape]] = {
    **dict.fromkeys(["schema", "parameters", "input_schema", "format"], SCHEMAS),
    "glossary": [entries("terms", "Katze")],
}
TEXTS: dict[str, list[Shape]] = {
    "grammar": GRAMMARS,
    "regex": REGEXES,
    "arguments": [text("JSON", "[],", '{"a": [', "1]}")],
    "name": [text("letters", "a")],
}
# These take seconds, in code that all routes share.
COMPILED = [*SCHEMAS, *GRAMMARS, *REGEXES]
# By the route and the field.
OF_ONE_FIELD: dict[tuple[str, str], list[Shape]] = {
    ("/translate", "text"): DOCUMENTS,
    ("/translate", "file"): [Shape("docx", _word_file, 30_000, {"format": "docx"})],
}
