import asyncio
import re

import pytest

from gateway.dialects.libretranslate.store import ENTRY_BYTES, FileStore, StoredFile
from gateway.errors import RequestError
from tests.support.detector import serve_translator
from tests.support.servers import Client

FIELDS = {"source": "en", "target": "de"}


@pytest.fixture(scope="module")
def client():
    with serve_translator("Tür.", api_key=["one"], max_document=500, stored_files=9000) as client:
        client.headers["x-api-key"] = "one"
        yield client


@pytest.fixture(scope="module")
def keyless(client):
    with Client(client.url) as keyless:
        yield keyless


def upload(client, name, content, **fields):
    return client.post("/translate_file", data=FIELDS | fields, files={"file": (name, content)})


def test_html_is_translated_inside_its_tags(client):
    body = FIELDS | {"q": '<p class="a">Hello.</p><script>go()</script>', "format": "html"}
    assert client.post("/translate", json=body).json() == {
        "translatedText": '<p class="a">Tür.</p><script>go()</script>'
    }


def test_fields_and_the_key_may_be_in_the_query(keyless):
    query = FIELDS | {"q": "Hello.", "api_key": "one"}
    assert keyless.post("/translate", params=query).json() == {"translatedText": "Tür."}
    assert keyless.post("/detect", params=query).json()[0]["language"] == "en"
    refused = keyless.post("/translate", params=query | {"api_key": "no"})
    assert refused.json() == {"error": "A valid API key is needed."}


def test_neither_a_text_in_the_query_nor_a_files_address_is_logged(client, caplog):
    caplog.set_level("DEBUG", logger="gateway")
    reply = client.post("/translate?source=en&target=de&q=Private&confidential").json()
    assert "'confidential' in the query is no field" in reply["warnings"][0]
    url = upload(client, "private.txt", b"Hello.").json()["translatedFileUrl"]
    client.get(url)
    seen = client.get("/metrics").text
    seen += "".join(each.message for each in caplog.records if each.name.startswith("gateway"))
    assert "route=/download_file/{filename}" in seen
    file_id = url.rpartition("/")[2][:32]
    assert not re.search(f"(?i)private|confidential|{file_id}", seen)


def test_a_query_that_cannot_be_read_does_not_stop_a_body(client):
    reply = client.post("/translate?ref=%ff", json=FIELDS | {"q": "Hello."}).json()
    assert reply["translatedText"] == "Tür."
    assert "not in UTF-8" in reply["warnings"][0]
    assert client.post("/translate?target=de&q=%ff").status_code == 400


@pytest.mark.parametrize("given", ["undefined", [2]])
def test_alternatives_that_are_no_number_are_reported_and_not_refused(client, given):
    reply = client.post("/translate", json=FIELDS | {"q": "Hello.", "alternatives": given}).json()
    assert (reply["translatedText"], reply["alternatives"]) == ("Tür.", [])
    assert "not a number" in reply["warnings"][0]


@pytest.mark.parametrize(
    ("number", "has_them"),
    [(3, True), ("3", True), (" 2", True), ("0", False), (-1, False), ("-1", False), ("", False)],
)
def test_alternatives_are_a_number_however_it_is_written(client, number, has_them):
    body = FIELDS | {"q": "Hello.", "alternatives": number}
    for reply in (client.post("/translate", json=body), client.post("/translate", data=body)):
        assert reply.json()["translatedText"] == "Tür."
        assert ("alternatives" in reply.json()) == has_them


@pytest.mark.parametrize(("source", "target"), [("zt", "zh-Hant"), ("pb", "pt-BR"), ("en", "EN")])
def test_a_text_in_the_target_language_comes_back_as_it_is(client, source, target):
    body = {"q": "Oi. 你好", "source": source, "target": target}
    assert client.post("/translate", json=body).json()["translatedText"] == "Oi. 你好"


def test_languages_are_listed_and_detected_by_the_codes_of_the_release(client):
    assert {"zh", "no", "de"} < {each["code"] for each in client.get("/languages").json()}
    texts = ("我们今天去学校", "我們今天去學校")
    detected = [client.post("/detect", json={"q": q}).json()[0]["language"] for q in texts]
    assert detected == ["zh", "zh"]


