"""Four beams on t5-small: agreement with transformers, chrF, and speed against CTranslate2."""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import sacrebleu
import torch
import transformers

from backends.checkpoint.checkpoint import Source
from backends.loader.load_backend import load_backend
from backends.loader.open_checkpoint import open_checkpoint
from backends.system.hardware import HardwareOptions, choose_hardware
from bench.comparison import HEADER, compare
from bench.servers import STATEROOM, Server, launch
from bench.translation import COMPARED, LIMIT, PREFIX
from gateway.engine.job import Delta, Job, Sampling
from gateway.engine.limits import EngineLimits
from gateway.engine.scheduler import Scheduler
from gateway.vocabulary import Vocabulary

MODEL = "google-t5/t5-small"
BEAMS = 4
PRECISIONS = {"float32": (), "int8": ("--quantize", "q8")}  # CTranslate2's name, and our flags
WORK = {"singly": (1, 4), "32 at once": (32, 32)}  # lines in a request, and in a round

Translate = Callable[[list[str]], list[str]]


def by_transformers(lines: list[str]) -> list[str]:
    """With the model's generation config, which for t5-small sets nothing about beams."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, local_files_only=True)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        MODEL, dtype=torch.float32, local_files_only=True
    )
    texts = []
    for line in lines:
        source = tokenizer(PREFIX + line, return_tensors="pt")
        (ids,) = model.generate(**source, num_beams=BEAMS, max_new_tokens=LIMIT)
        text = tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        texts.append(text)
    return texts


def by_engine(lines: list[str]) -> list[str]:
    """The very prompts that transformers gets, where /translate would split and mask some."""
    checkpoint = open_checkpoint(Source(MODEL))
    backend = load_backend(checkpoint, choose_hardware(HardwareOptions(backend="cpu")))
    tokenizer = checkpoint.tokenizer.tokenizer
    end_ids = frozenset({checkpoint.config["eos_token_id"]})
    job = partial(
        Job,
        backend,
        Vocabulary(tokenizer, {}, end_ids),
        max_tokens=LIMIT,
        sampling=Sampling(temperature=0),
        seed=0,
        num_beams=BEAMS,
        end_ids=end_ids,
        strip_leading_space=True,
    )
    scheduler = Scheduler(EngineLimits(memory=2**30))
    prompts = [tokenizer.encode(PREFIX + line).ids for line in lines]
    generators = [scheduler.generator_for(job(prompt), request=None) for prompt in prompts]
    scheduler.generators += generators
    texts = {}
    while scheduler.generators:
        for generator, delta in scheduler.step():
            if not isinstance(delta, Delta):
                raise delta
            texts[generator] = delta.text
    return [texts[generator] for generator in generators]


def by_stateroom(server: Server, lines: list[str], beams: int = BEAMS) -> list[str]:
    reply = server.post("/translate", q=lines, source="en", target="de", num_beams=beams)
    return reply["translatedText"]


def by_ctranslate2(server: Server, lines: list[str]) -> list[str]:
    prompts = [PREFIX + line for line in lines]
    reply = server.post("/v1/completions", prompt=prompts, max_tokens=LIMIT, num_beams=BEAMS)
    return [choice["text"] for choice in reply["choices"]]


def lines_a_second(
    translate: Translate, lines: list[str], size: int, count: int, round_: int
) -> float:
    lines = lines[count * round_ :][:count]
    if len(lines) < count:
        raise ValueError(f"Round {round_} needs {count * (round_ + 1)} lines of text.")
    began = time.perf_counter()
    for start in range(0, count, size):
        translate(lines[start : start + size])
    return count / (time.perf_counter() - began)


def quality(english: list[str], german: list[str]) -> None:
    wanted = by_transformers(english[:COMPARED])
    with launch(*STATEROOM, MODEL, "--backend", "cpu") as server:
        greedy = by_stateroom(server, english, beams=1)
        searched = by_stateroom(server, english)
    for name, texts in (("the engine", by_engine(english[:COMPARED])), ("/translate", searched)):
        equal = sum(map(str.__eq__, texts, wanted))
        print(f"Equal to transformers, from {name}: {equal} of {len(wanted)}")
    for name, texts in (("greedy", greedy), (f"{BEAMS} beams", searched)):
        print(f"chrF, {name}: {sacrebleu.corpus_chrf(texts, [german]).score:.2f}", flush=True)


def speed(english: list[str], rounds: int) -> None:
    print(f"\nLines a second, over HTTP. The peer is CTranslate2.\n\n{HEADER}")
    peer_command = (sys.executable, "-m", "bench.ctranslate2_server", MODEL)
    for precision, flags in PRECISIONS.items():
        with (
            launch(*STATEROOM, MODEL, "--backend", "cpu", *flags) as server,
            launch(*peer_command, "--precision", precision) as peer,
        ):
            contestants = [partial(by_stateroom, server), partial(by_ctranslate2, peer)]
            for translate in contestants:  # to warm up
                translate(english[-4:])
            for work, sizes in WORK.items():
                ours, theirs = (partial(lines_a_second, t, english, *sizes) for t in contestants)
                compare(f"{precision}, {work}", ours, theirs, rounds, warm_up=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("english", type=Path, help="one sentence a line")
    parser.add_argument("german", type=Path, help="the reference translations")
    parser.add_argument("--only", choices=["quality", "speed"])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    english = arguments.english.read_text("utf-8").splitlines()
    if arguments.only != "speed":
        quality(english, arguments.german.read_text("utf-8").splitlines())
    if arguments.only != "quality":
        speed(english, arguments.rounds)


if __name__ == "__main__":
    main()
