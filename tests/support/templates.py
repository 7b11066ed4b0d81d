"""Real models' chat templates, read from the files of the trl package."""

from importlib.metadata import distribution


def real_template(name):
    return distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text("utf-8")