def test_a_file_is_fetched_by_its_address_alone_and_never_shown_as_a_page(client, keyless):
    url = upload(client, '../Grüße "1".html', b"<p>Hello.</p>").json()["translatedFileUrl"]
    assert url.startswith(f"{client.url}/download_file/")
    fetched = keyless.get(url)
    assert fetched.content == "<p>Tür.</p>".encode()
    assert fetched.headers["content-type"] == "application/octet-stream"
    assert fetched.headers["content-disposition"].startswith('attachment; filename="Gr__e_')
    assert "filename*=UTF-8''Gr%C3%BC%C3%9Fe_" in fetched.headers["content-disposition"]
    assert keyless.get(f"/download_file/{'0' * 32}.a_de.html").status_code == 404


def test_an_uploads_bytes_are_not_mended_as_a_fields_are(client):
    raw = "\ufeff\ua0ed\u4e80\n".encode("utf-16-le")
    assert b"\xed\xa0\x80" in raw  # a surrogate, if it were UTF-8
    reply = upload(client, "a.txt", raw, target="en").json()
    assert client.get(reply["translatedFileUrl"]).content == raw
    fields = {"q": (None, "é ".encode() + b"\xed\xa0\x80"), "source": (None, "en")}
    reply = client.post("/translate?target=en", files=fields).json()
    assert reply["translatedText"] == "é \ufffd"


def test_a_guessed_encoding_is_named(client):
    reply = upload(client, "a.txt", "The café is open.".encode("cp1252")).json()
    assert "guessed to be CP1252" in reply["warnings"][0]


@pytest.mark.parametrize(
    ("name", "content", "status", "cause"),
    [
        ("a.pdf", b"%PDF-", 400, "'.pdf' files cannot be translated"),
        ("a.txt", b"\0\1\2" * 9, 400, "binary data"),
        ("a.txt", b"a" * 501, 400, "--max-document"),
        ("a.txt", b"a" * 9000, 413, "--stored-files"),
        (None, b"Hello", 400, "one file of a multipart form"),
    ],
)
def test_a_bad_upload_is_refused_with_its_cause(client, name, content, status, cause):
    refused = upload(client, name, content)
    assert refused.status_code == status
    assert cause in refused.json()["error"]


def test_the_new_routes_are_documented_and_need_the_key(client, keyless):
    paths = client.get("/openapi.json").json()["paths"]
    assert {"/download_file/{filename}", "/frontend/settings", "/suggest"} < set(paths)
    assert "multipart/form-data" in paths["/translate_file"]["post"]["requestBody"]["content"]
    assert upload(keyless, "a.txt", b"Hello.").status_code == 401
    assert upload(keyless, "a.txt", b"Hello.", api_key="one").status_code == 200
    assert keyless.get("/frontend/settings").status_code == 401


def test_the_settings_tell_a_front_end_what_is_so(client):
    settings = client.get("/frontend/settings").json()
    assert (settings["charLimit"], settings["keyRequired"]) == (500, True)
    assert {".txt", ".docx", ".srt"} < set(settings["supportedFilesFormat"])
    assert settings["suggestions"] is False
    assert client.post("/suggest", data=FIELDS | {"q": "a", "s": "b"}).status_code == 403


def test_room_is_made_by_the_key_that_holds_the_most():
    async def scenario():
        store = FileStore(3 * (ENTRY_BYTES + 1))
        quiet, oldest, *newer = (store.put(StoredFile(key, "a", b"x")) for key in "abbb")
        assert [store.get(each).tenant for each in (quiet, *newer)] == ["a", "b", "b"]
        with pytest.raises(RequestError, match="30 minutes"):
            store.get(oldest)

    asyncio.run(scenario())


def test_a_file_is_forgotten_when_its_time_is_up():
    async def scenario():
        store = FileStore(2**20, lifetime=0)
        file_id = store.put(StoredFile("", "a", b"x"))
        assert store.get(file_id).content == b"x"
        await asyncio.sleep(0.001)
        with pytest.raises(RequestError, match="no such file"):
            store.get(file_id)

    asyncio.run(scenario())
