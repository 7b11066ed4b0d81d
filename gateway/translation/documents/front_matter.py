"""Front matter in YAML, TOML or JSON. Only the values of prose keys are translated."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import yaml
from rich.cells import cell_len

from gateway.translation.documents.segments import Inline, Segment, source_of
from gateway.translation.documents.spliced import Slot
from gateway.translation.documents.wrapping import wrap

# In lower case, without hyphens and underscores.
_PROSE_KEY = re.compile(
    "(?:sub|link|seo|short|sidebar|og|meta)?title|(?:seo|og|meta)?description|summary|abstract"
    "|excerpt|tagline|headline|caption|alt|intro|lead|sidebarlabel"
)
DEEPEST = 50  # the YAML scanner's time grows with the square of the depth

_FENCED = re.compile(
    r"(?P<fence>---|\+\+\+)[ \t]*+(?:\r\n?|\n)(?P<body>(?:[^\r\n]*+(?:\r\n?|\n))*?)"
    r"(?:(?P=fence)|\.\.\.)[ \t]*+(?=[\r\n]|\Z)"
)
_STARTS_AS_YAML = re.compile(r"""(?:\s*+#[^\r\n]*+)*+\s*+["']?[\w.-]++["']?[ \t]*+:(?:\s|$)""")
_TOML_STRING = (
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{3,5}|' r"'''.*?'{3,5}|" r'"(?:[^"\\]|\\.)*+"|' r"'[^']*+'"
)
_TOML_TOKEN = re.compile(
    rf"""(?P<key>[\w-]++|"[\w-]++"|'[\w-]++')[ \t]*+=[ \t]*+(?P<value>{_TOML_STRING})"""
    rf"|{_TOML_STRING}|#[^\r\n]*+|[\w-]++",
    re.DOTALL,
)
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_LINE = re.compile(r"(?P<indent>[ \t]*+)(?P<marker>[-*] )?(?P<text>[^\r\n]*+)(?:\r\n?|\n|\Z)")
_STRING_TAG = "tag:yaml.org,2002:str"


def read(source: str, warnings: list[str]) -> tuple[list[Slot], int]:
    """Its slots, and where the rest of the document starts."""
    start = int(source.startswith("\ufeff"))
    if match := _FENCED.match(source, start):
        span = match.span("body")
        end = match.end()
        is_toml = match["fence"] == "+++"
        if not is_toml and not _STARTS_AS_YAML.match(source, *span):
            return [], start
    elif end := _json_end(source, start):
        span = (start, end)
        is_toml = False
    else:
        return [], start
    try:
        slots = _toml(source, *span) if is_toml else _yaml(source, *span)
        return list(slots), end
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split())[:120]
        warnings.append(f"The front matter cannot be read, and is not translated: {cause}")
        return [], end


def _json_end(source: str, start: int) -> int:
    if source.startswith(("{\n", "{\r"), start):
        with suppress(ValueError, RecursionError):
            return json.JSONDecoder().raw_decode(source, start)[1]
    return 0


def _is_prose_key(key: str) -> bool:
    return bool(_PROSE_KEY.fullmatch(re.sub("[-_\"']", "", key.lower())))


def _toml(source: str, start: int, end: int) -> Iterator[Slot]:
    tomllib.loads(re.sub(r"\r\n?", "\n", source[start:end]))
    for token in _TOML_TOKEN.finditer(source, start, end):
        if token["key"] and _is_prose_key(token["key"]):
            value = tomllib.loads("value = " + re.sub(r"\r\n?", "\n", token["value"]))["value"]
            unwrapped = re.sub(r"(?<=\S)\n(?=[a-z])", " ", value)
            yield Slot(*token.span("value"), Segment([unwrapped]), _double_quoted)


def _yaml(source: str, start: int, end: int) -> Iterator[Slot]:
    body = source[start:end]
    for value in _prose_values(body.replace("\t", " ") if body.startswith("{") else body):
        assert value.start_mark
        assert value.end_mark
        first = start + value.start_mark.index
        last = start + value.end_mark.index
        if properties := re.compile(r"(?:[&!]\S*+\s++)++").match(source, first, last):
            first = properties.end()
        if value.style in ("|", ">"):
            yield from _block_scalar(source, first, last)
        else:
            yield Slot(first, last, Segment([value.value]), partial(_scalar, value.style))


def _prose_values(text: str) -> Iterator[yaml.ScalarEvent]:
    # For each open collection: None for a sequence, else a mapping's key so far, if it has one.
    keys: list[list[str] | None] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            keys.pop()
        if not isinstance(event, yaml.NodeEvent):
            continue
        pending = keys[-1] if keys else None
        if pending:
            if _is_prose_key(pending.pop()) and isinstance(event, yaml.ScalarEvent):
                is_string = event.style or _is_plain_string(event.value)
                if is_string and event.tag in (None, _STRING_TAG) and event.value:
                    yield event
        elif pending is not None:
            pending.append(event.value if isinstance(event, yaml.ScalarEvent) else "")
        if isinstance(event, yaml.CollectionStartEvent):
            keys.append([] if isinstance(event, yaml.MappingStartEvent) else None)
            if len(keys) > DEEPEST:
                raise ValueError(f"it is nested over {DEEPEST} deep")


def _is_plain_string(text: str) -> bool:
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    return bool(tag == _STRING_TAG)


def _scalar(style: str | None, translation: Sequence[Inline]) -> str:
    """In its own style, where that can hold it."""
    text = source_of(translation)
    if style == "'" and text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    is_plain = text[:1].isalpha() and not re.search(r"[:,\[\]{}?]| #| $", text)
    if not style and is_plain and text.isprintable() and _is_plain_string(text):
        return text
    return _double_quoted(translation)


def _double_quoted(translation: Sequence[Inline]) -> str:
    """JSON's strings are YAML's and TOML's too."""
    text = json.dumps(source_of(translation), ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _block_scalar(source: str, start: int, end: int) -> Iterator[Slot]:
    """A slot for each of its paragraphs and list items."""
    paragraphs: list[list[re.Match[str]]] = [[]]
    for line in list(_LINE.finditer(source, start, end))[1:]:
        last = paragraphs[-1][-1] if paragraphs[-1] else None
        goes_on = line["text"][:1].islower() if source[start] == "|" else line["text"]
        if last and (line["marker"] or line["indent"] != last["indent"] or not goes_on):
            paragraphs.append([])
        if line["text"]:
            paragraphs[-1].append(line)
    for lines in filter(None, paragraphs):
        segment = Segment([" ".join(line["text"] for line in lines)])
        write = partial(_block_lines, lines)
        yield Slot(lines[0].start("text"), lines[-1].end("text"), segment, write)


def _block_lines(lines: Sequence[re.Match[str]], translation: Sequence[Inline]) -> str:
    text = " ".join(_UNPRINTABLE.sub(" ", source_of(translation)).split())
    if len(lines) == 1:
        return text
    width = max(cell_len(line["text"]) for line in lines)
    separator = lines[0].string[lines[0].end("text") : lines[1].start("text")]
    return separator.join(map(source_of, wrap([text], width, width)))
