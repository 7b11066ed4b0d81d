"""Trials of an embedding model or a reranker: the same texts, in changing company."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gateway.cli.check.http_trials import QUESTIONS, Finding
from gateway.cli.client import Client

QUERY = "When does the shop open?"
# The error that each type's rounding explains, as a share of the largest value.
TOLERANCE = {"float32": 1e-3, "float16": 0.01, "bfloat16": 0.05}

Rows = NDArray[np.float64]  # a vector, or a score, for each text


def retrieval_trials(client: Client, kind: str, dtype: str | None) -> Iterator[Finding]:
    ask = partial(_scores if kind == "rerank" else _vectors, client)
    singly = [[text] for text in QUESTIONS]
    alone = np.concatenate([ask(texts) for texts in singly])
    distinct = len(np.unique(alone, axis=0))
    detail = f"{distinct} different results for {len(alone)} texts"
    yield Finding("alone", "pass" if distinct == len(alone) else "FAIL", detail)

    yield _same_bits("repeated", alone, np.concatenate([ask(texts) for texts in singly]))
    with ThreadPoolExecutor(len(singly)) as pool:
        yield _same_bits("together", alone, np.concatenate(list(pool.map(ask, singly))))

    # Only our own kernels promise the same bits in any batch.
    error = np.abs(ask(QUESTIONS) - alone).max() / np.abs(alone).max()
    allowed = TOLERANCE.get(dtype or "", TOLERANCE["bfloat16"])
    detail = f"results differ by {error:.1e} of the largest; {allowed:.1e} is allowed"
    yield Finding("in one request", "pass" if error < allowed else "FAIL", detail)


def _same_bits(trial: str, first: Rows, second: Rows) -> Finding:
    if differing := (first != second).any(axis=1).sum():
        return Finding(trial, "FAIL", f"{differing} of {len(first)} results differ")
    return Finding(trial, "pass", f"{len(first)} results, the same bits")


def _vectors(client: Client, texts: Sequence[str]) -> Rows:
    reply = client.post("/v1/embeddings", input=texts, truncate=True)
    return np.array([item["embedding"] for item in reply["data"]])


def _scores(client: Client, texts: Sequence[str]) -> Rows:
    reply = client.post("/v1/rerank", query=QUERY, documents=texts, truncate=True)
    results = sorted(reply["results"], key=lambda result: result["index"])
    return np.array([[result["relevance_score"]] for result in results])
