import pytest
from playwright.sync_api import expect

from tests.support.browser import Speaker, serve_speaker
from tests.support.relay import relay_to
from tests.support.scripted import scripted_model


@pytest.fixture(scope="module")
def shared_server():
    with serve_speaker(scripted_model(Speaker("I am the other."), "acme/Other")) as client:
        yield client


@pytest.fixture
def server(shared_server):
    """Two chat models. The first is its `speaker`."""
    shared_server.speaker.says("Hello there.")
    yield shared_server
    shared_server.speaker.goes_on()


@pytest.fixture
def chat(page, server):
    page.goto(server.url)
    expect(page.locator("#model")).to_have_value("acme/Scripted")
    return page


@pytest.fixture
def relay(server):
    with relay_to(server) as relay:
        yield relay
