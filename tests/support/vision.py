"""Drawn pictures, tiny checkpoints that see, and their comparison with transformers."""

import inspect
import itertools
import json
from unittest import mock

import numpy as np
import torch
import transformers
from PIL import Image, ImageDraw

from backends.checkpoint.checkpoint import Source
from backends.loader.load_backend import load_backend
from backends.loader.load_vision import load_vision
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import PictureRun, Span
from backends.system.hardware import HardwareOptions, choose_hardware
from gateway.engine.kv_cache_allocator import run_pass
from tests.support.checkpoints import SPECIALS, byte_tokenizer, random_model, reference_model
from tests.support.contract import caches_of, full_logprobs, table
from tests.support.hardware import environment_for, flags_for


def drawn_picture(width, height, seed=0):
    """Shapes on noise, so that no two patches are alike, and no turn or flip leaves it as it is."""
    random = np.random.default_rng(seed)
    picture = Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))
    draw = ImageDraw.Draw(picture)
    for shape in (draw.rectangle, draw.ellipse) * 3:
        left, right = sorted(random.integers(0, width, 2).tolist())
        top, bottom = sorted(random.integers(0, height, 2).tolist())
        shape((left, top, right, bottom), fill=tuple(random.integers(0, 256, 3).tolist()))
    return picture


def special_id(specials, token):
    """Its id in the tokenizer that `save_seeing_checkpoint` saves."""
    return 256 + [*SPECIALS, *specials].index(token)


def picture_template(marker):
    """The tiny checkpoints' chat template, for content that may have parts."""
    return (
        "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n"
        "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
        "{% if part.type == 'image' %}" + marker + "{% else %}{{ part.text }}{% endif %}"
        "{% endfor %}{% endif %}<|end|>"
        "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
    )


def save_seeing_checkpoint(
    folder, settings, *, specials, marker, image_processor, processor=None, named_tokens=None
):
    """`specials` follow the usual ones. `named_tokens` are such as Gemma's boi_token."""
    model = random_model(settings)
    with torch.no_grad():  # a patch's place must count for as much as its pixels
        for name, weight in model.named_parameters():
            if weight.ndim > 3:
                weight.normal_(std=weight[0].numel() ** -0.5)
            elif "position_embedding" in name or "pos_embed" in name:
                weight.normal_()
    model.save_pretrained(folder)
    byte_tokenizer([*SPECIALS, *specials]).save(str(folder / "tokenizer.json"))
    tokenizer = {
        "tokenizer_class": "TokenizersBackend",
        "bos_token": "<|start|>",
        "eos_token": "<|end|>",
        "pad_token": "<|end|>",
        "chat_template": picture_template(marker),
        "extra_special_tokens": named_tokens or {},
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    (folder / "preprocessor_config.json").write_text(json.dumps(image_processor))
    (folder / "processor_config.json").write_text(json.dumps(processor or {}))
    return folder


def reference_processor(folder, processor, image_processor):
    """Of transformers' classes with these names. Those for video need torchvision, and are None."""
    processor_class = getattr(transformers, processor)
    parameters = inspect.signature(processor_class.__init__).parameters
    settings = json.loads((folder / "processor_config.json").read_text())
    arguments = dict.fromkeys(processor_class.get_attributes())
    arguments |= {key: value for key, value in settings.items() if key in parameters}
    arguments["image_processor"] = getattr(transformers, image_processor).from_pretrained(folder)
    arguments["tokenizer"] = transformers.AutoTokenizer.from_pretrained(folder)
    with mock.patch.object(processor_class, "check_argument_for_proper_class"):
        return processor_class(**arguments)


def reference_reading(folder, processor, text, pictures, **options):
    """The tokens of a text with a marker for each picture, and the logprobs after each of them."""
    inputs = processor(
        text=[text], images=[pictures], return_tensors="pt", add_special_tokens=False, **options
    )
    logits = reference_model(folder)(**inputs, use_cache=False).logits[0]
    return inputs["input_ids"][0].tolist(), logits.log_softmax(-1).numpy()


def finish(encoding):
    try:
        while True:
            next(encoding)
    except StopIteration as end:
        return end.value


class Seer:
    """A model on a backend, which is fed prompts with pictures by hand."""

    def __init__(self, model, on="cpu", dtype="float32", threads=2, **source):
        hardware = choose_hardware(HardwareOptions(**flags_for(on), dtype=dtype, threads=threads))
        self.checkpoint = open_checkpoint(Source(str(model), **source))
        assert self.checkpoint.vision, self.checkpoint.vision_refusal
        with environment_for(on):
            self.backend = load_backend(self.checkpoint, hardware)
        self.vision = load_vision(self.checkpoint, self.backend)

    def rows(self, picture, *, low_detail=False):
        layout = self.vision.layout(*picture.size, low_detail=low_detail)
        return finish(self.vision.prepare(picture, layout))

    def prompt(self, text, pictures, *, low_detail=False):
        """The tokens and the runs."""
        vision = self.vision
        layouts = [vision.layout(*picture.size, low_detail=low_detail) for picture in pictures]
        first, *pieces = text.split(vision.marker)
        text = first + "".join(a.text + b for a, b in zip(layouts, pieces, strict=True))
        tokenizer = self.checkpoint.tokenizer.tokenizer
        tokens = tokenizer.encode(text, add_special_tokens=False).ids

        row_id = tokenizer.token_to_id(vision.row_token)
        positions = [position for position, token in enumerate(tokens) if token == row_id]
        runs = []
        for picture, layout in zip(pictures, layouts, strict=True):
            rows = finish(vision.prepare(picture, layout))
            assert len(rows) == layout.text.count(vision.row_token)
            own, positions = np.array(positions[: len(rows)]), positions[len(rows) :]
            gaps = np.flatnonzero(np.diff(own) > 1) + 1
            for places, values in zip(np.split(own, gaps), np.split(rows, gaps), strict=True):
                run = range(int(places[0]), int(places[-1]) + 1)
                runs.append(PictureRun(run, layout.columns, vision.bidirectional, values))
        return tokens, runs

    def read(self, text, pictures, *, chunk=23, decoded=3, low_detail=False):
        """The tokens, and the logprobs after each. The last few are fed one by one."""
        tokens, runs = self.prompt(text, pictures, low_detail=low_detail)
        cuts = {*range(0, len(tokens), chunk), *range(len(tokens) - decoded, len(tokens) + 1)}
        for run in runs:
            if run.bidirectional:
                cuts = cuts - set(run.positions) | {run.positions.start, run.positions.stop}
        backend = self.backend
        cache = caches_of(backend).new_cache(backend, tokens)
        choices = []
        for start, stop in itertools.pairwise(sorted(cuts)):
            params = full_logprobs(backend, stop - start)
            span = Span(cache, start, tokens[start:stop], params, pictures=runs)
            choices += run_pass(backend, [span])[0]
        cache.release()
        return tokens, table(choices)


def assert_reads_as_transformers(seer, reference, text, pictures, *, atol=2e-4, **options):
    """`reference` is what `reference_reading` gave for this text and these pictures."""
    want_tokens, want = reference
    tokens, got = seer.read(text, pictures, **options)
    assert tokens == want_tokens
    np.testing.assert_allclose(got, want, atol=atol, rtol=0)
