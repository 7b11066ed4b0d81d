"""The CORS headers for an origin that `AccessPolicy` has allowed."""

from starlette.datastructures import Headers
from starlette.responses import Response


def cors_headers(origin: str) -> dict[str, str]:
    return {
        "access-control-allow-origin": origin,
        "access-control-expose-headers": "x-request-id, retry-after",
    }


def preflight_response(request_headers: Headers) -> Response:
    headers = {
        "access-control-allow-methods": "GET, POST, DELETE, OPTIONS",
        "access-control-max-age": "600",
        "access-control-allow-headers": request_headers.get("access-control-request-headers", ""),
        "access-control-allow-private-network": "true",
    }
    return Response(status_code=204, headers=headers)
