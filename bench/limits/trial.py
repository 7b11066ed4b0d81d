"""Finds the limit of one case, and judges what it costs there and on the way."""

import json
import math
import re
from itertools import combinations

from bench.limits.cases import Case
from bench.limits.meter import NO_ANSWER, Cost, measure
from bench.servers import Server
from gateway.http.json_cost import json_cost
from gateway.settings import Limits

LONGEST_WAIT = 0.25  # CPU seconds
SLACK = 2  # beyond linear growth, since large inputs miss the processor's caches
# Below these, the ratio of two measurements is noise.
LEAST_SECONDS = 0.05
LEAST_MEGABYTES = 20
OTHER_FIELDS = 2048  # bytes
SMALL = 2  # units
HEADER = """\
| Field | Units | Status | CPU seconds: a tenth, all | MB: a tenth, all | Longest wait | Fault |
|---|---|---|---|---|---|---|"""

_LIMIT = re.compile(r"limit of (\d+)(?: characters)?, which --([\w-]+) sets")


class Trial:
    """Each size that is refused on the way to the limit must be cheap too."""

    def __init__(self, server: Server, case: Case) -> None:
        self.case = case
        self._server = server
        self._costs: dict[int, Cost] = {}  # by the count of units
        # The first use of a route imports its libraries, which is no cost of the field.
        self._small = measure(server, case.method, *case.request(SMALL))
        self.can_be_served = self._small.status == 200
        self._limit = self._find_limit()
        self._cost(self._tenth)
        self.can_be_served |= self._costs[self._limit].status == 200  # two may be too few

    @property
    def wait(self) -> float:
        return max(cost.wait for cost in [self._small, *self._costs.values()])

    @property
    def megabytes(self) -> float:
        return max(cost.megabytes for cost in self._costs.values())

    def faults(self) -> list[str]:
        costs = [self._small, *self._costs.values()]
        faults = [c.answer[:120] for c in costs if c.status >= 500 or c.status == NO_ANSWER]
        if not (self.can_be_served or self.case.is_named_in(self._small.answer)):
            faults.append(f"not tried: {self._small.answer[:120]}")
        if self.wait > LONGEST_WAIT:
            worst = max(self._costs, key=lambda count: self._costs[count].wait)
            faults.append(f"/health waited, most at {worst:,}")
        for few, many in combinations(sorted(self._costs), 2):
            faults += self._growth_faults(few, many)
        return list(dict.fromkeys(faults))

    def row(self) -> str:
        tenth = self._costs[self._tenth]
        whole = self._costs[self._limit]
        cells = [
            str(self.case),
            f"{self._limit:,}",
            str(whole.status),
            f"{tenth.seconds:.2f}, {whole.seconds:.2f}",
            f"{tenth.megabytes:.0f}, {whole.megabytes:.0f}",
            f"{self.wait:.2f}",
            "; ".join(self.faults()),
        ]
        return f"| {' | '.join(cells)} |"

    @property
    def _tenth(self) -> int:
        return max(self._limit // 10, 1)

    def _cost(self, count: int) -> Cost:
        if count not in self._costs:
            self._costs[count] = measure(self._server, self.case.method, *self.case.request(count))
        return self._costs[count]

    def _find_limit(self) -> int:
        """The most that is served. Of a case that never is, the most that passes the limits."""
        count = self.case.shape.most or self._most_that_a_body_holds()
        while count > SMALL and (named := _LIMIT.search(self._cost(count).answer)):
            count = self._within(count, int(named[1]), named[2])
        if self._cost(count).status == 200 or not self.can_be_served:
            return count
        # Such as the model's context. This comes within a factor of 1.8 of it.
        refused = count
        while count > SMALL and self._cost(count).status != 200:
            refused = count
            count = max(count // 10, SMALL)
        for _ in range(2):
            between = math.isqrt(count * refused)
            if self._cost(between).status == 200:
                count = between
            else:
                refused = between
        self._cost(count)
        return count

    def _most_that_a_body_holds(self) -> int:
        limits = Limits()
        small = self.case.shape.make(1)
        large = self.case.shape.make(101)
        by_size = (limits.max_body_size - OTHER_FIELDS) * 100 // (len(large) - len(small))
        cost = max(json_cost(large) - json_cost(small), 1)
        return min(by_size, (limits.max_json_cost - OTHER_FIELDS) * 100 // cost)

    def _within(self, count: int, limit: int, flag: str) -> int:
        """A lower count, after a refusal that names a limit."""
        one = self.case.shape.make(1)
        two = self.case.shape.make(2)
        if flag.endswith("size"):
            limit = (limit - OTHER_FIELDS) // max(len(two) - len(one), 1)
        elif flag in ("max-document", "max-prompt-length") and one.startswith(b'"'):
            limit = (limit - OTHER_FIELDS) // (_characters(two) - _characters(one))
        return limit if 0 < limit < count else count // 2

    def _growth_faults(self, few: int, many: int) -> list[str]:
        small = self._costs[few]
        large = self._costs[many]
        if many < 5 * few or small.status != large.status:
            return []
        bound = SLACK * many / few
        faults = []
        if large.seconds > bound * max(small.seconds, LEAST_SECONDS):
            faults.append(f"time grows too fast, to {large.seconds:.1f} s")
        if large.megabytes > bound * max(small.megabytes, LEAST_MEGABYTES):
            faults.append(f"memory grows too fast, to {large.megabytes:.0f} MB")
        return faults


def _characters(written: bytes) -> int:
    return len(json.loads(written))
