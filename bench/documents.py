"""Whether Markdown files keep their tree of blocks, their code and their link targets.

By default: this project's README and docs, and the READMEs of ten installed packages.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from bench.servers import STATEROOM, launch

ROOT = Path(__file__).parent.parent
PACKAGES = (
    "cyclopts",
    "httpx",
    "huggingface-hub",
    "markdown-it-py",
    "pydantic",
    "rich",
    "safetensors",
    "starlette",
    "tokenizers",
    "uvicorn",
)


def structure(text: str) -> list[object]:
    """Each block in order, with the code and targets in it, which may change places."""
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    parser.use(front_matter_plugin).use(admon_plugin)
    parser.use(footnote_plugin, inline=False, move_to_end=False)
    return [_block(token) for token in parser.parse(text.removeprefix("\ufeff"))]


def _block(token: Token) -> object:
    if token.type == "inline":
        return Counter(_code_and_targets(token.children or []))
    code = token.content if token.type in ("fence", "code_block") else ""
    language = token.info if token.type == "fence" else ""
    return token.type, token.tag, token.level, token.hidden, token.attrs, language, code


def _code_and_targets(tokens: Sequence[Token]) -> Iterator[tuple[str, object]]:
    for token in tokens:
        if token.type == "code_inline":
            yield token.type, token.content
        elif token.type in ("link_open", "image"):
            yield token.type, token.attrs.get("href", token.attrs.get("src"))
        elif token.type == "footnote_ref":
            yield token.type, token.meta["label"]


def default_documents() -> dict[str, str]:
    paths = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    documents = {str(path.relative_to(ROOT)): path.read_text("utf-8") for path in paths}
    for package in PACKAGES:
        documents[package] = metadata.metadata(package)["Description"]
    return documents


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--to", default="de")
    arguments = parser.parse_args()
    documents = {str(path): path.read_text("utf-8") for path in arguments.files}
    fields = {"format": "markdown", "translate_from": "en", "translate_to": arguments.to}

    failures = 0
    print("| File | Structure holds | Lines changed | Warnings |\n|---|---|---|---|")
    with launch(*STATEROOM, arguments.model) as server:
        for name, source in (documents or default_documents()).items():
            reply = server.post("/translate", text=source, **fields)
            translation = reply["translated_text"]
            holds = structure(translation) == structure(source)
            failures += not holds
            lines = set(source.splitlines())
            changed = f"{len(lines - set(translation.splitlines()))} of {len(lines)}"
            cells = (name, "yes" if holds else "NO", changed, len(reply["warnings"]))
            print("|", " | ".join(map(str, cells)), "|", flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
