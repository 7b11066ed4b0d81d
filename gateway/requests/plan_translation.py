"""Documents to translate: each is read as its format, and its sentences become jobs."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from gateway.cancellation import CheckWanted
from gateway.catalog.model import Model
from gateway.engine.job import Job
from gateway.errors import RequestError
from gateway.prompt.prompt import Conversation, Message, Prompt
from gateway.requests.beam_checks import MAX_BEAMS, check_beams
from gateway.requests.delta_parser import DeltaParser
from gateway.requests.jobs import JobBuilder
from gateway.requests.request import GenerationRequest, Input, InputT_co, TranslationInput
from gateway.requests.translation_parser import PlannedDocument, TranslationParser
from gateway.translation.direction import direction
from gateway.translation.documents.registry import Format, read_document
from gateway.translation.documents.segments import Document, DocumentError, text_of
from gateway.translation.formats import TranslationFormat
from gateway.translation.languages import Detector, closest, resolve
from gateway.translation.masking import Masking
from gateway.translation.protected import protect
from gateway.translation.replies import Question, Questions
from gateway.translation.translation import Translation, Translator

LONGEST_SENTENCE = 160  # tokens; models that were trained on sentences drop parts of longer ones
SAMPLED_SEGMENTS = 20


def known_format(form: TranslationFormat | None, model_name: str) -> TranslationFormat:
    if form is None:
        raise RequestError(f"No way to ask {model_name} for a translation is known.", "model")
    return form


def with_beams_for_alternatives(
    request: GenerationRequest[InputT_co], model: Model
) -> GenerationRequest[InputT_co]:
    """Alternatives are a beam search's other hypotheses. The request names only their most."""
    given = request.input
    if not isinstance(given, TranslationInput) or given.alternatives < request.num_beams:
        return request
    widened = replace(request, num_beams=min(given.alternatives + 1, MAX_BEAMS))
    try:
        check_beams(widened, model)
    except RequestError as fault:
        warning = f"There are no alternatives, since they come from beams: {fault}"
        return replace(request, warnings=[*request.warnings, warning])
    return widened


def plan_translation(
    given: TranslationInput,
    request: GenerationRequest[Input],
    model: Model,
    builder: JobBuilder,
    detector: Detector,
) -> tuple[list[Job], DeltaParser]:
    form = known_format(model.translation, model.name)
    params = (given.source_param, given.target_param)
    # A target that the model lacks is refused later, unless it is the source too.
    target = closest(given.target, form.targets) or closest(given.target, None)
    target = target or resolve(given.target, form.targets, given.target_param)
    questions = Questions(model.vocabulary.unknown_id, request.max_tokens is not None)
    masking = Masking(model.vocabulary, given.glossary)
    translator = Translator(questions, masking, cache(partial(_fits, model, builder.check_wanted)))

    documents = []
    for source in given.documents:
        builder.check_wanted()
        document, format_ = _read(source, given, target, request.input_param)
        sample = _sample(document)
        languages = direction(form, detector, sample, given.source, given.target, params)
        translations = [Translation(document, languages, translator)]
        for rank in range(1, min(given.alternatives + 1, request.num_beams)):
            again = format_.read(source, target)  # a document is written only once
            translations.append(Translation(again, languages, translator, rank))
        documents.append(PlannedDocument(source, format_, translations))

    prompt_builder = cache(partial(_prompt_builder, form, model))

    def job_for(question: Question) -> Job:
        prompt_for = prompt_builder(question.direction.source, question.direction.target)
        prompt = prompt_for(question.text)
        default_limit = max(_default_max_tokens(prompt), request.sampling.min_tokens)
        return builder.job(prompt, request.max_tokens or default_limit)

    parser = TranslationParser(documents, questions, job_for)
    return list(parser.new_jobs()), parser


def _fits(model: Model, check_wanted: CheckWanted, sentence: str) -> bool:
    check_wanted()
    return len(model.vocabulary.encode_plain(sentence)) <= min(LONGEST_SENTENCE, model.context // 3)


def _read(
    source: str | bytes, given: TranslationInput, target: str, param: str
) -> tuple[Document, Format]:
    try:
        document, format_ = read_document(source, given.format, target)
    except DocumentError as fault:
        raise RequestError(f"{param}: {fault}", param) from fault
    if given.max_characters and isinstance(source, bytes):
        characters = sum(len(text_of(segment.inlines)) for segment in document.segments)
        if characters > given.max_characters:
            limit = f"the limit of {given.max_characters}, which --max-document sets"
            raise RequestError(f"{param} is over {limit}.", param, code="limit_exceeded")
    return document, format_


def _sample(document: Document) -> str:
    """Prose from all over it, to tell the language by. Markup and addresses look like English."""
    texts = [text for segment in document.segments if (text := text_of(segment.inlines).strip())]
    texts = texts[:: max(len(texts) // SAMPLED_SEGMENTS, 1)]
    share = Detector.SAMPLE // max(len(texts), 1)
    return "\n".join(text_of(protect(text[:share])) for text in texts)


def _prompt_builder(
    form: TranslationFormat, model: Model, source: str, target: str
) -> Callable[[str], Prompt]:
    vocabulary = model.vocabulary
    prefix = form.fill(form.prefix, source, target)
    reply_start = vocabulary.encode(form.fill(form.reply_start, source, target))
    codes = {"source_lang_code": source, "target_lang_code": target}

    def prompt_for(sentence: str) -> Prompt:
        if not model.info.encoder_decoder:
            message = Message("user", prefix + sentence, languages=codes)
            # A persona, or examples of another task, would colour the translation.
            return model.template.prompt(Conversation([message], takes_preamble=False))
        ids = vocabulary.encode(prefix + vocabulary.escape_special_tokens(sentence))
        return Prompt(
            [*ids, *vocabulary.closing_ids], strip_leading_space=True, reply_start=reply_start
        )

    return prompt_for


def _default_max_tokens(prompt: Prompt) -> int:
    """A reply many times as long as its source comes from a model that is repeating itself."""
    return 4 * len(prompt.ids) + 32
