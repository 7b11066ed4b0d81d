"""A real model that reasons and calls tools: its replies to the OpenAI SDK, and its perplexity.

It is tried from its safetensors at q8 and from each GGUF file, and compared with transformers in
float32 on the unquantised weights.
"""

import argparse
import json
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import openai
import torch
import transformers

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from bench.quantised import examples, our_perplexity, reference_tokenizer, their_perplexity
from bench.servers import STATEROOM, launch

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "The weather in a city now.", "parameters": CITY}


@dataclass
class Reply:
    reasoning: str = ""
    content: str = ""
    call: dict[str, str] = field(default_factory=lambda: {"name": "", "arguments": ""})
    finish: str | None = None


def ask(sdk: openai.OpenAI, messages: list[Any]) -> Reply:
    tools: Any = [{"type": "function", "function": WEATHER}]
    reply = Reply()
    began = time.perf_counter()
    for chunk in sdk.chat.completions.create(
        model="default",
        messages=messages,
        tools=tools,
        seed=1,
        temperature=0.6,
        max_tokens=600,
        stream=True,
        stream_options={"include_usage": True},
    ):
        if chunk.usage:
            print(f"{chunk.usage.to_dict()} in {time.perf_counter() - began:.0f} s")
        for choice in chunk.choices:
            reply.reasoning += getattr(choice.delta, "reasoning_content", "")
            reply.content += choice.delta.content or ""
            reply.finish = choice.finish_reason
            for call in choice.delta.tool_calls or ():
                reply.call["name"] += call.function.name or ""
                reply.call["arguments"] += call.function.arguments or ""
    print(reply, flush=True)
    return reply


def reasons_and_calls(*arguments: object) -> bool:
    with (
        launch(*STATEROOM, *arguments, "--backend", "cpu") as server,
        openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key="none") as sdk,
    ):
        print(sdk.models.list().data[0].to_dict())
        messages: list[Any] = [{"role": "user", "content": "What is the weather in Oslo?"}]
        first = ask(sdk, messages)
        if not first.reasoning or first.finish != "tool_calls":
            return False
        call = {"id": "call_1", "type": "function", "function": first.call}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": "call_1", "content": "Snow, -7 °C"})
        second = ask(sdk, messages)
        print(f"Peak memory {server.memory() / 1e6:.0f} MB")
    return "Oslo" in json.loads(first.call["arguments"])["city"] and "7" in second.content


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("english", type=Path)
    parser.add_argument("model", help="a hub id, such as HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("files", nargs="*", help="GGUF files of the same model")
    parser.add_argument("--windows", type=int, default=4, help="of 512 tokens, for the perplexity")
    arguments = parser.parse_args()
    variants = [(arguments.model, "--quantize", "q8"), *((path,) for path in arguments.files)]
    answered = [reasons_and_calls(*variant) for variant in variants]

    folder = open_checkpoint(Source(arguments.model)).folder
    tokenizer = reference_tokenizer(folder)
    lines = arguments.english.read_text("utf-8").splitlines()
    cases = examples(tokenizer, lines, [], t5=False)[: arguments.windows]
    sources = [Source(arguments.model, quantize="q8"), *map(Source, arguments.files)]
    ours = [our_perplexity(open_checkpoint(source), cases) for source in sources]
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    theirs = their_perplexity(reference, cases)
    for source, passed, perplexity in zip(sources, answered, ours, strict=True):
        gap = perplexity / theirs - 1
        print(
            f"{source.model}: replies {passed}, {perplexity:.3f} against {theirs:.3f} ({gap:+.2%})"
        )
    sys.exit(not all(answered))


if __name__ == "__main__":
    main()
