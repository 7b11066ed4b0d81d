"""JSON locale files: i18next's, vue-i18n's, FormatJS's, Chrome's and Flutter's, or any JSON.

String values are translated. Keys, metadata and all that stands between values keep their bytes.
"""

import re
from collections.abc import Iterator, Sequence

from gateway.errors import quoted
from gateway.translation.documents.json_locale.dialects import Dialect
from gateway.translation.documents.json_locale.icu import IcuError, has_plural
from gateway.translation.documents.json_locale.values import Escaping, Value, values_of
from gateway.translation.documents.messages.document import (
    Edit,
    MessageDocument,
    written_or_reported,
)
from gateway.translation.documents.messages.message import Message
from gateway.translation.documents.messages.plurals import rule_for
from gateway.translation.documents.segments import Document

_PLURAL_KEY = re.compile(r"(?:^|_)(?:one|plural)$")


def read(source: str, target: str) -> Document:
    values = values_of(source)
    dialect = Dialect(values)
    warnings: list[str] = []
    messages: list[tuple[Value, Message]] = []
    for value in filter(dialect.is_message, values):
        try:
            messages.append((value, dialect.message(value.text)))
        except IcuError as reason:
            warnings.append(f"{quoted(value.text)} was left untranslated: {reason}.")
    if notes := list(filter(dialect.may_be_message, values)):
        warnings.append(
            f"{len(notes)} value(s) were taken for notes to translators, as in Chrome's "
            f"messages.json or ARB, and left untranslated. The first is {quoted(notes[0].text)}."
        )

    def edits() -> Iterator[Edit]:
        escaping = Escaping(source)
        for value, message in messages:
            if message.is_changed and (text := written_or_reported(message, warnings)):
                yield value.start, value.end, escaping.literal(text)
        warnings.extend(_left_to_do(values, target))

    return MessageDocument(source, (message for _, message in messages), edits, warnings)


def _left_to_do(values: Sequence[Value], target: str) -> Iterator[str]:
    for value in values:
        if value.key == "@@locale" and value.text != target:
            yield f"@@locale still says {quoted(value.text)}. Set it to the new language."
    rule = rule_for(target)
    has_plurals = any(_PLURAL_KEY.search(value.key) or has_plural(value.text) for value in values)
    if has_plurals and rule and rule.has_more_than_english:
        yield (
            f"{quoted(target)} has {rule.count} plural forms. The file keeps the forms of its "
            "source, so any others must be added by hand."
        )
