"""Each JSON Schema in a folder as a tool: what is accepted, what is enforced, and how quickly.

No model runs. Calls are drawn at random from the grammar's masks over a real vocabulary, read by
the server's parser, and judged by the jsonschema package.
"""

import argparse
import json
import random
import statistics
import time
from collections import Counter
from pathlib import Path
from typing import Any

from gateway.errors import RequestError
from gateway.reply.constraints import ReplyConstraints, Tool
from gateway.reply.grammars import ReplyGrammar
from tests.support.draws import MidReplyError, drawn_reply, faults
from tests.support.replies import Speaker, parsed, real_speaker

TEMPLATES = {"JSON": "qwen3", "XML": "qwen3_6", "Python": "lfm2_2_5_v4", "Gemma": "gemma4"}
LONGEST_CALL = 300  # tokens


def drawn_verdict(
    model: Speaker, constraints: ReplyConstraints, grammar: ReplyGrammar, seed: str
) -> tuple[str, object]:
    """With the evidence, if something is wrong."""
    try:
        reply = drawn_reply(model.vocabulary, grammar.matcher, random.Random(seed), LONGEST_CALL)
    except MidReplyError as fault:
        return "failed in mid-reply", fault
    if reply is None:
        return "unfinished", None
    ((_, arguments),) = parsed(model.format, reply, (), constraints, "over", grammar.arguments)
    (tool,) = constraints.tools
    (losses,) = grammar.losses.values()
    try:
        found = faults(tool.parameters, losses, arguments)
    except json.JSONDecodeError:
        return "invalid", reply
    except Exception as fault:  # a pattern that Python cannot read, say
        return "not judged", fault
    return ("invalid", found[0]) if found else ("valid", None)


def measure(model: Speaker, schemas: dict[str, Any]) -> None:
    model.grammars.for_reply(ReplyConstraints([Tool("f")]), "over")  # builds the token trie
    counts: Counter[str] = Counter()
    seconds = []
    for name, schema in schemas.items():
        constraints = ReplyConstraints([Tool("f", "", schema)], "required", parallel=False)
        start = time.process_time()
        try:
            grammar = model.grammars.for_reply(constraints, "over")
        except RequestError as fault:
            print(f"  {name}: refused: {fault}")
            continue
        seconds.append(time.process_time() - start)
        counts["accepted"] += 1
        counts["enforced whole"] += not grammar.warnings
        verdict, evidence = drawn_verdict(model, constraints, grammar, name)
        counts[f"calls {verdict}"] += 1
        if evidence:
            print(f"  {name}: {verdict}: {ascii(evidence)[:200]}", flush=True)
    for what, count in sorted(counts.items()):
        print(f"{what}: {count} ({count / len(schemas):.1%})")
    median = statistics.median(seconds) * 1000
    print(f"processor time to plan: median {median:.0f} ms, worst {max(seconds):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="it is searched for *.json")
    parser.add_argument("--sample", type=int, default=1000, help="how many to take, at random")
    parser.add_argument("--formats", nargs="+", choices=TEMPLATES, default=list(TEMPLATES))
    options = parser.parse_args()

    paths = sorted(options.folder.rglob("*.json"))
    chosen = random.Random(0).sample(paths, min(options.sample, len(paths)))
    schemas = {str(p.relative_to(options.folder)): json.loads(p.read_bytes()) for p in chosen}
    for name in options.formats:
        print(f"\n{name}: {len(schemas)} of {len(paths)} schemas")
        measure(real_speaker(TEMPLATES[name]), schemas)


if __name__ == "__main__":
    main()
