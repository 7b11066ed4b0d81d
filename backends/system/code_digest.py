"""A digest of source code that its comments, docstrings and layout do not change."""

import ast
from collections.abc import Iterable
from pathlib import Path

from backends.system.disk_cache import cached, key_of

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def code_digest(paths: Iterable[Path]) -> bytes:
    sources = [path.read_bytes() for path in sorted(paths)]
    # Parsing would add to every start, so it is done once for each state of the files.
    return cached("digests", sources, lambda: key_of(map(_code_of, sources)).encode())


def _code_of(source: bytes) -> bytes:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.dump(tree).encode()
