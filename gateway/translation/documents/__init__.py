"""A reader and writer for each kind of document, over one inner form: `segments`.

Nothing here knows of a model. `registry` names the formats, and imports each on first use.
"""
