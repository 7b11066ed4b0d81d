"""`stateroom check`: the promises, tried on the user's own machine."""

import json
import platform
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from backends.checkpoint.kind import EMBEDDING, RERANK
from gateway.catalog.catalog import Catalog, load_catalog
from gateway.catalog.model import EmbeddingModel, Model
from gateway.cli.backend_trials import against_transformers, rows_of_a_batch
from gateway.cli.client import Client
from gateway.cli.embedder_trials import embedder_against_transformers, embedder_http_trials
from gateway.cli.http_trials import Finding, http_trials
from gateway.cli.serve import describe, private_server, private_settings
from gateway.errors import ServerError
from gateway.settings import ModelEntry, Settings
from gateway.translation.translator_template import TranslatorTemplate


def check_model(models: Sequence[str | ModelEntry], settings: Settings, *, as_json: bool) -> bool:
    catalog = load_catalog(models, private_settings(settings))
    return report(describe(catalog), _findings(catalog), as_json=as_json)


def check_url(url: str, name: str | None, settings: Settings, *, as_json: bool) -> bool:
    with closing(Client(url, settings)) as lister:
        cards = _model_cards(lister, required=not name)
    name = name or cards[0]["id"]
    kind = next((card.get("kind") for card in cards if card["id"] == name), None)
    with closing(Client(url, settings, name)) as client:
        return report([f"{name} at {url}"], _http_trials(client, kind), as_json=as_json)


def _model_cards(client: Client, *, required: bool) -> list[dict[str, Any]]:
    try:
        return list(client.get("/v1/models")["data"])
    except (ServerError, LookupError):
        if required:
            raise
        return []


def _http_trials(client: Client, kind: str | None, dtype: str | None = None) -> Iterator[Finding]:
    if kind in (EMBEDDING, RERANK):
        return embedder_http_trials(client, kind, dtype)
    return http_trials(client, dtype)


def _findings(catalog: Catalog) -> Iterator[Finding]:
    entry = catalog.entries[0]
    if isinstance(entry.model, Model) and entry.loader:
        yield against_transformers(entry.model, entry.loader.open(), catalog.limits)
        yield rows_of_a_batch(entry.model, catalog.limits)
    if isinstance(entry.model, EmbeddingModel) and entry.loader:
        yield embedder_against_transformers(entry.model.embedder, entry.loader.open())
    fields = {}
    if isinstance(entry.model, Model) and isinstance(entry.model.template, TranslatorTemplate):
        fields["chat_template_kwargs"] = {"source_lang_code": "en", "target_lang_code": "de"}
    with (
        private_server(catalog) as server,
        closing(Client(server.url, catalog.settings, None, **fields)) as client,
    ):
        yield from _http_trials(client, entry.kind, entry.model.info.dtype if entry.model else None)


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
