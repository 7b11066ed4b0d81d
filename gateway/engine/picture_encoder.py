"""Turns the pictures that generators wait for into rows: one picture at a time, a layer at a time.

A picture is always encoded alone, so its rows are the same whoever asked first. Recent ones are
kept for their tenant, since a next turn's cached prefix may end before a picture does.
"""

from collections import OrderedDict
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np

from backends.protocol import Backend, Encoding, Floats
from gateway.engine.job import Picture

PREPARED_AT_ONCE = 2  # pictures; their pixels take far more memory than their files


class PictureKey(NamedTuple):
    backend: Backend
    tenant: str
    digest: bytes


class PictureEncoder:
    def __init__(self, kept_bytes: int) -> None:
        self._capacity = kept_bytes
        self._room = kept_bytes
        self._kept: OrderedDict[PictureKey, Floats] = OrderedDict()  # least recently used first
        self._waiting: dict[PictureKey, Picture] = {}  # in the order in which they were wanted
        self._begun: dict[PictureKey, Future[Encoding[Floats]]] = {}
        self._ended: dict[PictureKey, Floats | Exception] = {}
        self._threads = ThreadPoolExecutor(PREPARED_AT_ONCE, "pictures")

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    def exchange(
        self, wanted: Mapping[PictureKey, Picture]
    ) -> dict[PictureKey, Floats | Exception]:
        """Returns what has come of the wanted pictures. Work on all others is dropped."""
        results = self._ended
        self._ended = {}
        for key in wanted.keys() & self._kept.keys():
            self._kept.move_to_end(key)
            results[key] = self._kept[key]

        queue = [key for key in self._waiting | dict(wanted) if key in wanted]
        self._waiting = {key: wanted[key] for key in queue if key not in results}
        for key in self._begun.keys() - self._waiting.keys():
            self._begun.pop(key).cancel()
        for key, picture in islice(self._waiting.items(), PREPARED_AT_ONCE):
            if key not in self._begun:
                self._begun[key] = self._threads.submit(picture.prepare)
        return results

    def advance(self) -> bool:
        """Runs one layer. False if there is nothing to run, or some rows are ready to be fed."""
        key = next(iter(self._begun), None)
        if key is None or self._ended or not self._begun[key].done():
            return False
        try:
            next(self._begun[key].result())
            return True
        except StopIteration as end:
            self._finish(key, end.value)
        except Exception as fault:
            self._ended[key] = fault
        del self._begun[key]
        del self._waiting[key]
        return True

    def forget(self, backend: Backend) -> None:
        for key in [key for key in self._kept if key.backend is backend]:
            self._room += self._kept.pop(key).nbytes

    def _finish(self, key: PictureKey, rows: Floats) -> None:
        positions = sum(len(run.positions) for run in self._waiting[key].runs)
        if len(rows) != positions:
            self._ended[key] = ValueError(f"a picture gave {len(rows)} rows for {positions} tokens")
        elif not np.isfinite(rows).all():
            self._ended[key] = FloatingPointError("the vision tower's result is not finite")
        else:
            self._ended[key] = rows
            self._keep(key, rows)

    def _keep(self, key: PictureKey, rows: Floats) -> None:
        if rows.nbytes > self._capacity:
            return
        self._kept[key] = rows
        self._room -= rows.nbytes
        while self._room < 0:
            self._room += self._kept.popitem(last=False)[1].nbytes
