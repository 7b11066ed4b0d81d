"""Decides which entries are filled and with what, and what the header must then say."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gateway.errors import RequestError, quoted
from gateway.translation.documents.gettext import header
from gateway.translation.documents.gettext.entries import Entry, entries_of, msgstr_source
from gateway.translation.documents.gettext.flags import syntax_of
from gateway.translation.documents.messages.accelerators import markers_in
from gateway.translation.documents.messages.document import Edit, written_or_reported
from gateway.translation.documents.messages.message import Message
from gateway.translation.documents.messages.plurals import PluralRule, rule_for, rule_in
from gateway.translation.documents.messages.prose import is_prose

_ENGLISH_RULE = "nplurals=2; plural=(n != 1);"
# Programs show the translation of these as the names of the people who made it.
_CREDITS = ("translator-credits", "translator_credits", "Your names", "Your emails")


@dataclass(frozen=True, slots=True)
class _Gap:
    """An entry that lacks a translation, with what goes into each form that is empty."""

    entry: Entry
    forms: dict[int, Message | str]


class Catalogue:
    def __init__(self, source: str, target: str) -> None:
        self.warnings: list[str] = []
        self._source = source
        self._target = target
        line_end = re.search(r"\r\n?|\n", source)
        self._newline = line_end[0] if line_end else "\n"
        entries = entries_of(source)
        self._header = next((entry.msgstrs[0] for entry in entries if entry.is_header), None)
        self._fields = header.fields_of(self._header)
        self._entries = [entry for entry in entries if entry.msgid]
        self._language = header.language_in(self._fields.get("language", ""))
        self._is_in_target = bool(
            self._language and header.is_same_language(self._language, target)
        )
        self._is_foreign = bool(self._language) and not self._is_in_target
        self._refuse_to_mix_languages()
        self._rule = self._plural_rule()
        self._markers = markers_in(entry.msgid for entry in self._entries)
        self._gaps = [gap for gap in map(self._gap_in, self._entries) if gap.forms]
        self._report_fuzzy()

    @property
    def messages(self) -> Iterator[Message]:
        for gap in self._gaps:
            forms = dict.fromkeys(gap.forms.values())
            yield from (form for form in forms if isinstance(form, Message))

    def edits(self) -> Iterator[Edit]:
        if fields := self._header_fields():
            yield header.header_edit(self._source, self._header, fields, self._newline)
        for gap in self._gaps:
            yield from self._filled(gap)
        if any(gap.entry.plural is not None for gap in self._gaps):
            self._report_plural_forms()

    def _refuse_to_mix_languages(self) -> None:
        """A catalogue that only repeats its msgids, as an English one does, is a template."""
        if self._is_foreign and any(map(_is_translated, self._entries)):
            named = quoted(self._fields["language"])
            # After a DocumentError, a catalogue with no format named would be read as plain text.
            raise RequestError(
                f"This catalogue has translations into {named}, so filling it in "
                f"{quoted(self._target)} would mix two languages. Translate its template (.pot) "
                "instead, or correct the Language in its header."
            )

    def _plural_rule(self) -> PluralRule:
        """The header's own, if it was written for the target. Existing forms depend on it."""
        stated = rule_in(self._fields.get("plural-forms", ""))
        if stated and (self._is_in_target or any(map(_is_translated, self._entries))):
            return stated
        rule = rule_for(self._target) or rule_in(_ENGLISH_RULE)
        assert rule
        return rule

    def _gap_in(self, entry: Entry) -> _Gap:
        count = 1 if entry.plural is None else self._rule.count
        done = {form for form, msgstr in enumerate(entry.msgstrs) if msgstr.text}
        empty = [form for form in range(count) if self._is_foreign or form not in done]
        if not empty or entry.msgid in _CREDITS:
            return _Gap(entry, {})
        texts = {form: self._text_for(entry, form) for form in empty}
        messages = {text: self._message(entry, text) for text in texts.values()}
        return _Gap(entry, {form: messages[text] for form, text in texts.items()})

    def _text_for(self, entry: Entry, form: int) -> str:
        if not entry.plural:
            return entry.msgid
        if form != self._rule.singular:
            return entry.plural
        # "One file" cannot stand in a form that 21 takes too.
        placeholder = syntax_of(entry.flags, entry.plural).placeholder
        in_singular = len(re.findall(placeholder, entry.msgid))
        lacks_number = in_singular < len(re.findall(placeholder, entry.plural))
        return entry.plural if lacks_number and self._rule.singular_is_shared else entry.msgid

    def _message(self, entry: Entry, text: str) -> Message | str:
        if not is_prose(text):
            return text
        return Message([text], syntax_of(entry.flags, text), self._markers)

    def _filled(self, gap: _Gap) -> Iterator[Edit]:
        entry = gap.entry
        written = {
            form: form if isinstance(form, str) else written_or_reported(form, self.warnings)
            for form in dict.fromkeys(gap.forms.values())
        }
        # A program shows an empty form as it is, unless all are empty.
        stays_empty = None in written.values() and not entry.has_translation
        for index, form in gap.forms.items():
            keyword = "msgstr" if entry.plural is None else f"msgstr[{index}]"
            original = form if isinstance(form, str) else form.source
            text = "" if stays_empty else written[form] or original
            line = msgstr_source(keyword, text, self._newline, wrap="no-wrap" not in entry.flags)
            if index < len(entry.msgstrs):
                yield entry.msgstrs[index].start, entry.msgstrs[index].end, line
            else:
                yield entry.msgstrs[-1].end, entry.msgstrs[-1].end, self._newline + line
        spare = entry.msgstrs[self._rule.count :]
        if spare and (self._is_foreign or not any(msgstr.text for msgstr in spare)):
            yield entry.msgstrs[self._rule.count - 1].end, spare[-1].end, ""

    def _header_fields(self) -> dict[str, str]:
        fields = {}
        if not self._is_in_target:
            fields["Language"] = header.locale_name(self._target)
        if not re.search(r"(?i)charset=utf-8\b", self._fields.get("content-type", "")):
            fields["Content-Type"] = "text/plain; charset=UTF-8"
        stated = self._fields.get("plural-forms")
        has_plurals = any(entry.plural is not None for entry in self._entries)
        if stated != self._rule.header and (has_plurals or stated is not None):
            fields["Plural-Forms"] = self._rule.header
        return fields

    def _report_fuzzy(self) -> None:
        fuzzy = [e for e in self._entries if "fuzzy" in e.flags and e.has_translation]
        if fuzzy and not self._is_foreign:
            self.warnings.append(
                f"{len(fuzzy)} fuzzy translation(s) were kept, the first for "
                f"{quoted(fuzzy[0].msgid)}. Empty a msgstr to have it translated anew."
            )

    def _report_plural_forms(self) -> None:
        target = quoted(self._target)
        if self._rule.has_more_than_english:
            self.warnings.append(
                f"{target} has {self._rule.count} plural forms, and the source only two. Every "
                "form but the singular got the same translation, so have the plurals checked."
            )
        elif not rule_for(self._target) and self._fields.get("plural-forms") != self._rule.header:
            self.warnings.append(
                f"The plural rule of {target} is not known, so Plural-Forms has the English one."
            )


def _is_translated(entry: Entry) -> bool:
    return any(msgstr.text not in ("", entry.msgid, entry.plural) for msgstr in entry.msgstrs)
