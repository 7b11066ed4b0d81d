"""What hard-wrapping costs a translation: chrF for each way of wrapping, and for none."""

import argparse
import difflib
import subprocess
import textwrap
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path

import sacrebleu

from bench.servers import STATEROOM, Server, launch

WIDTHS = (60, 72)
# The sentences in a paragraph, and what stands between paragraphs.
LAYOUTS = {
    "a sentence a line": (1, "\n"),
    "blank lines between": (1, "\n\n"),
    "paragraphs of four": (4, "\n\n"),
}


def paragraphs(sentences: list[str], size: int) -> list[str]:
    return [" ".join(sentences[at : at + size]) for at in range(0, len(sentences), size)]


def wrappings(text: str) -> Iterator[tuple[str, str]]:
    yield "none", text
    for width in WIDTHS:
        yield f"textwrap {width}", "\n".join(textwrap.fill(x, width) for x in text.split("\n"))
        fold = ["fold", "-s", "-w", str(width)]
        folded = subprocess.run(fold, input=text.encode(), capture_output=True, check=True)
        yield f"fold -s {width}", folded.stdout.decode()


def aligned(translation: str, plain: list[str]) -> list[str]:
    """Cuts a wrapped translation where the unwrapped one's paragraphs end. No word is dropped."""
    words = translation.split()
    matcher = difflib.SequenceMatcher(None, " ".join(plain).split(), words, autojunk=False)
    places = []  # in `words`, for each word of `plain`
    for _, start, end, first, last in matcher.get_opcodes():
        places += [first + (last - first) * at // (end - start) for at in range(end - start)]
    places.append(len(words))
    ends = [places[end] for end in accumulate(len(each.split()) for each in plain)]
    return [" ".join(words[start:end]) for start, end in pairwise([0, *ends])]


def report(server: Server, english: list[str], reference: list[str], language: str) -> None:
    texts = {}
    for layout, (size, gap) in LAYOUTS.items():
        for wrapping, text in wrappings(gap.join(paragraphs(english, size))):
            texts[layout, wrapping] = text
    # In one request, a sentence that several of the texts share is translated once.
    reply = server.post("/translate", q=list(texts.values()), source="en", target=language)
    translations = dict(zip(texts, reply["translatedText"], strict=True))

    for (layout, wrapping), translation in translations.items():
        size, gap = LAYOUTS[layout]
        references = [paragraphs(reference, size)]
        plain = translations[layout, "none"].split(gap)
        score = sacrebleu.corpus_chrf(aligned(translation, plain), references).score
        change = score - sacrebleu.corpus_chrf(plain, references).score
        print(f"| {language} | {layout} | {wrapping} | {score:.2f} | {change:+.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("english", type=Path, help="one sentence a line")
    parser.add_argument("references", nargs="+", metavar="LANGUAGE=FILE", help="such as de=deu.txt")
    parser.add_argument("--model", default="google-t5/t5-small")
    arguments = parser.parse_args()
    english = arguments.english.read_text("utf-8").splitlines()
    references = {}
    for argument in arguments.references:
        language, _, file = argument.partition("=")
        if not file:
            parser.error(f"{argument!r} is not LANGUAGE=FILE")
        references[language] = Path(file).read_text("utf-8").splitlines()
        if len(references[language]) != len(english):
            parser.error(f"{file} has not as many lines as {arguments.english}")

    print("| Into | Layout | Wrapping | chrF | Change |\n|---|---|---|---|---|")
    with launch(*STATEROOM, arguments.model) as server:
        for language, reference in references.items():
            report(server, english, reference, language)


if __name__ == "__main__":
    main()
