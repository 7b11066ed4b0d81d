"""Real clients against a server of its own. It needs the `dev` and `clients` extras, and npm."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import httpx
import jsonschema
import pydantic

from backends.checkpoint.hub.files import ModelFiles
from bench.agents.coding import aider, codex, opencode
from bench.agents.libraries import ai_sdk, pydantic_ai
from bench.agents.scripted import scripted_server
from bench.agents.workspace import npm_install
from bench.open_responses import open_responses
from bench.servers import STATEROOM, launch

Trial = Callable[[str, Path], Any]  # takes the base URL and a folder, and raises if it fails
Trials = list[tuple[str, Trial]]

SCORED = "HuggingFaceTB/SmolLM2-135M-Instruct"
LYON, OSLO = "Extract the city: I live in Lyon, France.", "What is the weather in Oslo?"
QUIZ = [
    ("The capital of France is", "Paris", "Rome"),
    ("Snow is", "white", "purple"),
    ("Bees make", "honey", "iron"),
]


class City(pydantic.BaseModel):
    name: str
    country: str


def node(url: str, folder: Path) -> str:
    npm_install(folder, "openai")
    script = shutil.copy(Path(__file__).with_name("node_client.mjs"), folder)
    return subprocess.check_output(["node", script, url], text=True)


def langchain(url: str, _: Path) -> Any:
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(base_url=url, api_key="none", model="default", temperature=0)
    cities = [
        model.with_structured_output(City, method=m).invoke(LYON)
        for m in ("function_calling", "json_schema")
    ]
    assert [city.name for city in cities] == ["Lyon"] * 2
    return cities


def openai_agents(url: str, _: Path) -> str:
    import agents
    import openai

    agents.set_tracing_disabled(True)
    agents.set_default_openai_client(openai.AsyncOpenAI(base_url=url, api_key="none"), False)

    @agents.function_tool
    def get_weather(city: str) -> str:
        """Current weather in a city."""
        return "17 C, hail" if city == "Oslo" else "unknown"

    settings = agents.ModelSettings(temperature=0, max_tokens=80)
    agent = agents.Agent(
        "helper",
        instructions="Use the tool.",
        tools=[get_weather],
        model="default",
        model_settings=settings,
    )
    answer = agents.Runner.run_sync(agent, OSLO).final_output
    assert "17" in answer, answer
    return answer


def llm(url: str, folder: Path) -> Any:
    model = {"model_id": "local", "model_name": "default", "api_base": url, "supports_schema": True}
    (folder / "extra-openai-models.yaml").write_text(json.dumps([model]))
    command = [
        sys.executable,
        "-m",
        "llm",
        "-m",
        "local",
        "-o",
        "temperature",
        "0",
        "--schema",
        "name, age int",
        "Invent a dog.",
    ]
    dog = json.loads(
        subprocess.check_output(
            command, env=os.environ | {"LLM_USER_PATH": str(folder)}, stdin=subprocess.DEVNULL
        )
    )
    assert isinstance(dog["age"], int)
    return dog


def lm_eval(url: str, folder: Path) -> str:
    import lm_eval

    rows = [{"text": text, "choices": choices} for text, *choices in QUIZ]
    (folder / "quiz.json").write_text("\n".join(map(json.dumps, rows)))
    task = {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "quiz.json")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
    }
    local = str(ModelFiles(SCORED).folder)
    backends = {
        "local-completions": {
            "model": SCORED,
            "base_url": f"{url}/completions",
            "tokenizer": local,
        },
        "hf": {"pretrained": local, "dtype": "float32"},
    }
    runs = [
        lm_eval.simple_evaluate(name, options, tasks=[dict(task)], device="cpu")
        for name, options in backends.items()
    ]
    ours, theirs = (
        [r[0] for sample in run["samples"]["quiz"] for r in sample["filtered_resps"]]
        for run in runs
    )
    gap = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    assert gap < 1e-3
    assert runs[0]["results"]["quiz"]["acc,none"] == runs[1]["results"]["quiz"]["acc,none"]
    return f"the same accuracy; log-likelihoods within {gap:.0e}"


def replay(url: str, request: dict[str, Any]) -> str:
    """A captured request, with its token limit raised so that it cuts no answer."""
    body = request.get("body")
    if isinstance(body, dict) and (body.get("tools") or "schema" in json.dumps(body)):
        body |= {name: 100 for name in body if name.startswith("max_")}
    content = json.dumps(body) if isinstance(body, dict) else body
    response = httpx.request(
        request["method"],
        url[:-3] + request["path"],
        content=content,
        headers=request.get("headers"),
        timeout=600,
        trust_env=False,
    )
    assert response.status_code == 200, response.text
    if not isinstance(body, dict) or not request["path"].endswith(
        ("chat/completions", "responses")
    ):
        return response.text[-60:]
    if body.get("stream"):
        assert any(
            end in response.text for end in ("[DONE]", "response.completed", "response.incomplete")
        )
        return replay(url, request | {"body": body | {"stream": False}})

    reply = response.json()
    if "choices" in reply:
        message = reply["choices"][0]["message"]
        text, calls = (
            message["content"],
            [call["function"] for call in message.get("tool_calls", ())],
        )
    else:
        text = "".join(
            item["content"][0]["text"] for item in reply["output"] if item["type"] == "message"
        )
        calls = [item for item in reply["output"] if item["type"] == "function_call"]
    shape = body.get("response_format", {}).get("json_schema") or body.get("text", {}).get("format")
    if shape:
        jsonschema.validate(json.loads(text), shape["schema"])
    if body.get("tools") and "turn2" not in request["client"]:
        (call,), tool = calls, body["tools"][0].get("function", body["tools"][0])
        assert call["name"] == tool["name"]
        jsonschema.validate(json.loads(call["arguments"]), tool["parameters"])
        return call["arguments"]
    assert text
    assert not calls
    return text


SCRIPTED_TRIALS = (codex, opencode, aider, ai_sdk, pydantic_ai, open_responses)
MODEL_TRIALS = (node, langchain, openai_agents, llm, lm_eval, open_responses)


def captured_trials(path: Path) -> Trials:
    requests = map(json.loads, path.read_text().splitlines())
    return [(r["client"], lambda url, _, r=r: replay(url, r)) for r in requests]


def count_failures(trials: Trials, url: str, folder: Path) -> int:
    failures = 0
    for name, trial in trials:
        try:
            print(f"ok   {name}: {trial(url, folder)!r:.100}", flush=True)
        except Exception as fault:
            failures += 1
            print(f"FAIL {name}: {fault!r:.300}", flush=True)
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model",
        nargs="?",
        help="a model that can call tools, such as SmolLM2-1.7B at Q8_0; "
        "without it, only the trials with the scripted model run",
    )
    parser.add_argument(
        "--requests", type=Path, help="captured requests to send to that model too, as JSON lines"
    )
    names = sorted({trial.__name__ for trial in (*SCRIPTED_TRIALS, *MODEL_TRIALS)})
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--folder", type=Path, help="keeps the npm packages and the clients' homes")
    arguments = parser.parse_args()

    def chosen(trials: Sequence[Trial]) -> Trials:
        return [(trial.__name__, trial) for trial in trials if trial.__name__ in arguments.only]

    scripted_trials = chosen(SCRIPTED_TRIALS)
    model_trials = chosen(MODEL_TRIALS)
    if arguments.requests:
        model_trials = captured_trials(arguments.requests) + model_trials
    if not arguments.model and (arguments.requests or not scripted_trials):
        parser.error("these trials need a model")

    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch)).resolve()
        folder.mkdir(exist_ok=True)
        print("With the scripted model:")
        with scripted_server() as url:
            failures = count_failures(scripted_trials, url, folder)
        if arguments.model and model_trials:
            print(f"With {arguments.model}:")
            models = dict.fromkeys([arguments.model, "google-t5/t5-small", SCORED])
            with launch(*STATEROOM, *models) as server:
                url = f"http://127.0.0.1:{server.port}/v1"
                failures += count_failures(model_trials, url, folder)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
