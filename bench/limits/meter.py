"""What one request costs a server, from Linux's accounts of its process."""

import http.client
import threading
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.servers import Server

NO_ANSWER = 0


@dataclass(frozen=True)
class Cost:
    status: int
    answer: str  # its start
    seconds: float  # of CPU time
    megabytes: float  # by which the resident size peaked above where it was
    wait: float  # the most CPU seconds that passed while /health was asked


def measure(
    server: Server, method: str, path: str, body: bytes | None, headers: dict[str, str]
) -> Cost:
    process = psutil.Process(server.process.pid)
    waits = [0.0]
    done = threading.Event()

    def cpu_seconds() -> float:
        return sum(process.cpu_times()[:2])

    def watch() -> None:
        while not done.wait(0.01):
            before = cpu_seconds()
            server.is_ready()
            waits.append(cpu_seconds() - before)

    Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # forgets the peak so far
    resident = server.memory("VmRSS")
    began = cpu_seconds()
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        with server.connect() as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            answer = response.read()[:400].decode(errors="replace")
    except (OSError, http.client.HTTPException) as fault:
        return Cost(NO_ANSWER, repr(fault), 0, 0, 0)
    finally:
        done.set()
        watcher.join()
    grown = (server.memory() - resident) / 1e6
    return Cost(response.status, answer, cpu_seconds() - began, grown, max(waits))
