"""`stateroom check`: the promises, tried on the user's own machine."""

import json
import platform
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version

from backends.checkpoint.checkpoint import Checkpoint
from backends.protocol import Pick, Span
from backends.system.resources import available_memory
from gateway.catalog.catalog import Catalog, load_catalog
from gateway.catalog.model import Model
from gateway.cli.client import Client
from gateway.cli.serve import describe, for_own_use, private_server
from gateway.cli.trials import NOTES, Finding, black_box
from gateway.errors import ServerError
from gateway.settings import ModelEntry, Settings

# The mean error of a logprob that each type's rounding explains. A real fault gives far more.
TOLERANCE = {"float32": 1e-3, "float16": 0.03, "bfloat16": 0.15}


def check_model(models: Sequence[str | ModelEntry], settings: Settings, *, as_json: bool) -> bool:
    catalog = load_catalog(models, for_own_use(settings))
    return report(describe(catalog), _findings(catalog), as_json=as_json)


def check_url(url: str, name: str | None, settings: Settings, *, as_json: bool) -> bool:
    with closing(Client(url, settings)) as lister:
        name = name or lister.get("/v1/models")["data"][0]["id"]
    with closing(Client(url, settings, name)) as client:
        return report([f"{name} at {url}"], black_box(client), as_json=as_json)


def _findings(catalog: Catalog) -> Iterator[Finding]:
    entry = catalog.entries[0]
    if isinstance(entry.model, Model) and entry.loader:
        yield _against_transformers(entry.model, entry.loader.open())
    with private_server(catalog) as server, closing(Client(server.url, catalog.settings)) as client:
        yield from black_box(client)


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


def _against_transformers(model: Model, checkpoint: Checkpoint) -> Finding:
    trial = "against transformers"
    if checkpoint.tensors.quantised or not checkpoint.has_standard_weights:
        return Finding(trial, "skip", "it needs unquantised safetensors")
    needed = 4 * checkpoint.tensors.weights()
    if 1.5 * needed > available_memory():
        return Finding(trial, "skip", f"a float32 copy of {needed / 1e9:.1f} GB does not fit")
    from backends.fallback.reference import reference_logprobs

    backend, ids = model.backend, model.vocabulary.encode(NOTES, framed=True)
    prompt, reply = ids[:4], ids[4:20]
    fed = backend.open(prompt, reply[:-1]).tokens
    picks = [Pick(forced=token, logprobs=0) for token in reply]
    # Two copies in one batch, a chunk and then single tokens: the passes that serving makes.
    caches, chunk = [backend.open(prompt, reply[:-1]).cache for _ in (0, 1)], len(fed) - 8
    steps = [(0, fed[:chunk], picks[:-8])]
    steps += [(at, [fed[at]], [picks[at - len(fed)]]) for at in range(chunk, len(fed))]
    ours = [c for step in steps for c in backend.forward([Span(k, *step) for k in caches])[1]]

    theirs = reference_logprobs(checkpoint, prompt, fed, reply)
    error = sum(abs((a.logprob or 0) - b) for a, b in zip(ours, theirs, strict=True)) / len(ours)
    allowed = TOLERANCE[backend.info.dtype]
    detail = f"logprobs differ by {error:.1e} on average; {allowed:.1e} is allowed"
    return Finding(trial, "pass" if error < allowed else "FAIL", detail)
