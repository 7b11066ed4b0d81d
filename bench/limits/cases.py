"""A case for each field of /openapi.json and each shape that its type allows."""

import copy
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bench.limits import shapes
from bench.limits.shapes import Shape, numbered

HOLE = "<grows here>"
HI = [{"role": "user", "content": "Hi"}]
CHAT = {"messages": HI, "max_tokens": 1}
TEXT = {"prompt": "Hi", "max_tokens": 1}
RERANK = {"query": "Hi", "documents": ["Hi"]}
LANGUAGES = {"source": "en", "target": "de", "max_tokens": 1}
OLLAMA = {"stream": False, "options": {"num_predict": 1}}
# A body that each route serves. The others need no field.
BODIES: dict[str, dict[str, Any]] = {
    "/v1/chat/completions": CHAT,
    "/v1/completions": TEXT,
    "/completions": TEXT,
    "/v1/responses": {"input": "Hi", "max_output_tokens": 1},
    "/v1/responses/input_tokens": {"input": "Hi"},
    "/v1/messages": CHAT,
    "/v1/messages/count_tokens": {"messages": HI},
    "/api/chat": OLLAMA | {"messages": HI},
    "/api/generate": OLLAMA | {"prompt": "Hi"},
    "/api/embed": {"input": "Hi"},
    "/api/embeddings": {"prompt": "Hi"},
    "/v1/embeddings": {"input": "Hi"},
    "/v1/rerank": RERANK,
    "/v2/rerank": RERANK,
    "/v1/reranking": RERANK,
    "/translate": {"text": "Hi.", "translate_from": "en", "translate_to": "de", "max_tokens": 1},
    "/detect": {"q": "Hello"},
    "/translate_file": LANGUAGES | {"file": "Hi."},
    "/tokenize": {"messages": HI},
    "/detokenize": {"tokens": [50]},
}
EXCLUDED_BY = {("/tokenize", "prompt"): "messages", ("/translate", "file"): "text"}
# The texts that a model reads get the shapes that tokenizers and splitters find hard.
READ_BY_A_MODEL = {"content", "prompt", "text", "q", "query", "input", "documents"}

CALL = {"type": "tool_use", "id": numbered("c"), "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": numbered("c"), "content": "a"}
FUNCTION = {"type": "function", "name": numbered("f")}
# The document leaves the items of some lists open. These are what clients put there.
OPEN_LISTS: dict[str, list[Shape]] = {
    "content": [
        shapes.items("texts", {"type": "text", "text": "a"}),
        shapes.items("results", RESULT),
        shapes.items("calls", CALL),
        shapes.items("thoughts", {"type": "thinking", "thinking": "A cat sat. " * 50}),
    ],
    "input": [
        shapes.items("messages", HI[0]),
        shapes.items("calls", {"type": "function_call", "call_id": numbered("c"), "name": "f"}),
        shapes.items("thoughts", {"type": "reasoning", "content": "A cat sat. " * 1000}),
    ],
    "tools": [
        shapes.items("functions", FUNCTION),
        shapes.items("namespaces", {"type": "namespace", "name": "n", "tools": [FUNCTION]}),
    ],
}
ASSISTANTS_FIELDS = {"tool_calls", "function_call", "reasoning_content", "reasoning", "thinking"}

Path = tuple[str | int, ...]
Schema = dict[str, Any]


@dataclass(frozen=True)
class Case:
    route: str
    field: str
    shape: Shape
    body: dict[str, Any] | None  # with HOLE for the field; None if that is in the route's path
    method: str = "POST"
    is_multipart: bool = False

    def __str__(self) -> str:
        return f"{self.route} {self.field} ({self.shape.name})"

    def request(self, count: int) -> tuple[str, bytes | None, dict[str, str]]:
        """Its path, body and headers."""
        if self.body is None:
            return self.route.replace(f"{{{self.field}}}", "a" * count), None, {}
        hole = json.dumps(HOLE).encode()
        if not self.is_multipart:
            return (
                self.route,
                json.dumps(self.body).encode().replace(hole, self.shape.make(count)),
                {},
            )
        form = b""
        for name, value in self.body.items():
            file_name = '; filename="a.txt"' if name == "file" else ""
            head = f'--x\r\nContent-Disposition: form-data; name="{name}"{file_name}\r\n\r\n'
            written = json.dumps(value).encode().replace(hole, self.shape.make(count))
            form += head.encode() + written.strip(b'"') + b"\r\n"
        return self.route, form + b"--x--\r\n", {"Content-Type": "multipart/form-data; boundary=x"}


