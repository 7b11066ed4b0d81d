"""Any text is a document that can be translated, or a RequestError. The first byte is its format."""

from collections.abc import Iterator
from contextlib import suppress

from gateway.errors import RequestError
from tests.support import word_files
from tests.support.documents import translated

SAMPLES = {
    "text": "A title\n=======\n\n- One item, wrapped at\n  a margin. See http://a.b/c.\n\n> Quo-\n> te",
    "lines": "One %s.\nTwo {name}.\n",
    "markdown": "---\ntitle: Hi\n---\n# A *b* `c`\n\n1. [d](e) **f**\\\n   g[^1]\n\n|a|b|\n|-|-|\n|c|<i>d</i>|",
    "html": '<html><p title="Hi">A <b>b &amp; <i>c</i></b><br>d {{ e }}<!-- f --></p><pre>g</pre>',
    "srt": "1\n00:00:01,000 --> 00:00:02,000\n<i>- One,</i>\n{\\an8}two\n\n2\n00:00:02,000 --> 00:00:03,000\nthree.\n",
    "vtt": "WEBVTT\n\nNOTE a\n\n00:01.000 --> 00:02.000 line:0\n<v A>One <00:01.500>two &amp;</v>\n",
    "po": 'msgid ""\nmsgstr "Language: en\\n"\n\n#, c-format\nmsgid "A %d &file"\nmsgid_plural "B"\nmsgstr[0] ""\n',
    "json": '{"a": "Hi {n, plural, one {# cat} other {<b>#</b> cats}}", "b_one": ["\\u00e9 {{x}} $t(a)"]}',
    "docx": word_files.paragraph(
        word_files.run("One "), word_files.run("two.", "<w:b/>"), word_files.field("PAGE", "1")
    ),
}  # fmt: skip
FORMATS = list(SAMPLES)


def seeds() -> Iterator[bytes]:
    for index, sample in enumerate(SAMPLES.values()):
        yield bytes([index]) + sample.encode()


def check(data: bytes) -> None:
    if not data:
        return
    name = FORMATS[data[0] % len(FORMATS)]
    text = data[1:].decode(errors="replace")
    source = word_files.word_file(text) if name == "docx" else text
    with suppress(RequestError):
        translated(source, name, _reversed_words)


def _reversed_words(sentence: str) -> str:
    """So that marks must move."""
    return " ".join(sentence.split()[::-1])
