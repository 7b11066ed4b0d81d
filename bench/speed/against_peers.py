"""The rows in which Stateroom and its peers serve the same file, with the same token ids."""

from collections.abc import Iterator
from functools import partial
from math import prod
from statistics import median

from bench.comparison import Comparison
from bench.servers import Server
from bench.speed import limits
from bench.speed.inputs import Inputs, Model
from bench.speed.peers import Needs
from bench.speed.race import Race

REPLY_TOKENS = 48
LONG_CONTEXT = 4000
LONG_PROMPT = 8000


def decode(inputs: Inputs) -> Iterator[Comparison]:
    memory = limits.Memory()

    def rate(model: Model, bandwidths: list[float], server: Server, round_: int) -> float:
        bandwidths.append(memory.bytes_a_second())
        return server.stream(model.prompt(round_, 16), REPLY_TOKENS).decode_rate

    for name in ("1.7B Q4_K_M", "360M Q8_0", "1.7B IQ4_XS", "SmolLM3-3B Q8_0"):
        model = inputs.model(name)
        bandwidths: list[float] = []
        row, peer = Race("Decode", model, partial(rate, model, bandwidths)).run(inputs)
        bandwidth = median(bandwidths[-2 * inputs.rounds :])  # not those of the heats
        share = median(row.ours) * model.path.stat().st_size / bandwidth
        yield row.noted(f"{peer}; ours is {share:.0%} of {bandwidth / 1e9:.0f} GB/s")


def prompt(inputs: Inputs) -> Iterator[Comparison]:
    model = inputs.model("1.7B Q4_K_M")
    race = Race("A 512-token prompt", model, partial(_prompt_rate, model, 512))
    yield _with_arithmetic_limit(race, inputs)


def streams(inputs: Inputs) -> Iterator[Comparison]:
    model = inputs.model("1.7B Q4_K_M")

    def rate(server: Server, round_: int) -> float:
        return server.total_rate([model.prompt(8 * round_ + i, 8) for i in range(8)], 32)

    race = Race("Eight streams", model, rate, Needs(streams=8))
    yield _with_arithmetic_limit(race, inputs)


def long_context(inputs: Inputs) -> Iterator[Comparison]:
    """Only the decoding is timed, so all may keep the prompt between rounds."""
    model = inputs.model("360M Q8_0")

    def rate(server: Server, _: int) -> float:
        return server.stream(model.prompt(0, LONG_CONTEXT), REPLY_TOKENS).decode_rate

    work = f"Decode after {LONG_CONTEXT:,} tokens"
    race = Race(work, model, rate, Needs(context=4096), our_flags=("--no-drafts",))
    row, peer = race.run(inputs)
    yield row.noted(str(peer))


def long_prompt(inputs: Inputs) -> Iterator[Comparison]:
    model = inputs.model("SmolLM3-3B Q8_0")
    race = Race(
        f"An {LONG_PROMPT:,}-token prompt",
        model,
        partial(_prompt_rate, model, LONG_PROMPT),
        Needs(context=8192),
        heat=partial(_prompt_rate, model, LONG_PROMPT // 4),
        heat_rounds=1,
    )
    row, peer = race.run(inputs)
    yield row.noted(str(peer))


def editing(inputs: Inputs) -> Iterator[Comparison]:
    model = inputs.model("360M Q8_0")

    def rate(server: Server, round_: int) -> float:
        chat = f"<|im_start|>user\n{inputs.edit_request(round_)}<|im_end|>\n<|im_start|>assistant\n"
        return server.stream(model.encode(chat), 128, ignore_eos=False).decode_rate

    race = Race("An edit, with drafts on", model, rate, Needs(drafts=True), our_flags=())
    row, peer = race.run(inputs)
    yield row.noted(str(peer))


def _prompt_rate(model: Model, length: int, server: Server, round_: int) -> float:
    stream = server.stream(model.prompt(round_, length), 1, cache_prompt=False)
    return length / stream.first_token_seconds


def _with_arithmetic_limit(race: Race, inputs: Inputs) -> Comparison:
    row, peer = race.run(inputs)
    tensors = race.model.checkpoint.tensors
    products = sum(prod(tensor.shape) for name, tensor in tensors.items() if ".layers." in name)
    limit = limits.products_a_second()
    share = median(row.ours) * products / limit
    return row.noted(f"{peer}; ours is {share:.0%} of {limit / 1e9:.0f} G products/s")
