import json
import subprocess
from dataclasses import replace

import pytest

from backends.models.runner import Runner
from backends.ops.rope import Rope
from gateway.cli.check.command import check_model, check_url
from gateway.settings import Settings
from tests.support.checkpoints import FAMILIES, save_checkpoint
from tests.support.hardware import BACKENDS, flags_for
from tests.support.mutants import answer_every_span_as_the_first
from tests.support.servers import COMMAND, failure_line


def verdicts(output):
    return {finding["trial"]: finding["verdict"] for finding in json.loads(output)["findings"]}


@pytest.fixture
def model(tmp_path):
    return str(save_checkpoint(tmp_path, FAMILIES["llama"] | {"max_position_embeddings": 1024}))


@pytest.mark.parametrize("on", BACKENDS)
def test_a_sound_backend_passes_every_trial(model, capsys, on):
    assert check_model([model], Settings(**flags_for(on)), as_json=True)
    found = verdicts(capsys.readouterr().out)
    del found["speed"]
    assert list(found.values()) == ["pass"] * 8


def test_the_rounding_of_an_8_bit_cache_is_no_fault(model):
    assert check_model([model], Settings(backend="cpu", quantize_cache="q8"), as_json=True)


def test_a_backend_that_leaks_between_requests_fails(model, capsys, monkeypatch):
    submit, previous = Runner.submit, [1]

    def leaky(runner, spans):
        """A prompt's last token is replaced by whatever was fed before it."""
        swapped = [
            replace(s, tokens=[*s.tokens[:-1], previous[0]]) if len(s.tokens) > 1 else s
            for s in spans
        ]
        previous[0] = spans[-1].tokens[-1]
        return submit(runner, swapped)

    monkeypatch.setattr(Runner, "submit", leaky)
    assert not check_model([model], Settings(backend="cpu"), as_json=True)
    assert verdicts(capsys.readouterr().out)["repeated"] == "FAIL"


@pytest.mark.parametrize("on", BACKENDS)
def test_a_backend_that_leaks_between_the_rows_of_a_batch_fails(model, capsys, monkeypatch, on):
    answer_every_span_as_the_first(monkeypatch)
    assert not check_model([model], Settings(**flags_for(on)), as_json=True)
    found = verdicts(capsys.readouterr().out)
    assert (found["rows of a batch"], found["together, unseeded"]) == ("FAIL", "FAIL")


@pytest.mark.parametrize("cache", [None, "q8"])
def test_a_backend_that_is_wrong_in_the_same_way_each_time_fails(model, capsys, monkeypatch, cache):
    cos_sin = Rope.cos_sin
    monkeypatch.setattr(Rope, "cos_sin", lambda r, _, count, long: cos_sin(r, 0, count, long=long))
    assert not check_model([model], Settings(backend="cpu", quantize_cache=cache), as_json=True)
    assert verdicts(capsys.readouterr().out)["against transformers"] == "FAIL"


def test_the_command_tries_another_server_by_its_url(real_server):
    result = subprocess.run(
        [*COMMAND, "check", "--url", f"{real_server.url}/v1"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "together              pass  8 replies, the same texts and logprobs" in result.stdout


def test_a_server_that_refuses_fails_the_check(real_server, capsys):
    assert not check_url(real_server.url, "absent", Settings(), as_json=False)
    assert "HTTP 404" in capsys.readouterr().out


def test_a_url_that_is_none_gives_one_line():
    assert "No usable answer" in failure_line("check", "--url", "nonsense")
