"""Tries the promises on the user's own machine, and reports what it finds."""

import json
import platform
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from gateway.catalog.catalog import Catalog, load_catalog
from gateway.catalog.model import EmbeddingModel, Model
from gateway.cli.check.backend_trials import against_transformers, rows_of_a_batch
from gateway.cli.check.embedder_trials import embedder_against_transformers
from gateway.cli.check.http_trials import Finding, http_trials
from gateway.cli.check.retrieval_trials import retrieval_trials
from gateway.cli.client import Client
from gateway.cli.flags import flag_list
from gateway.cli.serve import describe, private_server, private_settings
from gateway.cli.status_line import loading_status
from gateway.cli.terminal import warn
from gateway.errors import ServerError
from gateway.settings import ModelEntry, Settings
from gateway.translation.translator_template import TranslatorTemplate


def check_model(
    models: Sequence[str | ModelEntry], settings: Settings, *, as_json: bool, **fields: object
) -> bool:
    """`fields` go into each request for a reply."""
    with loading_status(models, settings):
        catalog = load_catalog(models, private_settings(settings))
    return report(describe(catalog), _findings(catalog, fields), as_json=as_json)


def check_url(
    url: str, name: str | None, settings: Settings, *, as_json: bool, **fields: object
) -> bool:
    with closing(Client(url, settings)) as lister:
        name = name or lister.get("/v1/models")["data"][0]["id"]
        card = _model_card(lister, name)
    with closing(Client(url, settings, name, **fields)) as client:
        trials = http_trials(client)
        if card.get("kind") in ("embedding", "rerank"):
            if fields:
                warn(f"{flag_list(fields)} will have no effect: {name} writes no text.")
            trials = retrieval_trials(client, card["kind"], card.get("dtype"))
        return report([f"{name} at {url}"], trials, as_json=as_json)


def _model_card(client: Client, name: str) -> Any:
    """Empty from a server that has no such route. Its model is taken to chat."""
    try:
        return client.get(f"/v1/models/{quote(name)}")
    except ServerError:
        return {}


def _findings(catalog: Catalog, fields: dict[str, object]) -> Iterator[Finding]:
    entry = catalog.entries[0]
    if isinstance(entry.model, Model) and entry.loader:
        yield against_transformers(entry.model, entry.loader.open(), catalog.limits)
        yield rows_of_a_batch(entry.model, catalog.limits)
    if isinstance(entry.model, EmbeddingModel) and entry.loader:
        yield embedder_against_transformers(entry.model.embedder, entry.loader.open())
    if isinstance(entry.model, Model) and isinstance(entry.model.template, TranslatorTemplate):
        fields["chat_template_kwargs"] = {"source_lang_code": "en", "target_lang_code": "de"}
    with (
        private_server(catalog) as server,
        closing(Client(server.url, catalog.settings, None, **fields)) as client,
    ):
        if isinstance(entry.model, EmbeddingModel):
            yield from retrieval_trials(client, entry.kind, entry.model.info.dtype)
        else:
            yield from http_trials(client, entry.model.info.dtype if entry.model else None)


def report(subject: list[str], findings: Iterable[Finding], *, as_json: bool) -> bool:
    """Prints the findings as they come, and says whether all is well."""
    seen: list[Finding] = []

    def note(finding: Finding) -> None:
        seen.append(finding)
        if not as_json:
            print(f"{finding.trial:<22}{finding.verdict:<6}{finding.detail}", flush=True)

    if not as_json:
        print(*subject, "", sep="\n")
    try:
        for finding in findings:
            note(finding)
    except ServerError as fault:
        note(Finding("a request", "FAIL", str(fault)))
    passed = all(finding.verdict != "FAIL" for finding in seen)
    if as_json:
        machine = {"platform": platform.platform(), "python": platform.python_version()}
        summary = {
            "passed": passed,
            "stateroom": version("stateroom"),
            **machine,
            "subject": subject,
        }
        print(json.dumps({**summary, "findings": list(map(asdict, seen))}, indent=2))
    return passed
