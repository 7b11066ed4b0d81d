"""The status view."""

from playwright.sync_api import expect


def test_the_rate_goes_by_the_servers_clock_and_starts_again_with_the_server(page, server):
    report = server.get("/status").json()
    held = []
    page.route("**/status", lambda route: held.append(route))
    page.goto(f"{server.url}/#status")
    for seconds, tokens, caption in [
        (100, 5000, "0 now, 0 at most"),
        (101, 5020, "20 now, 20 at most"),
        (165, 5660, "10 now, 20 at most"),  # after a stall
        (1, 0, "0 now, 0 at most"),
    ]:
        while not held:
            page.wait_for_timeout(20)
        held.pop().fulfill(json=report | {"uptime_seconds": seconds, "generated_tokens": tokens})
        expect(page.locator("#rate")).to_have_text(f"Tokens a second: {caption}")
    expect(page.locator(".axis span")).to_have_text(["10", "0", "2 minutes ago", "1 minute", "now"])
    assert server.get("/status").json()["uptime_seconds"] > report["uptime_seconds"]


def test_a_stalled_server_is_asked_only_once_and_a_dead_one_is_named(page, server, relay):
    page.clock.install()
    page.goto(f"{relay.url}/#status")
    expect(page.locator("#models")).to_contain_text("acme/Scripted")
    relay.flowing.clear()
    asked = []
    page.on("request", lambda request: request.url.endswith("/status") and asked.append(request))
    page.clock.run_for("00:30")
    expect(page.locator("#notices")).to_contain_text("silent")
    assert len(asked) <= 1
    relay.flowing.set()
    relay.lead_to(None)
    expect(page.locator("#status-problem")).to_contain_text("out of date")
    relay.lead_to(server)
    expect(page.get_by_role("alert")).to_have_count(0)
