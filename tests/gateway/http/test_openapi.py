import subprocess
import sys
from pathlib import Path

from tests.support.scripted import scripted_model
from tests.support.servers import serve_models


def test_schemathesis_finds_no_server_error(tmp_path):
    with serve_models(scripted_model()) as client:
        assert "/v1/messages" in client.get("/openapi.json").json()["paths"]
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{client.url}/openapi.json",
        ]
        options = [
            "--checks",
            "not_a_server_error",
            "--phases",
            "fuzzing",
            "--max-examples",
            "15",
            "--seed",
            "1",
        ]
        result = subprocess.run(
            [*command, *options], cwd=tmp_path, capture_output=True, text=True, check=False
        )
    assert result.returncode == 0, result.stdout[-3000:]
