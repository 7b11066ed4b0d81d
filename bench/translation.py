"""Translation quality: greedy text against transformers', and chrF at full precision and at q8."""

import argparse
import time
from functools import partial
from pathlib import Path

import sacrebleu
import torch
import transformers

from bench.servers import STATEROOM, Server, launch

PREFIX = "translate English to German: "
COMPARED, LIMIT = 50, 256


def transformers_texts(name: str, prompts: list[str]) -> list[str]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, local_files_only=True)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        name, dtype=torch.float32, local_files_only=True
    )
    inputs = (tokenizer(prompt, return_tensors="pt") for prompt in prompts)
    outputs = (model.generate(**one, do_sample=False, max_new_tokens=LIMIT)[0] for one in inputs)
    return [
        tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        for ids in outputs
    ]


def our_texts(name: str, prompts: list[str], *flags: str) -> list[str]:
    with launch(*STATEROOM, name, *flags) as server:
        reply = server.post("/v1/completions", prompt=prompts, max_tokens=LIMIT, temperature=0)
    return [choice["text"] for choice in reply["choices"]]


def translation_rate(lines: list[str], size: int, count: int, server: Server, round_: int) -> float:
    """Tokens a second over `count` sentences, `size` to a request."""
    prompts = [PREFIX + line for line in lines[count * round_ :][:count]]
    if len(prompts) < count:
        raise ValueError(f"Round {round_} needs {count * (round_ + 1)} lines of text.")
    ask = partial(server.post, "/v1/completions", max_tokens=128, temperature=0)
    began = time.perf_counter()
    replies = [ask(prompt=prompts[at : at + size]) for at in range(0, count, size)]
    tokens = sum(reply["usage"]["completion_tokens"] for reply in replies)
    return tokens / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("english", type=Path, help="one sentence a line")
    parser.add_argument("german", type=Path, help="the reference translations")
    arguments = parser.parse_args()
    prompts = [PREFIX + line for line in arguments.english.read_text("utf-8").splitlines()]
    references = [arguments.german.read_text("utf-8").splitlines()]

    print("| Model | Equal to transformers | chrF | chrF at q8 |\n|---|---|---|---|")
    for name in ("google-t5/t5-small", "google/flan-t5-base"):
        full, q8 = our_texts(name, prompts), our_texts(name, prompts, "--quantize", "q8")
        equal = sum(map(str.__eq__, full, transformers_texts(name, prompts[:COMPARED])))
        scores = [f"{sacrebleu.corpus_chrf(texts, references).score:.2f}" for texts in (full, q8)]
        print(f"| {name} | {equal} of {COMPARED} | {' | '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main()
