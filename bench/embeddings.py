"""Embeddings and reranking over HTTP, against sentence-transformers in this process."""

import argparse
import base64
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
from sentence_transformers import CrossEncoder, SentenceTransformer

from bench.comparison import HEADER, Comparison, compare
from bench.servers import STATEROOM, Server, launch

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
PRECISIONS = {"float32": (), "q8": ("--quantize", "q8")}
SINGLE_TEXTS = 20  # requests of one line each, in a round
DOCUMENTS = 100
PAUSE = 0.3  # seconds, in which the other contestant's threads stop spinning

Work = Callable[[Sequence[str]], np.ndarray]


@dataclass(frozen=True)
class Contestant:
    work: Work
    processes: Sequence[psutil.Process]  # whose CPU time counts

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)


def paragraphs(lines: Sequence[str], count: int) -> list[str]:
    """Runs of one to seven lines. They overlap, so that a short file gives enough that differ."""
    sizes = islice(cycle(range(1, 8)), count)
    return [
        " ".join(lines[(start + offset) % len(lines)] for offset in range(size))
        for start, size in enumerate(sizes)
    ]


def embed(server: Server, encoding: str, texts: Sequence[str]) -> np.ndarray:
    reply = server.post("/v1/embeddings", input=texts, encoding_format=encoding, truncate=True)
    vectors = [item["embedding"] for item in reply["data"]]
    if encoding == "base64":
        vectors = [np.frombuffer(base64.b64decode(vector), "<f4") for vector in vectors]
    return np.array(vectors)


def rerank(server: Server, query: str, documents: Sequence[str]) -> np.ndarray:
    reply = server.post("/v1/rerank", query=query, documents=documents, truncate=True)
    results = sorted(reply["results"], key=lambda result: result["index"])
    return np.array([result["relevance_score"] for result in results])


def peer_scores(model: CrossEncoder, query: str, documents: Sequence[str]) -> np.ndarray:
    return model.predict([(query, document) for document in documents])


def race(
    name: str, ours: Contestant, theirs: Contestant, requests: Sequence[Sequence[str]], rounds: int
) -> None:
    """Prints two rows: texts a second, and texts for each second of CPU time."""
    count = sum(map(len, requests))

    def trial(contestant: Contestant, cpu_rates: list[float], _round: int) -> float:
        time.sleep(PAUSE)
        cpu_before = contestant.cpu_seconds()
        began = time.perf_counter()
        for texts in requests:
            contestant.work(texts)
        seconds = time.perf_counter() - began
        cpu_rates.append(count / max(contestant.cpu_seconds() - cpu_before, 0.01))  # a clock tick
        return count / seconds

    our_cpu: list[float] = []
    their_cpu: list[float] = []
    compare(name, partial(trial, ours, our_cpu), partial(trial, theirs, their_cpu), rounds)
    print(Comparison(f"{name}, by CPU time", our_cpu[1:], their_cpu[1:]).row(), flush=True)


def least_cosine(first: np.ndarray, second: np.ndarray) -> float:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(((first * second).sum(1) / lengths).min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="one sentence a line")
    parser.add_argument("--paragraphs", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--embedder", default=EMBEDDER)
    parser.add_argument("--reranker", default=RERANKER)
    parser.add_argument("--precision", choices=PRECISIONS, help="default: each in turn")
    arguments = parser.parse_args()
    lines = [line for line in arguments.text.read_text("utf-8").splitlines() if line.strip()]
    texts = paragraphs(lines, arguments.paragraphs)
    documents = texts[:DOCUMENTS]
    single_texts = [[line] for line in lines[: min(SINGLE_TEXTS, len(texts))]]
    query = lines[0]

    client = psutil.Process()
    encoder = SentenceTransformer(arguments.embedder, device="cpu")
    cross_encoder = CrossEncoder(arguments.reranker, device="cpu")
    peer = Contestant(encoder.encode, [client])
    peer_reranker = Contestant(partial(peer_scores, cross_encoder, query), [client])
    wanted_vectors = peer.work(texts)
    wanted_scores = peer_reranker.work(documents)

    words = sum(len(text.split()) for text in texts) / len(texts)
    print(f"Texts a second; a paragraph has {words:.0f} words on average. The peer is in float32.")
    print(f"Our CPU time includes the client's.\n\n{HEADER}")
    agreement = []
    for precision in [arguments.precision] if arguments.precision else PRECISIONS:
        models = arguments.embedder, arguments.reranker
        with launch(*STATEROOM, *models, "--backend", "cpu", *PRECISIONS[precision]) as server:
            both = [client, psutil.Process(server.process.pid)]
            as_base64 = Contestant(partial(embed, server, "base64"), both)
            as_floats = Contestant(partial(embed, server, "float"), both)
            reranker = Contestant(partial(rerank, server, query), both)
            races = {
                f"{len(texts)} paragraphs, base64": (as_base64, peer, [texts]),
                f"{len(texts)} paragraphs, floats": (as_floats, peer, [texts]),
                "one sentence a request": (as_base64, peer, single_texts),
                f"rerank {len(documents)} paragraphs": (reranker, peer_reranker, [documents]),
            }
            for name, contest in races.items():
                race(f"{precision}, {name}", *contest, arguments.rounds)
            cosine = least_cosine(as_base64.work(texts), wanted_vectors)
            error = np.abs(reranker.work(documents) - wanted_scores).max()
        agreement.append(f"{precision}: least cosine {cosine:.7f}; scores within {error:.1e}")
    print("", *agreement, sep="\n")


if __name__ == "__main__":
    main()
