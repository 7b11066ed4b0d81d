"""The files of the chat page, and the headers that confine what it can do."""

from pathlib import Path

from starlette.responses import FileResponse

FOLDER = Path(__file__).with_name("static")
MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
HEADERS = {
    # The scripts build DOM nodes and never parse HTML; trusted types make the browser insist.
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


def page_files() -> dict[str, Path]:
    """Each URL path of the page, with its file."""
    files = [file for file in FOLDER.rglob("*") if file.suffix in MEDIA_TYPES]
    by_path = {f"/static/{file.relative_to(FOLDER).as_posix()}": file for file in files}
    return {"/": FOLDER / "index.html", **by_path}


def file_response(file: Path) -> FileResponse:
    return FileResponse(file, headers=HEADERS, media_type=MEDIA_TYPES[file.suffix])
