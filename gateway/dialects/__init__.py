"""The wire formats, a folder each. A dialect decodes bodies to requests and encodes events.

It builds no job, never touches the engine, and imports neither `gateway.http` nor another
dialect. What two of them need is in `shared`; their routes are listed in `gateway.http.routes`.
"""
