"""HTML and XML as they turn up in plain text, where `a < b` and `<your name>` are prose."""

import re
from collections.abc import Iterator

_NAME = r"[A-Za-z][\w:.-]*+"
_VALUE = r"""\s*+=\s*+(?:"[^"]{0,100000}+"|'[^']{0,100000}+'|[^\s"'<>]++)"""
_WORD = r"\s++[\w:@.-]++"
_FLAG = (
    r"\s++(?:async|autoplay|checked|controls|defer|disabled|hidden|loop|markdown|multiple|muted"
    r"|nowrap|open|readonly|required|reversed|selected)\b"
)
_ATTRIBUTES = rf"(?={_WORD}(?:{_WORD}){{0,4}}+\s*+=)(?:{_WORD}(?:{_VALUE})?+){{1,100}}+"
TAG = rf"</{_NAME}\s*+>|<{_NAME}(?:{_ATTRIBUTES}|(?:{_FLAG})*+)\s*+/?>|<![A-Z]{{4}}[^<>]*+>"

_RAW = "script|style|pre|code|kbd|samp|tt|svg|math"
_START = re.compile(rf"<!--|<!\[CDATA\[|<\?(?=[a-z=])|(?i:{TAG})")
_ENDS = {"<!--": "-->", "<![CDATA[": r"\]\]>", "<?": r"\?>"}
_UNTRANSLATED = re.compile(rf"""<(?:{_RAW})[\s>]|.*\stranslate=["']?no\b""", re.I | re.S)
_CODE_SPAN = re.compile(r"`[^`\n]{1,500}+`")

_BLOCKS = re.compile(
    "address|article|aside|blockquote|body|br|caption|center|d[dlt]|details|div|fieldset|figcaption"
    "|figure|footer|form|h[1-6r]|head|header|html|legend|li|main|nav|[ou]l|option|p|pre|script"
    "|section|select|style|summary|t[dhr]|table|tbody|tfoot|thead|title"
)
_PHRASING = re.compile(
    "[abiqsu]|abbr|big|cite|code|del|em|font|img|ins|kbd|mark|samp|small|span|strong|su[bp]|tt|var"
)


def tag_name(tag: str) -> str:
    """Empty for a comment or a declaration."""
    name = re.match(rf"</?({_NAME})", tag)
    return name[1].lower() if name else ""


def is_block(tag: str) -> bool:
    return bool(_BLOCKS.fullmatch(tag_name(tag)))


def is_phrasing(tag: str) -> bool:
    return bool(_PHRASING.fullmatch(tag_name(tag)))


def tag_spans(text: str) -> Iterator[tuple[int, int]]:
    """Tags. A comment is one span, and so is an element whose content is not translated."""
    if "<" not in text:
        return
    # A tag that is only mentioned in a code span opens nothing.
    text = _CODE_SPAN.sub(lambda span: "`" * len(span[0]), text)
    missing = set()  # looked for once, so that many unclosed starts take linear time
    done = 0
    while start := _START.search(text, done):
        done = start.end()
        closer = _closer(start[0])
        if closer and closer not in missing:
            if end := re.compile(closer, re.I).search(text, done):
                done = end.end()
            else:
                missing.add(closer)
        yield start.start(), done


def _closer(start: str) -> str | None:
    if start in _ENDS:
        return _ENDS[start]
    is_known = is_block(start) or is_phrasing(start) or re.fullmatch(_RAW, tag_name(start))
    if is_known and _UNTRANSLATED.match(start) and not start.endswith("/>"):
        return rf"</{tag_name(start)}\s*>"
    return None
