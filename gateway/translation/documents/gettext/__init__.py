"""gettext catalogues and templates. An empty msgstr is filled, and nothing else is rewritten.

A translation that is there stays, also a fuzzy one, which is a person's work in progress.
"""

from gateway.translation.documents.gettext.catalogue import Catalogue
from gateway.translation.documents.messages.document import MessageDocument
from gateway.translation.documents.segments import Document


def read(source: str, target: str) -> Document:
    catalogue = Catalogue(source, target)
    return MessageDocument(source, catalogue.messages, catalogue.edits, catalogue.warnings)
