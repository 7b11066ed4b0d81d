"""A case for each field of /openapi.json and each shape that its type allows."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bench.limits import contents, shapes
from bench.limits.shapes import HOLE, Shape, filled, numbered

HI = [{"role": "user", "content": "Hi"}]
READER = {"model": "reader"}
CHAT = READER | {"messages": HI, "max_tokens": 1}
TEXT = READER | {"prompt": "Hi", "max_tokens": 1}
RERANK = {"query": "Hi", "documents": ["Hi"]}
LANGUAGES = {"source": "en", "target": "de", "max_tokens": 1}
OLLAMA = READER | {"stream": False, "options": {"num_predict": 1}}
# A body that each route serves. The others need no field.
BODIES: dict[str, dict[str, Any]] = {
    "/v1/chat/completions": CHAT,
    "/v1/completions": TEXT,
    "/completions": TEXT,
    "/v1/responses": READER | {"input": "Hi", "max_output_tokens": 1},
    "/v1/responses/input_tokens": READER | {"input": "Hi"},
    "/v1/messages": CHAT,
    "/v1/messages/count_tokens": READER | {"messages": HI},
    "/api/chat": OLLAMA | {"messages": HI},
    "/api/generate": OLLAMA | {"prompt": "Hi"},
    "/api/embed": {"input": "Hi"},
    "/api/embeddings": {"prompt": "Hi"},
    "/v1/embeddings": {"input": "Hi"},
    "/v1/rerank": RERANK,
    "/v2/rerank": RERANK,
    "/v1/reranking": RERANK,
    "/translate": {"text": "Hi.", "translate_from": "en", "translate_to": "de", "max_tokens": 1},
    "/translate LibreBody": LANGUAGES | {"q": "Hi."},
    "/detect": {"q": "Hello"},
    "/translate_file": LANGUAGES | {"file": "Hi."},
    "/api/show": READER,
    "/tokenize": READER | {"messages": HI},
    "/detokenize": READER | {"tokens": [50]},
}
NEEDED_BY = {"top_logprobs": {"logprobs": True}, "min_tokens": {"max_tokens": 400}}
EXCLUDED_BY = {("/tokenize", "prompt"): "messages", ("/translate", "file"): "text"}
# The texts that a model reads get the shapes that tokenizers and splitters find hard.
READ_BY_A_MODEL = {"content", "prompt", "text", "q", "query", "input", "documents"}

USUALLY_THERE = {"function", "content", "name"}  # though the schema does not require them
ASSISTANTS_FIELDS = {"tool_calls", "function_call", "reasoning_content", "reasoning", "thinking"}
ASSISTANTS_SHAPES = {"call", "calls", "thoughts"}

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

    def is_named_in(self, refusal: str) -> bool:
        """If not, the rest of the body is at fault, and the field has not been tried."""
        names = [name for name in self.field.split(".") if not name.isdecimal()]
        return self.body is None or any(name in refusal for name in names)

    def request(self, count: int) -> tuple[str, bytes | None, dict[str, str]]:
        """Its path, body and headers."""
        if self.body is None:
            return self.route.replace(f"{{{self.field}}}", "a" * count), None, {}
        written = self.shape.make(count)
        if not self.is_multipart:
            return self.route, filled(self.body, written), {}
        form = b""
        for name, value in self.body.items():
            file_name = '; filename="a.txt"' if name == "file" else ""
            head = f'--x\r\nContent-Disposition: form-data; name="{name}"{file_name}\r\n\r\n'
            form += head.encode() + filled(value, written).strip(b'"') + b"\r\n"
        return self.route, form + b"--x--\r\n", {"Content-Type": "multipart/form-data; boundary=x"}


class Cases:
    def __init__(self, document: dict[str, Any]) -> None:
        self._paths = document["paths"]
        self._definitions = document["components"]["schemas"]

    def __iter__(self) -> Iterator[Case]:
        """A field's schemas and grammars are tried once in a chat, and once in a completion."""
        tried = set()
        for case in self._every_case():
            key = (case.field, case.shape.name, "prompt" in (case.body or {}))
            if case.shape not in contents.COMPILED or key not in tried:
                yield case
            tried.add(key)

    def _every_case(self) -> Iterator[Case]:
        for route, operations in self._paths.items():
            for method, operation in operations.items():
                for parameter in operation["parameters"]:
                    letters = Shape("letters", lambda count: b"a" * count, 60_000)
                    yield Case(route, parameter["name"], letters, None, method.upper())
                for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
                    for schema in body["schema"].get("anyOf", [body["schema"]]):
                        yield from self._of_body(route, schema, "multipart" in media_type)

    def _of_body(self, route: str, schema: Schema, is_multipart: bool) -> Iterator[Case]:
        title = schema["$ref"].rpartition("/")[2]
        served = BODIES.get(f"{route} {title}", BODIES.get(route, {}))
        fields = list(self._fields(schema, ()))
        for name in self._alternatives(schema)[0].get("properties", {}):
            own = contents.OF_ONE_FIELD.get((route, name), [])
            fields += [((name,), shape, {name: HOLE}) for shape in own]
        for path, shape, wrapped in fields:
            body = _merged(served | NEEDED_BY.get(str(path[0]), {}) | shape.beside, wrapped)
            if shape.name == "number" and served.get("model") == "reader":
                body["model"] = "seer"  # its context is short, and so is its longest reply
            body.pop(EXCLUDED_BY.get((route, str(path[0])), ""), None)
            is_assistants = ASSISTANTS_FIELDS & set(path) or shape.name in ASSISTANTS_SHAPES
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
        texts = [shapes.WORDS, *contents.TEXTS.get(name, [])]
        lists = contents.LISTS.get(name, []) if path and path[-1] == name else []
        if name in READ_BY_A_MODEL:
            texts += [shapes.CHINESE, shapes.BLANKS, shapes.EMOJI]
        if "enum" in schema or "const" in schema or "properties" in schema:
            return []
        match schema.get("type"):
            case "string":
                return [shapes.BASE64] if "contentEncoding" in schema else texts
            case "integer":
                return [shapes.number(schema.get("maximum"))]
            case "array":
                least = self._least(schema["items"])
                known = [] if isinstance(least, dict) and least else lists
                return [shapes.items("items", least), shapes.EMPTY_LISTS, *known]
            case "object":
                texts = [shapes.entries("texts", "A cat sat. " * 100)]
                return [shapes.KEYS, *texts, *contents.OBJECTS.get(name, [])]
            case None:
                return [*texts, shapes.EMPTY_LISTS, shapes.NUMBERS, *lists]
        return []  # it has one size

    def _least(self, schema: Schema) -> Any:
        schema = self._alternatives(schema)[0]
        if choices := schema.get("enum"):
            return "user" if "user" in choices else choices[0]
        if properties := schema.get("properties"):
            names = {*schema.get("required", ()), *(properties.keys() & USUALLY_THERE)}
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
