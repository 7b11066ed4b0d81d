"""Runs llama.cpp's converter: `run_converter.py TREE JOBS`, with each job's arguments in JSON.

It needs a process of its own, since it brings another version of the gguf package. It knows only
real vocabularies, so that one step is replaced by writing a vocabulary of bytes, except for BERT.
"""

import json
import logging
import runpy
import sys
from pathlib import Path

from tokenizers.pre_tokenizers import ByteLevel


def write_vocabulary(model):
    writer = model.gguf_writer
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*sorted(ByteLevel.alphabet()), "zq"])
    writer.add_token_types([1] * 257)
    writer.add_token_merges(["z q"])


def descendants(parent):
    for child in parent.__subclasses__():
        yield child
        yield from descendants(child)


def main(tree, jobs):
    sys.path.insert(0, tree)
    converter = runpy.run_path(str(Path(tree, "convert_hf_to_gguf.py")))
    logging.basicConfig(level=logging.WARNING)
    for arguments in json.loads(jobs):
        config = json.loads(Path(arguments[0], "config.json").read_text())
        converter["get_model_class"](config["architectures"][0], mmproj="--mmproj" in arguments)
        for model_class in descendants(converter["ModelBase"]):
            if model_class.__module__ != "conversion.bert":
                model_class.set_vocab = write_vocabulary
        sys.argv[1:] = arguments
        try:
            converter["main"]()
        except Exception:  # the other files are still worth testing
            logging.exception("%s was not converted", arguments[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
