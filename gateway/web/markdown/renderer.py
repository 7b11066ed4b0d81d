"""Hands texts to the worker. In the server's own process, a parser would hold up every stream."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from starlette.concurrency import run_in_threadpool

from gateway.errors import GenerationError

WORKER = "gateway.web.markdown.worker"


class MarkdownRenderer:
    """The worker starts on first use, and again if it has died."""

    def __init__(self) -> None:
        self._worker: subprocess.Popen[bytes] | None = None
        self._turn = asyncio.Lock()

    async def render(self, texts: Sequence[str]) -> bytes:
        """JSON: a list of blocks for each text."""
        async with self._turn:
            return await run_in_threadpool(self._exchange, texts)

    def close(self) -> None:
        worker = self._worker
        self._worker = None
        if worker:
            with suppress(BrokenPipeError), worker:
                worker.kill()

    def _exchange(self, texts: Sequence[str]) -> bytes:
        if self._worker is None or self._worker.poll() is not None:
            self.close()
            self._worker = _start_worker()
        requests = self._worker.stdin
        answers = self._worker.stdout
        assert requests
        assert answers
        with suppress(BrokenPipeError):
            requests.write(json.dumps(texts).encode() + b"\n")
            requests.flush()
        answer: bytes = answers.readline()
        if not answer.endswith(b"\n"):
            self.close()
            raise GenerationError("The process that formats replies has ended.", status=503)
        return answer


def _start_worker() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", WORKER],  # -P leaves the working directory off its path
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # a traceback could quote a reply
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        start_new_session=True,  # Ctrl-C is for the server
    )
