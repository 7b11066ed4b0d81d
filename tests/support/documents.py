"""Translators that need no model, for the tests of each format."""

from gateway.translation.documents.registry import format_named


def read(source, format_name, target="de"):
    return format_named(format_name, "format").read(source, target)


def rewritten(source, format_name, change, target="de"):
    """The file and its warnings, where `change` turns a segment's inlines into new ones."""
    document = read(source, format_name, target)
    pieces = []
    for index, segment in enumerate(document.segments):
        pieces.append(document.before(index))
        pieces.append(document.write(index, change(list(segment.inlines))))
    end = document.end()
    return end if isinstance(end, bytes) else "".join(pieces) + end, list(document.warnings)


def shouted(inlines):
    return [inline.upper() if isinstance(inline, str) else inline for inline in inlines]
