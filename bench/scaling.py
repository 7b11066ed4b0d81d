"""Time and memory to translate 100 KB and 1 MB of each format, and how long others wait meanwhile.

Most documents repeat a few sentences, so the model's share is the same at both sizes and all
growth is the server's own. The one whose sentences all differ gets one token for each.
"""

import base64
import io
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import docx

from bench.servers import STATEROOM, Server, launch

T5 = "google-t5/t5-small"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"  # its vocabulary has Chinese
SIZES = (100_000, 1_000_000)  # characters
PROSE = "The train to {city} is late. Please wait in the hall until it comes."

Fields = dict[str, Any]


def repeated(unit: Callable[[int], str], size: int) -> str:
    return "".join(map(unit, range(size // len(unit(10**5)))))


def text(format_: str, unit: Callable[[int], str], frame: str = "%s") -> Callable[[int], Fields]:
    return lambda size: {"text": frame % repeated(unit, size - len(frame)), "format": format_}


def cue(index: int) -> str:
    start = time.strftime("%H:%M:%S", time.gmtime(index % 86_400))
    return f"{index + 1}\n{start},000 --> {start},900\n<i>The train is late.</i>\n\n"


def chinese(size: int) -> Fields:
    line = repeated(lambda _: "火车晚点了。请在大厅等候。", size)
    return {"text": line, "translate_from": "auto", "max_tokens": 8}


def different_sentences(size: int) -> Fields:
    sentences = repeated(lambda index: f"The train with the number {index} is late again. ", size)
    return {"text": sentences, "max_tokens": 1}


def word_file(size: int) -> Fields:
    document = docx.Document()
    last = document.add_paragraph()
    for _ in range(size // len(PROSE + "!") - 1):
        last.insert_paragraph_before(PROSE).add_run("!").bold = True
    file = io.BytesIO()
    document.save(file)
    return {"file": base64.b64encode(file.getvalue()).decode(), "format": "docx"}


CASES: dict[str, tuple[str, Callable[[int], Fields]]] = {
    "Wrapped text": (T5, text("text", lambda _: PROSE.replace(" in ", "\nin ") + "\n\n")),
    "Sentences that all differ": (T5, different_sentences),
    "Chinese on one line": (CHAT, chinese),
    "The same, which T5 cannot read": (T5, chinese),
    "Markdown": (T5, text("markdown", lambda _: f"- {PROSE} Read [the rules](/a).\n")),
    "HTML": (T5, text("html", lambda _: f"<p>{PROSE} Read <a href=/a>the rules</a>.</p>\n")),
    "SRT": (T5, text("srt", cue)),
    "gettext": (T5, text("po", lambda n: f'msgctxt "{n}"\nmsgid "{PROSE}"\nmsgstr ""\n\n')),
    "JSON": (T5, text("json", lambda n: f'"key{n}": {json.dumps(PROSE)},\n', '{%s"a": 1}')),
    ".docx": (T5, word_file),
}


def timed(server: Server, fields: Fields) -> tuple[float, float]:
    """Seconds for the translation, and the most that /health took meanwhile."""
    fields = {"translate_from": "en", "translate_to": "fr", **fields}
    longest_wait = 0.0
    began = time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(lambda: (server.post("/translate", **fields), time.perf_counter()))
        while not reply.done():
            asked = time.perf_counter()
            server.is_ready()
            longest_wait = max(longest_wait, time.perf_counter() - asked)
            time.sleep(0.02)
    _, ended = reply.result()
    return ended - began, longest_wait


def main() -> None:
    print("| Document | 100 KB | 1 MB | Added peak memory | Longest wait |\n|---|---|---|---|---|")
    for name, (model, make) in CASES.items():
        with launch(*STATEROOM, model) as server:
            timed(server, make(1000))
            start = server.memory()
            times = []
            peaks = []
            for size in SIZES:
                seconds, wait = timed(server, make(size))
                times.append(f"{seconds:.1f} s")
                peaks.append(f"{(server.memory() - start) / 1e6:.0f}")
        memory = " and ".join(peaks)
        print(f"| {name} | {' | '.join(times)} | {memory} MB | {wait:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
