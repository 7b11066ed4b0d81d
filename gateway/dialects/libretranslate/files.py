"""POST /translate_file, and the GET of the address that it answers with."""

import re
from pathlib import PureWindowsPath
from urllib.parse import quote

from starlette.responses import JSONResponse, Response

from gateway.dialects.libretranslate.decode import FileBody
from gateway.dialects.libretranslate.store import FileStore, StoredFile
from gateway.dialects.shared.context import Context
from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.translation import plan_documents, read_uploaded_file
from gateway.errors import RequestError
from gateway.translation.files import chosen_format

LONGEST_STEM = 100  # characters


async def translate_file(store: FileStore, context: Context) -> Response:
    body = await context.body.json_or_form(FileBody)
    if not body.file.name:
        raise RequestError("file: no file was chosen.", "file")
    format = chosen_format(body.format, body.file.name, "file")
    store.check_fits(len(body.file.content))
    file = await read_uploaded_file(context, body.file.content, format, body.encoding)
    translation = body.to_input([file.source], file.format)
    plan = await plan_documents(context, body, translation, "file", file.warnings)
    (result,) = (await context.inference.whole(plan)).translations

    name = _download_name(body.file.name, body.target)
    content = result.file or await context.inference.in_thread(file.encode, result.text)
    file_id = store.put(StoredFile(context.tenant, name, content))
    reply: JsonObject = {
        "translatedFileUrl": f"{context.base_url}download_file/{file_id}.{quote(name)}"
    }
    if warnings := [*plan.warnings, *result.warnings]:
        reply["warnings"] = warnings
    return JSONResponse(reply)


async def download_file(store: FileStore, context: Context) -> Response:
    file_id, _, _ = context.path_params["filename"].partition(".")
    file = store.get(file_id)
    in_ascii = re.sub(r"[^\w.-]", "_", file.name, flags=re.ASCII)
    disposition = f'attachment; filename="{in_ascii}"'
    if in_ascii != file.name:
        disposition += f"; filename*=UTF-8''{quote(file.name)}"
    # Never a type that a browser would show: a page would run with this server's origin.
    headers = {
        "Content-Disposition": disposition,
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return Response(file.content, headers=headers, media_type="application/octet-stream")


def _download_name(uploaded: str, target: str) -> str:
    """As LibreTranslate names it: notes_de.txt."""
    path = PureWindowsPath(uploaded)  # it parts folders at both kinds of slash
    name = f"{path.stem[:LONGEST_STEM]}_{target[:20]}{path.suffix[:20]}"
    return re.sub(r"[^\w.-]", "_", name).lstrip(".-")
