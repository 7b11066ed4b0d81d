"""A JSON Schema in; the shapes that a grammar can enforce out, with a list of what was loosened.

    schema ─ nodes ─▶ keywords ─ expansion ─▶ branches ─ simplify ─▶ shapes and losses

A value that fits the shapes fits every keyword that no loss names. Nothing here raises for a bad
schema: whether a loss is a warning or an error is the caller's to say.
"""
