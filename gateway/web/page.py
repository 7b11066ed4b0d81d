"""Serves the page's files. They hold no secret, so they need no key."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

FOLDER = Path(__file__).with_name("static")
TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
HEADERS = {
    # The scripts build DOM nodes and never parse HTML; trusted types make the browser insist.
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


def page_routes() -> list[Route]:
    return [
        _route("/", FOLDER / "index.html"),
        *(_route(f"/static/{f.name}", f) for f in FOLDER.iterdir()),
    ]


def _route(path: str, file: Path) -> Route:
    async def send(request: Request) -> Response:
        request.scope["stateroom.record"].route = path
        return FileResponse(file, headers=HEADERS, media_type=TYPES.get(file.suffix))

    return Route(path, send)
