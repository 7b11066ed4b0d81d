import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from gateway.catalog.catalog import load_catalog
from gateway.cli.example_command import example_command
from gateway.settings import Settings
from tests.support.servers import failure_line, serve_catalog, serve_process


def test_the_banner_names_the_backend_the_precision_and_a_curl_line(real_server):
    banner = real_server.log.read_text()
    assert "SmolLM2-135M-Instruct: cpu backend, bfloat16" in banner
    assert f"curl {real_server.url}/v1/chat/completions" in banner


def test_a_taken_port_gives_one_line(tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"127.0.0.1:{port}: Address already" in failure_line(
            "serve", tiny("llama"), "--port", port
        )


def test_a_missing_model_gives_one_line(tmp_path):
    assert "no such file or folder" in failure_line("serve", tmp_path / "absent", "--port", 0)


def test_a_bad_flag_gives_one_line():
    assert "--top-p: Input should be less than or equal to 1" in failure_line("serve", "--top-p", 2)


def test_flags_reach_the_server_and_our_decoder_loads_no_tensor_library(tiny):
    flags = [
        "--backend",
        "cpu",
        "--no-prefix-cache",
        "--context-length",
        50,
        "--temperature",
        0,
        "--threads",
        1,
    ]
    with serve_process(tiny("llama"), *flags, env={"PYTHONPROFILEIMPORTTIME": "1"}) as client:
        first, second = (client.chat(temperature=None).json() for _ in range(2))
        assert first["choices"] == second["choices"]
        assert second["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
        assert client.get("/v1/models/llama").json()["max_model_len"] == 50
        imported = {line.split("|")[-1].strip() for line in client.log.read_text().splitlines()}
    assert "starlette" in imported
    assert not imported & {"torch", "transformers", "numba", "mlx"}


def test_the_wheel_serves_from_another_folder_with_its_templates(tiny, tmp_path):
    root, site = Path(__file__).parents[3], tmp_path / "site"
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=root, check=True, capture_output=True)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True, capture_output=True)
    for data in (root / "templates").glob("*.*"):
        assert (site / "templates" / data.name).exists()

    env = {"PYTHONPATH": str(site), "PYTHONVERBOSE": "1"}
    with serve_process(
        tiny("llama"), command=[site / "bin/stateroom"], env=env, cwd=tmp_path
    ) as client:
        assert client.chat().status_code == 200
        assert str(root / "gateway") not in client.log.read_text()


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize(
    ("names", "path"),
    [
        (["HuggingFaceTB/SmolLM2-135M-Instruct"], "/v1/chat/completions"),
        (["openai-community/gpt2"], "/v1/completions"),
        (["sentence-transformers/all-MiniLM-L6-v2", "google-t5/t5-small"], "/translate"),
        (["sentence-transformers/all-MiniLM-L6-v2"], "/v1/embeddings"),
        (["cross-encoder/ms-marco-MiniLM-L6-v2"], "/v1/rerank"),
    ],
)
def test_the_sample_curl_suits_the_models_and_works(names, path):
    catalog = load_catalog(names, Settings(backend="cpu", api_key=["secret"], max_tokens=4))
    with serve_catalog(catalog) as client:
        command = example_command(client.url, catalog)
        assert command.startswith(f"curl {client.url}{path} ")
        line = f"KEY=secret; {command} --fail --silent --noproxy '*'"
        subprocess.run(["sh", "-c", line], check=True, capture_output=True)
