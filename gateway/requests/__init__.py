"""What happens to a request between its dialect and the engine. Nothing here knows of HTTP.

In: `request` is planned by `plan`, through one of the `plan_*` modules, into `jobs`.
Out: `stream` runs the jobs, counts their `usage`, and has a `delta_parser` turn their text into
`events`, which `joined_reply` adds up for a client that wants the reply whole.
"""
