"""Real models' chat templates, from the files of the trl package or from the hub. No weights."""

import functools
from importlib.metadata import distribution

from backends.checkpoint.hub.files import ModelFiles
from backends.checkpoint.hub.folder import read_json
from backends.checkpoint.tokenizers.load import load_tokenizer

HUB_MODELS = {
    "smollm3": "HuggingFaceTB/SmolLM3-3B",
    "granite3": "ibm-granite/granite-3.3-2b-instruct",
    "granite4": "ibm-granite/granite-4.0-350m",
}


def real_template(name):
    if name in HUB_MODELS:
        return real_tokenizer(name).chat_template
    return distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text("utf-8")


def hub_folder(name):
    return ModelFiles(HUB_MODELS[name]).folder


@functools.cache
def real_tokenizer(name):
    folder = hub_folder(name)
    return load_tokenizer(folder, read_json(folder / "config.json")["model_type"])
