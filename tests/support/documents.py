"""Translators that need no model, for the tests of each format."""

from functools import cache

from gateway.engine.job import Delta
from gateway.requests.joined_reply import JoinedReply
from gateway.requests.plan import plan
from gateway.requests.request import GenerationRequest, TranslationInput
from gateway.translation.documents.registry import format_named
from gateway.translation.languages import Detector
from tests.support.scripted import ScriptedBackend, scripted_model


def read(source, format_name, target="de"):
    return format_named(format_name, "format").read(source, target)


def rewritten(source, format_name, change, target="de"):
    """The file and its warnings, where `change` turns a segment's inlines into new ones."""
    document = read(source, format_name, target)
    pieces = []
    for index, segment in enumerate(document.segments):
        pieces.append(document.before(index))
        pieces.append(document.write(index, change(list(segment.inlines))))
    end = document.end()
    return end if isinstance(end, bytes) else "".join(pieces) + end, list(document.warnings)


def shouted(inlines):
    return [inline.upper() if isinstance(inline, str) else inline for inline in inlines]


@cache
def _model():
    return scripted_model(ScriptedBackend(context=4096), template="{{ messages[-1].content }}")


def translated(source, format_name, reply, target="de", *, language="en", **fields):
    """The file and its warnings, from the real pipeline with the function `reply` as its model.

    The model's tokens are bytes, so it is given at most 160 of them at a time.
    """
    named = format_name and format_named(format_name, "format")
    given = TranslationInput([source], language, target, "source", "target", named, **fields)
    planned = plan(GenerationRequest(given, "text"), _model(), "", _detector())
    joined = JoinedReply()
    jobs = list(planned.jobs)
    for index, job in enumerate(jobs):
        sentence = _model().vocabulary.decode(job.prompt).partition("\n\n")[2]
        joined.add(planned.parser.parse(index, Delta(reply(sentence), [], "stop"), planned.usage))
        jobs += planned.parser.new_jobs()
    for event in planned.parser.final_events():
        joined.add(event)
    (ended,) = joined.translations
    return ended.text if ended.file is None else ended.file, list(ended.warnings)


_detector = cache(Detector)
