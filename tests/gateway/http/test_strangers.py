"""What a caller with no key, or a page of another site, can make the server do."""

import json
import socket
from contextlib import ExitStack

import pytest

from gateway.http.body_parsing import BodyParser
from tests.support.scripted import scripted_model
from tests.support.servers import refusal, serve_models
from tests.support.waiting import serve_unloaded

KEY = 'o"n+e&/\\'
LONG = 'The "api_key": "is not here", &api_key=either. ' * 3000
AS_A_PICTURE = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"}


@pytest.fixture(scope="module")
def keyed():
    with serve_models(scripted_model(), api_key=[KEY]) as client:
        yield client


def long_bodies(key):
    fields = {"q": LONG, "api_key": key}
    return {
        "JSON": {"json": fields},
        "UTF-16": {"content": json.dumps(fields, indent=2).encode("utf-16")},
        "chunks": {"content": iter([json.dumps(fields).encode()])},
        "form": {"data": fields},
        "multipart": {"files": {"q": (None, LONG), "api_key": (None, key, "text/plain")}},
        "query": {"json": {"q": LONG}, "params": {"api_key": key}},
    }


@pytest.mark.parametrize("form", long_bodies(""))
def test_a_long_body_is_parsed_only_if_it_has_a_key(keyed, form, monkeypatch):
    assert keyed.post("/detect", **long_bodies(KEY)[form]).status_code == 200
    for method in ("json_or_form", "multipart"):
        monkeypatch.setattr(BodyParser, method, lambda *_: 1 / 0)
    assert keyed.post("/detect", **long_bodies("other")[form]).status_code == 401


@pytest.mark.parametrize("form", ["JSON", "form", "multipart"])
def test_a_long_body_is_refused_in_its_own_dialect(keyed, form):
    response = keyed.post("/translate", **long_bodies("other")[form])
    assert response.json() == {"error": "A valid API key is needed."}
    assert refusal(keyed.post("/translate", json={"text": LONG}), 401)


def test_a_key_counts_only_as_the_bodys_own_field(keyed):
    assert keyed.post("/detect", json={"q": LONG, "more": {"api_key": KEY}}).status_code == 401


def test_few_long_bodies_without_a_key_are_read_at_once_and_others_do_not_wait(keyed):
    head = b"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n"
    with ExitStack() as stack:
        strangers = []
        for index in range(3):
            address = keyed.base_url.host, keyed.base_url.port
            strangers.append(stack.enter_context(socket.create_connection(address, timeout=30)))
            strangers[-1].sendall(head + b"Expect: 100-continue\r\n\r\n")
            assert index == 2 or b" 100 " in strangers[-1].recv(100)
        assert keyed.post("/detect", json={"q": "Hello", "api_key": KEY}).status_code == 200
        with_header = keyed.post("/detect", json={"q": LONG}, headers={"x-api-key": KEY})
        assert with_header.status_code == 200

        strangers[2].setblocking(False)
        with pytest.raises(BlockingIOError):
            strangers[2].recv(100)
        strangers[2].settimeout(30)
        strangers[0].close()
        assert b" 100 " in strangers[2].recv(100)


@pytest.mark.parametrize("path", ["/languages", "/frontend/settings", "/tokenizer_info"])
def test_a_get_from_another_site_loads_no_model(path):
    with serve_unloaded(scripted_model()) as client:
        client.loader.gate.set()
        for mode in ("no-cors", "navigate"):
            response = client.get(path, headers=AS_A_PICTURE | {"Sec-Fetch-Mode": mode})
            assert response.status_code == 403
        assert client.loader.loads == 0
        for headers in (
            {"Sec-Fetch-Site": "none", "Sec-Fetch-Mode": "navigate"},  # typed into the browser
            {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "cors"},  # a desktop app
        ):
            assert client.get(path, headers=headers).status_code == 200


def test_a_link_from_another_site_still_opens_what_needs_no_model():
    with serve_models(scripted_model()) as client:
        for path in ("/", "/v1/models", "/metrics"):
            assert client.get(path, headers=AS_A_PICTURE).status_code == 200
        refused = refusal(client.get("/tokenizer_info", headers=AS_A_PICTURE), 403)
        assert "--allow-origin" in refused["message"]
