import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="it reads memory from /proc")
def test_a_short_soak_breaks_no_promise():
    command = [sys.executable, "-m", "bench.soak", "--requests", "600", "--backend", "cpu"]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "'injected'" in result.stdout
    assert "'dropped'" in result.stdout
