"""What happens to a request between its dialect and the engine. Nothing here knows of HTTP.

In: `request` is planned by `plan`, through `chat`, `completion` or `translation`, into `jobs`.
Out: `stream` runs the jobs, counts their `usage`, and has `parser` turn their text into `events`,
which `join` adds up for a client that wants the reply whole.
"""
