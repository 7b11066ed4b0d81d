"""Grows every field of every route to its limit, and measures what that costs the server."""
