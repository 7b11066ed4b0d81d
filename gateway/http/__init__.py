"""The HTTP server. It knows the dialects through `routes`, and no wire format of its own.

A request passes `middleware` (who may call, CORS, the log), then `dispatch` (the key, the queue),
and reaches its endpoint, which uses `body`, `leases` and `inference`.
"""
