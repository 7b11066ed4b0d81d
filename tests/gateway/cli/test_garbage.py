"""The server's passes over its old objects wait until a large request has gone."""

import subprocess
import sys

SCRIPT = """
import gc
from gateway.cli.garbage import Collector

def full_passes():
    return gc.get_stats()[2]["collections"] - at_start

collector = Collector()
at_start = gc.get_stats()[2]["collections"]
request = [[index] for index in range(500_000)]
collector.collect_if_due(["large"])
collector.collect_if_due(["large", "small"])
print(full_passes())
request.append(request)
del request
collector.collect_if_due(["small"])
print(full_passes())

model = [[index] for index in range(500_000)]
collector.collect_if_due([])
print(full_passes(), len(gc.get_objects()) < 1000)
"""


def test_a_full_pass_visits_neither_a_large_request_nor_a_model_again():
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    assert printed.splitlines() == ["0", "1", "2 True"]
