"""LibreTranslate's routes, but for /translate, which it shares with us."""

from functools import partial

from gateway.dialects.libretranslate import endpoints, files
from gateway.dialects.libretranslate.decode import DetectBody, FileBody, SuggestBody
from gateway.dialects.libretranslate.encode import libretranslate_error
from gateway.dialects.libretranslate.store import FileStore
from gateway.http.route import Route
from gateway.settings import Limits


def libretranslate_routes(limits: Limits) -> list[Route]:
    store = FileStore(limits.stored_files)
    upload = partial(files.translate_file, store)
    download = partial(files.download_file, store)
    route = partial(
        Route, api_key="header or field", encode_error=libretranslate_error, reads_query=True
    )
    return [
        route("/detect", "Detect a language", endpoints.detect, DetectBody),
        route("/languages", "The languages", endpoints.languages),
        route(
            "/translate_file", "Translate a file", upload, FileBody, body_type="multipart/form-data"
        ),
        # Clients follow the address as a plain link, so it is its own key.
        route("/download_file/{filename}", "A translated file", download, api_key="none"),
        route("/frontend/settings", "What a front end may offer", endpoints.frontend_settings),
        route("/suggest", "Refused: suggestions are not kept", endpoints.suggest, SuggestBody),
    ]
