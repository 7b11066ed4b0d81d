"""Patterns for the parts of a Lark grammar in which `|` does not part its alternatives."""

STRING = r'"(?:[^"\\\n]|\\.)*+"'
# One that is never closed is matched too, so that no search starts again within it.
VERBATIM = rf"(?://|#)[^\n]*+|{STRING}?|/(?:[^/\\]|\\.)*+/?"
