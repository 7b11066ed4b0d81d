import subprocess
import sys
from pathlib import Path

import pytest

from bench.limits.cases import Cases
from bench.limits.shapes import KEYS
from tests.support.scripted import scripted_model
from tests.support.servers import serve_models


def fields_of(body, definitions):
    for dialect in body.get("anyOf", [body]):
        yield from definitions[dialect["$ref"].rpartition("/")[2]].get("properties", {}).items()


def test_each_field_that_can_grow_has_a_case():
    with serve_models(scripted_model()) as client:
        document = client.get("/openapi.json").json()
    cases = {(case.route, case.field): case for case in Cases(document)}
    assert ("/v1/chat/completions", "messages.0.tool_calls.0.function.arguments") in cases
    assert ("/translate", "q") in cases
    assert ("/v1/responses/{id}", "id") in cases
    for route, operations in document["paths"].items():
        for body in operations.get("post", {}).get("requestBody", {}).get("content", {}).values():
            for name, field in fields_of(body["schema"], document["components"]["schemas"]):
                if field.get("type") in ("string", "array", "object") and "enum" not in field:
                    assert (route, name) in cases
    assert KEYS.make(2) == b'{"0000000":1,"0000001":1}'


@pytest.mark.skipif(sys.platform != "linux", reason="it reads memory from /proc")
def test_the_benchmark_finds_each_fields_limit():
    only = r"^/v1/completions (stop|n) \((items|number)"
    command = [sys.executable, "-m", "bench.limits", "--only", only]
    result = subprocess.run(
        [*command, "--backend", "cpu"],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        check=False,
    )
    assert "| /v1/completions stop (items) | 256 | 200 |" in result.stdout, result.stderr
    assert "| /v1/completions n (number) | 128 | 200 |" in result.stdout
