"""Answers once. Standard output gets the answer, and nothing else."""

import sys
from collections.abc import Sequence

from gateway.cli import process
from gateway.cli.flags import LOADING
from gateway.cli.invocation import Invocation
from gateway.cli.placement import place, tell_of_standing
from gateway.cli.reply import Reply, opening_messages, write_printable
from gateway.cli.run.model_names import begins_with_a_model, is_offered, refuse_model_as_prompt
from gateway.cli.run.prompt import check_argument, read_prompt
from gateway.cli.terminal import tell


def run(
    words: Sequence[str], url: str | None, system: str, seed: int | None, invocation: Invocation
) -> None:
    if url:
        invocation.refuse_with_url(LOADING)
    may_name_a_model = bool(words) and not invocation.name
    if may_name_a_model and begins_with_a_model(words, invocation.configured):
        refuse_model_as_prompt(words)
    check_argument(system, "--system")
    prompt = read_prompt(words, invocation.settings.max_body_size)

    placement = place(url, invocation)
    if may_name_a_model and is_offered(words[0], placement):
        refuse_model_as_prompt(words)
    if placement.url:
        tell(f"Asking {placement}.")
    tell_of_standing(invocation, placement, sampling=True)

    fields = invocation.sampling(placement.entry)
    if seed is not None:
        fields["seed"] = seed
    messages = [*opening_messages(system), {"role": "user", "content": prompt}]
    reply = Reply(_write, shows_reasoning=sys.stderr.isatty())
    with placement.connect(**fields) as client:
        try:
            reply.stream(client, messages)
        finally:
            if reply.text and not reply.text.endswith("\n"):
                _write("\n")
        reply.report(fields.get("max_tokens"))


def _write(text: str) -> None:
    """A pipe or a file gets the answer as the model wrote it, in UTF-8."""
    if sys.stdout.isatty():
        write_printable(text)
        return
    try:
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as fault:
        process.discard_output()
        sys.exit(f"stateroom: Cannot write the answer: {fault.strerror}")
