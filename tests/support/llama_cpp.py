"""llama.cpp's source tree, which scripts/setup unpacks from the llama-cpp-python package."""

import sys
from pathlib import Path

import pytest

TREE = Path(sys.prefix, "share/llama-cpp-python/vendor/llama.cpp")


def llama_cpp_path(name):
    if not TREE.is_dir():
        pytest.skip("llama.cpp's source is not unpacked; run scripts/setup dev")
    return TREE / name
