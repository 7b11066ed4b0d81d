"""Documents to translate: a job for each sentence, and the parser that puts them back in order."""

from collections.abc import Sequence

from gateway.catalog.model import Model
from gateway.engine.job import Delta, Job
from gateway.errors import RequestError
from gateway.prompt.prompt import Conversation, Message, Prompt
from gateway.requests.delta_parser import DeltaParser
from gateway.requests.events import Event, TranslationDelta, TranslationEnded
from gateway.requests.jobs import JobBuilder
from gateway.requests.request import GenerationRequest, Input, TranslationInput
from gateway.requests.usage import Usage
from gateway.translation.direction import Direction, direction
from gateway.translation.formats import TranslationFormat
from gateway.translation.languages import Detector
from gateway.translation.translation import Translation


def translation_format_of(model: Model) -> TranslationFormat:
    if model.translation is None:
        raise RequestError(f"No way to ask {model.name} for a translation is known.", "model")
    return model.translation


def plan_translation(
    given: TranslationInput,
    request: GenerationRequest[Input],
    model: Model,
    builder: JobBuilder,
    detector: Detector,
) -> tuple[list[Job], DeltaParser]:
    form = translation_format_of(model)
    params = (given.source_param, given.target_param)
    translations = []
    for document in given.documents:
        languages = direction(form, detector, document, given.source, given.target, params)
        translations.append(_split_into_prompts(document, languages, form, model))

    jobs = []
    for translation in translations:
        for prompt in translation.prompts:
            jobs.append(builder.job(prompt, request.max_tokens or _default_max_tokens(prompt)))
    return jobs, TranslationParser(translations)


def _split_into_prompts(
    document: str, languages: Direction, form: TranslationFormat, model: Model
) -> Translation:
    vocabulary = model.vocabulary
    prefix = form.fill(form.prefix, languages.source, languages.target)
    reply_start = vocabulary.encode(form.fill(form.reply_start, languages.source, languages.target))
    codes = {"source_lang_code": languages.source, "target_lang_code": languages.target}

    def prompt_for(sentence: str) -> Prompt:
        if not model.info.encoder_decoder:
            message = Message("user", prefix + sentence, languages=codes)
            return model.template.prompt(Conversation([message]))
        ids = vocabulary.encode(prefix + vocabulary.escape_special_tokens(sentence))
        return Prompt(
            [*ids, *vocabulary.closing_ids], strip_leading_space=True, reply_start=reply_start
        )

    return Translation(document, languages, vocabulary, prompt_for, model.context)


def _default_max_tokens(prompt: Prompt) -> int:
    """A reply many times as long as its source comes from a model that is repeating itself."""
    return 4 * len(prompt.ids) + 32


class TranslationParser:
    def __init__(self, translations: Sequence[Translation]) -> None:
        self._translations = translations
        self._sentences_by_job = [
            (document_index, sentence_index)
            for document_index, translation in enumerate(translations)
            for sentence_index in range(len(translation.prompts))
        ]

    def parse(self, job_index: int, delta: Delta, usage: Usage) -> Event:
        document_index, sentence_index = self._sentences_by_job[job_index]
        translation = self._translations[document_index]
        translation.add(sentence_index, delta)
        text = translation.release()
        return TranslationDelta(document_index, text, translation.done, len(translation.prompts))

    def final_events(self) -> Sequence[Event]:
        return [
            TranslationEnded(
                document=index,
                text=translation.release(),
                sentences=len(translation.prompts),
                direction=translation.direction,
                warnings=translation.warnings,
            )
            for index, translation in enumerate(self._translations)
        ]