class Cases:
    def __init__(self, document: dict[str, Any]) -> None:
        self._paths = document["paths"]
        self._definitions = document["components"]["schemas"]

    def __iter__(self) -> Iterator[Case]:
        for route, operations in self._paths.items():
            for method, operation in operations.items():
                for parameter in operation["parameters"]:
                    letters = Shape("letters", lambda count: b"a" * count, 60_000)
                    yield Case(route, parameter["name"], letters, None, method.upper())
                for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
                    yield from self._of_body(route, body["schema"], "multipart" in media_type)

    def _of_body(self, route: str, schema: Schema, is_multipart: bool) -> Iterator[Case]:
        for path, shape, wrapped in self._fields(schema, ()):
            body = _merged(BODIES.get(route, {}), wrapped)
            body.pop(EXCLUDED_BY.get((route, str(path[0])), ""), None)
            is_assistants = ASSISTANTS_FIELDS & set(path) or shape.name in ("calls", "thoughts")
            if path[0] == "messages" and len(path) > 2 and is_assistants:
                body["messages"] = [*HI, body["messages"][0] | {"role": "assistant"}, *HI]
            field = ".".join(map(str, path))
            yield Case(route, field, shape, body, is_multipart=is_multipart)

    def _fields(self, schema: Schema, path: Path) -> Iterator[tuple[Path, Shape, Any]]:
        """Each with the least value of this schema that has a hole for it."""
        for each in self._alternatives(schema):
            for shape in self._shapes(each, path):
                yield path, shape, HOLE
            for name, inner in each.get("properties", {}).items():
                for inner_path, shape, value in self._fields(inner, (*path, name)):
                    least = self._least(each) if path else {}
                    yield inner_path, shape, least | {name: value}
            if "items" in each:
                for inner_path, shape, value in self._fields(each["items"], (*path, 0)):
                    yield inner_path, shape, [value]

    def _shapes(self, schema: Schema, path: Path) -> list[Shape]:
        name = next((step for step in reversed(path) if isinstance(step, str)), "")
        texts = [shapes.WORDS]
        if name in READ_BY_A_MODEL:
            texts += [shapes.CHINESE, shapes.BLANKS]
        if "enum" in schema or "const" in schema or "properties" in schema:
            return []
        match schema.get("type"):
            case "string":
                return [shapes.BASE64] if "contentEncoding" in schema else texts
            case "integer":
                return [shapes.number(schema.get("maximum"))]
            case "array":
                least = self._least(schema["items"])
                known = OPEN_LISTS.get(name, []) if least == {} else []
                return [shapes.items("items", least), shapes.EMPTY_LISTS, *known]
            case "object":
                return [shapes.KEYS, shapes.entries("texts", "A cat sat. " * 100)]
            case None:
                return [*texts, shapes.EMPTY_LISTS, shapes.NUMBERS, *OPEN_LISTS.get(name, [])]
        return []  # it has one size

    def _least(self, schema: Schema) -> Any:
        schema = self._alternatives(schema)[0]
        if choices := schema.get("enum"):
            return "user" if "user" in choices else choices[0]
        if properties := schema.get("properties"):
            names = {*schema.get("required", ()), *(properties.keys() & {"function", "content"})}
            return {name: self._least(properties[name]) for name in sorted(names)}
        kinds = {"integer": 50, "number": 1, "array": [], "object": {}, "boolean": False}
        return schema.get("const", kinds.get(schema.get("type", ""), numbered("a")))

    def _alternatives(self, schema: Schema) -> list[Schema]:
        if reference := schema.get("$ref"):
            return self._alternatives(self._definitions[reference.rpartition("/")[2]])
        if "anyOf" in schema:
            return [each for inner in schema["anyOf"] for each in self._alternatives(inner)]
        return [schema]


def _merged(base: Any, change: Any) -> Any:
    if isinstance(base, dict) and isinstance(change, dict):
        changed = {name: _merged(base.get(name), value) for name, value in change.items()}
        return base | changed
    return copy.deepcopy(change)
