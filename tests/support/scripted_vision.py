"""A way to see that only notes what it is shown, and pictures to show it."""

import base64
import io
from contextlib import contextmanager

import numpy as np
from PIL import Image

from backends.protocol import LoadError, PictureLayout
from gateway.vocabulary import Vocabulary
from tests.support.checkpoints import END, SPECIALS, byte_tokenizer
from tests.support.scripted import NAMED, ScriptedBackend, scripted_model
from tests.support.servers import serve_models

PARTS_TEMPLATE = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for part in m.content %}{{ '<picture>' if part.type == 'image' else part.text }}"
    "{% endfor %}{% endif %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


class ScriptedVision:
    """A picture has a row for each pixel of its width, or one in low detail."""

    row_token = "<row>"
    bidirectional = False
    longest_whole_run = 0

    def __init__(self, marker="<picture>"):
        self.marker = marker
        self.seen = []
        self.loads = 0
        self.load_fault = None

    def layout(self, width, height, *, low_detail=False):
        rows = 1 if low_detail else width
        return PictureLayout(shown(rows), (rows, height), rows)

    def load(self):
        if self.load_fault:
            raise LoadError(self.load_fault)
        self.loads += 1

    def prepare(self, picture, layout):
        self.seen.append(picture)
        return self._encode(layout)

    def _encode(self, layout):
        yield
        return np.zeros((layout.text.count(self.row_token), 4), np.float32)


def shown(rows):
    """What a prompt has for a picture."""
    return f"<open>{'<row>' * rows}<close>"


def seeing_model(template=PARTS_TEMPLATE, vision=None, context=4000):
    """Its tokenizer does not call the pictures' tokens special."""
    tokenizer = byte_tokenizer(SPECIALS)
    tokenizer.add_tokens(["<picture>", "<open>", "<row>", "<close>"])
    return scripted_model(
        ScriptedBackend(context=context),
        template=template,
        vocabulary=Vocabulary(tokenizer, NAMED, {END}),
        vision=vision or ScriptedVision(),
    )


@contextmanager
def serve_seeing(context=4000, **settings):
    model = seeing_model(context=context)
    with serve_models(model, **settings) as client:
        client.vision = model.vision
        client.last_prompt = lambda: model.vocabulary.decode(model.backend.prompts[-1])
        yield client


def saved(picture, file_format="PNG", **options):
    file = io.BytesIO()
    picture.save(file, file_format, **options)
    return file.getvalue()


def in_base64(file):
    return base64.b64encode(file).decode()


def data_url(file):
    return f"data:image/png;base64,{in_base64(file)}"


def png(width=3, colour="red"):
    return saved(Image.new("RGB", (width, 2), colour))


def noise(width, height, seed=0):
    """It does not compress."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1"))


def text_part(text):
    return {"type": "text", "text": text}


def picture_part(file, **fields):
    return {"type": "image_url", "image_url": {"url": data_url(file), **fields}}
